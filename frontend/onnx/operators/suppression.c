// NonMaxSuppression, as a recurrence: each step takes the best box that is left in each class, and
// drops those that overlap it. The work is the candidates times the steps, and the call finds both.
// A recurrence cannot end early, so many steps go in rounds, each on the boxes that the last left.
#include "frontend/onnx/demand.h"
#include "frontend/onnx/formulas.h"
#include "frontend/onnx/found.h"

enum { BOXES, SCORES, MOST_BOXES, OVERLAP, LEAST_SCORE };
enum { SAMPLE_AXIS, CLASS_AXIS, STEP_AXIS, BOX_AXIS };
enum { TOP, LEFT, BOTTOM, RIGHT, SIDE_COUNT };

// All are [samples, classes, 1, boxes], or broadcast to that.
typedef struct {
    Node *keys; // the scores, with -∞ for a box that is gone, or that only pads its class
    Node *sides[SIDE_COUNT];
    Node *places; // among all the boxes; NULL if the candidates are all of them
} Candidates;

static Node *real_operand(const OnnxCall *call, int position, const Node *like)
{
    return build_cast(call->builder, scalar_operand(call, position), like->element);
}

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
    scores = insert_axes(importer, scores, 1U << STEP_AXIS);
    Node *passes =
        has_operand(call, LEAST_SCORE)
            ? build_binary(call->builder, OP_LESS, real_operand(call, LEAST_SCORE, scores), scores)
            : build_constant(call->builder, ELEMENT_BOOL, 1);
    Candidates all = {.keys = FORMULA(call, "_box_key", scores, passes)};
    bool is_centred = integer_attribute(call, "center_point_box", 0);
    for (int i = 0; i < 2; i++) {
        all.sides[i] =
            FORMULA(call, is_centred ? "_near_side" : "_lesser", columns[i], columns[i + 2]);
        all.sides[i + 2] =
            FORMULA(call, is_centred ? "_far_side" : "_greater", columns[i], columns[i + 2]);
    }
    return all;
}

static Node *take_boxes(const OnnxCall *call, Node *table, Node *places)
{
    return gather_along(call->builder, table, BOX_AXIS, places);
}

static Node *original_places(const OnnxCall *call, const Candidates *candidates, Node *places)
{
    return candidates->places ? take_boxes(call, candidates->places, places) : places;
}

// Those that are left, moved to the front of each class.
static Candidates drop_gone_boxes(const OnnxCall *call, Candidates all)
{
    Builder *builder = call->builder;
    Node *is_left = FORMULA(call, "_is_left", all.keys);
    Node *counts = build_true_counts(builder, is_left);
    Node *longest =
        build_with_constant(builder, OP_MAXIMUM, build_total(builder, COMBINE_MAXIMUM, counts), 0);
    const Size *count = find_length(call, longest, all.keys->shape.extents[BOX_AXIS]);
    Node *places = build_true_places(call, is_left, count);
    Node *is_real =
        build_binary(builder, OP_LESS,
                     build_positions(call->importer, ELEMENT_I32, places->shape, BOX_AXIS), counts);
    Candidates kept = {FORMULA(call, "_box_key", take_boxes(call, all.keys, places), is_real),
                       .places = original_places(call, &all, places)};
    for (int i = 0; i < SIDE_COUNT; i++)
        kept.sides[i] = take_boxes(call, all.sides[i], places);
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

// In one gather, after which a step needs only one more pass over the boxes.
static void take_sides(const OnnxCall *call, Node *const *sides, Node *place, Node **chosen)
{
    enum { SIDE_AXIS = BOX_AXIS + 1 };
    Importer *importer = call->importer;
    Node *columns[SIDE_COUNT];
    for (int i = 0; i < SIDE_COUNT; i++)
        columns[i] = insert_axes(importer, sides[i], 1U << SIDE_AXIS);
    Node *box = take_boxes(call, build_concat(call->builder, columns, SIDE_COUNT, SIDE_AXIS),
                           insert_axes(importer, place, 1U << SIDE_AXIS));
    for (int i = 0; i < SIDE_COUNT; i++)
        chosen[i] = remove_axes(importer,
                                build_slice(call->builder, box, SIDE_AXIS, fixed_size(importer, i),
                                            fixed_size(importer, 1)),
                                1U << SIDE_AXIS);
}

// The candidate that each step chooses, or -1 once none is left; their keys become those after the
// last step. Places are floats too, which lets every pass run in vectors.
static Node *choose_boxes(const OnnxCall *call, Candidates *candidates, const Size *steps)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *keys = candidates->keys;
    Node *limit = overlap_limit(call, keys), **sides = candidates->sides, *chosen[SIDE_COUNT];
    Shape shape = keys->shape;
    shape.extents[STEP_AXIS] = steps;
    check_shape(importer, &shape);
    bool loops = !size_is(steps, 1);
    keys = loops ? build_scan(builder, keys, shape, STEP_AXIS, false) : keys;
    Node *places = build_positions(importer, keys->element, shape, BOX_AXIS);
    Node *best = build_reduce(builder, COMBINE_MAXIMUM, keys, 1U << BOX_AXIS);
    Node *place = build_reduce(builder, COMBINE_MINIMUM,
                               FORMULA(call, "_place_of_best", keys, best, places), 1U << BOX_AXIS);
    Node *number = build_cast(builder, FORMULA(call, "_place_if_left", place, best), ELEMENT_I32);
    if (!loops)
        return number;
    take_sides(call, sides, number, chosen);
    Node *overlaps =
        FORMULA(call, "_overlaps", sides[TOP], sides[LEFT], sides[BOTTOM], sides[RIGHT],
                chosen[TOP], chosen[LEFT], chosen[BOTTOM], chosen[RIGHT], limit);
    Node *next = FORMULA(call, "_key_if_left", keys, overlaps, places, place);
    scan_set_next(keys, next);
    candidates->keys =
        build_slice(builder, next, STEP_AXIS, size_plus(steps, -1), fixed_size(importer, 1));
    return number;
}

