// NonMaxSuppression, as a recurrence: each step takes the best box that is left in each class, and
// drops those that overlap it. The work is the candidates times the steps, and the call finds both.
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

enum { BOXES, SCORES, MOST_BOXES, OVERLAP, LEAST_SCORE };
enum { SAMPLE_AXIS, CLASS_AXIS, STEP_AXIS, BOX_AXIS };
enum { TOP, LEFT, BOTTOM, RIGHT, SIDE_COUNT };

// All are [samples, classes, 1, boxes], or broadcast to that.
typedef struct {
    Node *scores, *sides[SIDE_COUNT];
    Node *is_real; // a class with fewer candidates than another is padded
    Node *places;  // among all the boxes; NULL if the candidates are all of them
} Candidates;

static Candidates read_boxes(const OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *scores = operand_of_rank(call, SCORES, 3, 3), *columns[SIDE_COUNT];
    operand(call, BOXES);
    Node *boxes = shaped_operand(call, BOXES, scores,
                                 SHAPE(scores->shape.extents[0], scores->shape.extents[2],
                                       fixed_size(importer, SIDE_COUNT)));
    for (int i = 0; i < SIDE_COUNT; i++) {
        Node *column =
            build_slice(call->builder, boxes, 2, fixed_size(importer, i), fixed_size(importer, 1));
        columns[i] = insert_axes(importer, remove_axes(importer, column, 1U << 2),
                                 1U << CLASS_AXIS | 1U << STEP_AXIS);
    }
    Candidates all = {insert_axes(importer, scores, 1U << STEP_AXIS),
                      .is_real = build_constant(call->builder, ELEMENT_BOOL, 1)};
    bool is_centred = integer_attribute(call, "center_point_box", 0);
    for (int i = 0; i < 2; i++) {
        all.sides[i] =
            FORMULA(call, is_centred ? "_near_side" : "_lesser", columns[i], columns[i + 2]);
        all.sides[i + 2] =
            FORMULA(call, is_centred ? "_far_side" : "_greater", columns[i], columns[i + 2]);
    }
    return all;
}

// The table may lack the classes, and lacks the steps.
static Node *take_boxes(const OnnxCall *call, Node *table, Node *places)
{
    SizePool *pool = call->importer->module->sizes;
    IndexMap map = index_map_identity(pool, places->shape.rank), table_map = map;
    for (int d = 0; d < map.rank; d++)
        if (d == BOX_AXIS || size_is(table->shape.extents[d], 1))
            table_map.index[d] = size_constant(pool, 0);
    return build_gather(call->builder, table, table_map, BOX_AXIS, places, map, places->shape);
}

static Node *real_operand(const OnnxCall *call, int position, const Node *like)
{
    return build_cast(call->builder, scalar_operand(call, position), like->element);
}

// Most of a detector's boxes score too little, and need never be compared.
static Candidates keep_good_scores(const OnnxCall *call, Candidates all)
{
    Builder *builder = call->builder;
    Node *passes =
        build_binary(builder, OP_LESS, real_operand(call, LEAST_SCORE, all.scores), all.scores);
    Node *counts = build_true_counts(builder, passes);
    Node *longest =
        build_with_constant(builder, OP_MAXIMUM, build_total(builder, COMBINE_MAXIMUM, counts), 0);
    const Size *count = find_length(call, longest, all.scores->shape.extents[BOX_AXIS]);
    Candidates kept = {.places = build_true_places(call, passes, count)};
    kept.is_real = build_binary(
        builder, OP_LESS,
        build_positions(call->importer, ELEMENT_I32, kept.places->shape, BOX_AXIS), counts);
    kept.scores = take_boxes(call, all.scores, kept.places);
    for (int i = 0; i < SIDE_COUNT; i++)
        kept.sides[i] = take_boxes(call, all.sides[i], kept.places);
    return kept;
}

static Node *overlap_limit(const OnnxCall *call, const Node *like)
{
    if (!has_operand(call, OVERLAP))
        return build_constant(call->builder, like->element, 0);
    Node *limit = real_operand(call, OVERLAP, like);
    check_at_run_time(call->importer, FORMULA(call, "_is_no_fraction", limit),
                      "has an iou_threshold outside 0 to 1");
    return limit;
}