// The same for all the rounds, by the boxes' own places. A round costs code and found lengths, so
// there are only as many as a long run may need.
static Node *choose_in_rounds(const OnnxCall *call, Candidates candidates, const Size *steps)
{
    enum { FIRST_ROUND = 128, GROWTH = 6, MOST_ROUNDS = 4 };
    Importer *importer = call->importer;
    const Size *most = size_at_most(steps);
    int64_t longest = most ? size_upper_bound(most) : INT64_MAX;
    Node *rounds[MOST_ROUNDS];
    for (int64_t count = 1, length = FIRST_ROUND;; count++, length *= GROWTH) {
        bool is_last = count == MOST_ROUNDS || longest <= 4 * length ||
                       importer->found.count > MOST_SYMBOLS / 4;
        const Size *own = is_last ? steps : size_minimum(steps, fixed_size(importer, length));
        Node *chosen = choose_boxes(call, &candidates, own);
        rounds[count - 1] =
            FORMULA(call, "_place_if_chosen", original_places(call, &candidates, chosen), chosen);
        if (is_last)
            return count > 1 ? build_concat(call->builder, rounds, (int)count, STEP_AXIS) : *rounds;
        bool has_limit = steps != candidates.keys->shape.extents[BOX_AXIS];
        const Size *allowed = size_maximum(size_plus(steps, -length), fixed_size(importer, 0));
        candidates = drop_gone_boxes(call, candidates);
        steps = candidates.keys->shape.extents[BOX_AXIS];
        steps = has_limit ? size_minimum(steps, allowed) : steps;
    }
}

static const Size *count_steps_to_take(const OnnxCall *call, const Size *candidates)
{
    if (!has_operand(call, MOST_BOXES))
        return fixed_size(call->importer, 0);
    scalar_operand(call, MOST_BOXES);
    Node *most = integer_at(call, MOST_BOXES, 0);
    int64_t limit = rows_in_demand(call);
    if (most->opcode == OP_CONSTANT) {
        limit = most->number.integer < limit ? most->number.integer : limit;
        return limit >= INT32_MAX
                   ? candidates
                   : size_minimum(candidates, fixed_size(call->importer, limit > 0 ? limit : 0));
    }
    if (limit < INT32_MAX)
        candidates = size_minimum(candidates, fixed_size(call->importer, limit));
    return find_length(call,
                       FORMULA(call, "Clip", most, plain_number(call, 0),
                               build_size(call->builder, ELEMENT_I64, candidates)),
                       candidates);
}

static Node *import_suppression(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    if (call->node->n_output > 1)
        refuse(importer, "NonMaxSuppression gives only one output");
    Candidates candidates = read_boxes(call);
    Node *none = build_filled(importer, ELEMENT_I64,
                              SHAPE(fixed_size(importer, 0), fixed_size(importer, 3)), 0);
    if (size_is(shape_count(importer->module->sizes, &candidates.keys->shape), 0))
        return none;
    require_length(importer,
                   size_subtract(fixed_size(importer, MOST_PLACES_IN_F32),
                                 candidates.keys->shape.extents[BOX_AXIS]),
                   0, "2^24 less the number of boxes");
    if (has_operand(call, LEAST_SCORE))
        candidates = drop_gone_boxes(call, candidates);
    const Size *steps = count_steps_to_take(call, candidates.keys->shape.extents[BOX_AXIS]);
    if (size_is(steps, 0))
        return none;
    Node *chosen = choose_in_rounds(call, candidates, steps);
    Node *rows =
        find_true_places(call, build_binary(builder, OP_LESS_EQUAL,
                                            build_constant(builder, ELEMENT_I32, 0), chosen));
    if (size_is(rows->shape.extents[0], 0))
        return none;
    rows = insert_axes(importer, rows, 2);

    Node *boxes =
        reshape_to(importer, chosen, SHAPE(shape_count(importer->module->sizes, &chosen->shape)));
    Node *group = build_divide(builder, rows,
                               build_size(builder, ELEMENT_I32, chosen->shape.extents[STEP_AXIS]));
    Node *classes = build_size(builder, ELEMENT_I32, chosen->shape.extents[CLASS_AXIS]);
    Node *sample = build_divide(builder, group, classes);
    Node *columns[] = {sample,
                       build_subtract(builder, group, build_multiply(builder, sample, classes)),
                       build_take(importer, boxes, 0, rows)};
    Node *result = build_concat(builder, columns, COUNT_OF(columns), 1);
    call->results[0] =
        (OnnxValue){build_cast(builder, result, ELEMENT_I64), .demand = open_demand(call)};
    return NULL;
}

const Operator suppression_operators[] = {
    {"NonMaxSuppression", import_suppression, TAKES_FLOATS, 2, 5, "center_point_box", 0},
    {0},
};