// The candidate that each step chooses, or -1 once none is left. The state is their scores, with -∞
// for those that are gone. Places are floats too, which lets every pass run in vectors.
static Node *choose_boxes(const OnnxCall *call, Candidates candidates, const Size *steps)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *keys = FORMULA(call, "_box_key", candidates.scores, candidates.is_real);
    Node *limit = overlap_limit(call, keys), **sides = candidates.sides, *chosen[SIDE_COUNT];
    Shape shape = keys->shape;
    shape.extents[STEP_AXIS] = steps;
    check_shape(importer, &shape);
    bool loops = !size_is(steps, 1);
    keys = loops ? build_scan(builder, keys, shape, STEP_AXIS, false) : keys;
    Node *places = build_positions(importer, keys->element, shape, BOX_AXIS);
    Node *best = build_reduce(builder, COMBINE_MAXIMUM, keys, 1U << BOX_AXIS);
    Node *place = build_position_of(builder, keys, best, places, 1U << BOX_AXIS, COMBINE_MINIMUM);
    Node *number = build_cast(builder, FORMULA(call, "_place_if_left", place, best), ELEMENT_I32);
    if (!loops)
        return number;
    for (int i = 0; i < SIDE_COUNT; i++)
        chosen[i] = take_boxes(call, sides[i], number);
    Node *overlaps =
        FORMULA(call, "_overlaps", sides[TOP], sides[LEFT], sides[BOTTOM], sides[RIGHT],
                chosen[TOP], chosen[LEFT], chosen[BOTTOM], chosen[RIGHT], limit);
    scan_set_next(keys, FORMULA(call, "_key_if_left", keys, overlaps, places, place));
    return number;
}

static const Size *count_steps_to_take(const OnnxCall *call, const Size *candidates)
{
    if (!has_operand(call, MOST_BOXES))
        return fixed_size(call->importer, 0);
    scalar_operand(call, MOST_BOXES);
    Node *most = integer_at(call, MOST_BOXES, 0);
    if (most->opcode == OP_CONSTANT && most->number.integer >= INT32_MAX)
        return candidates;
    return find_length(call,
                       FORMULA(call, "Clip", most, plain_number(call, 0),
                               build_size(call->builder, ELEMENT_I64, candidates)),
                       candidates);
}

static Node *import_suppression(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Candidates candidates = read_boxes(call);
    Node *none = build_filled(importer, ELEMENT_I64,
                              SHAPE(fixed_size(importer, 0), fixed_size(importer, 3)), 0);
    if (size_is(shape_count(importer->module->sizes, &candidates.scores->shape), 0))
        return none;
    require_length(importer,
                   size_subtract(fixed_size(importer, MOST_PLACES_IN_F32),
                                 candidates.scores->shape.extents[BOX_AXIS]),
                   0, "2^24 less the number of boxes");
    if (has_operand(call, LEAST_SCORE))
        candidates = keep_good_scores(call, candidates);
    const Size *steps = count_steps_to_take(call, candidates.scores->shape.extents[BOX_AXIS]);
    if (size_is(steps, 0))
        return none;
    Node *chosen = choose_boxes(call, candidates, steps);
    Node *rows =
        find_true_places(call, build_binary(builder, OP_LESS_EQUAL,
                                            build_constant(builder, ELEMENT_I32, 0), chosen));
    if (size_is(rows->shape.extents[0], 0))
        return none;
    rows = insert_axes(importer, rows, 2);

    Node *boxes = candidates.places ? take_boxes(call, candidates.places, chosen) : chosen;
    boxes = reshape_to(importer, boxes, SHAPE(shape_count(importer->module->sizes, &boxes->shape)));
    Node *group = build_divide(builder, rows, build_size(builder, ELEMENT_I32, steps));
    Node *classes = build_size(builder, ELEMENT_I32, chosen->shape.extents[CLASS_AXIS]);
    Node *sample = build_divide(builder, group, classes);
    Node *columns[] = {sample,
                       build_subtract(builder, group, build_multiply(builder, sample, classes)),
                       build_take(importer, boxes, 0, rows)};
    return build_cast(builder, build_concat(builder, columns, COUNT_OF(columns), 1), ELEMENT_I64);
}

const Operator suppression_operators[] = {
    {"NonMaxSuppression", import_suppression, TAKES_FLOATS, 2, 5, "center_point_box", 0},
    {0},
};
