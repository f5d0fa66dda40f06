// Loop and Scan. A body is imported once and becomes a recurrence, if it can be. Otherwise it is
// imported again for each turn.
#include "frontend/onnx/found.h"
#include "frontend/onnx/steps.h"
#include "ir/tensor/recurrence.h"

enum { MOST_UNROLLED = 1024, MOST_TURNS = 1 << 24 }; // exporters write "no limit" as more than that
enum { USUAL_TURNS = 1024 };                         // of a Loop that has no limit of its own

// How Scan goes through one of its inputs, or lays out one of its outputs.
typedef struct {
    int64_t axis;
    bool reverse;
} Course;

typedef struct {
    OnnxCall *call;
    const Onnx__GraphProto *body;
    bool is_scan;
    const Size *turns;  // at most; NULL if only the condition ends it
    const Size *stated; // if set, the model's number, which may be 0; `turns` is then at least 1
    Node *is_capped;    // if set and true, `turns` is only our limit, and reaching it is an error
    Node *condition;    // before the first turn
    const OnnxValue *initial, *scanned;
    size_t carried_count, scanned_count, gathered_count;
    Course *courses; // of the scanned inputs
} Loop;

typedef struct {
    Node *condition;
    OnnxValue *carried, *gathered;
} Turn;

static Node *as_condition(Importer *importer, Node *node)
{
    if (!node || node->element != ELEMENT_BOOL)
        refuse(importer, "the condition of Loop must be one bool");
    return as_literal(importer, reshape_to(importer, node, (Shape){0}));
}

static bool is_known_as(Importer *importer, const Node *condition, bool truth)
{
    const Cell *cell = demand_cells(importer, condition);
    return cell && !cell->size && cell->number.integer == truth;
}

// A turn that runs has a true condition. It has none if the body holds a refused node.
static Turn import_turn(const Loop *loop, Node *number, const OnnxValue *carried)
{
    Importer *importer = loop->call->importer;
    Builder *builder = importer->builder;
    Node *yes = build_constant(builder, ELEMENT_BOOL, 1);
    LIST(OnnxValue) inputs = {0};
    if (!loop->is_scan) {
        LIST_PUSH(importer->arena, inputs, (OnnxValue){.node = number});
        LIST_PUSH(importer->arena, inputs, (OnnxValue){.node = yes});
    }
    for (size_t i = 0; i < loop->carried_count; i++)
        LIST_PUSH(importer->arena, inputs, carried[i]);
    for (size_t i = 0; i < loop->scanned_count; i++) {
        OnnxValue value = loop->scanned[i];
        Node *last = build_size(builder, ELEMENT_I64, size_plus(loop->turns, -1));
        if (loop->stated)
            value.node = with_spare_element(importer, value.node, (int)loop->courses[i].axis);
        value.node =
            build_take(importer, value.node, (int)loop->courses[i].axis,
                       loop->courses[i].reverse ? build_subtract(builder, last, number) : number);
        LIST_PUSH(importer->arena, inputs, value);
    }
    OnnxValue *outputs = import_body(loop->call, loop->body, inputs.items, inputs.count);
    if (!outputs)
        return (Turn){0};
    Node *condition = loop->is_scan ? yes : as_condition(importer, outputs++->node);
    for (size_t i = 0; i < loop->gathered_count; i++)
        if (outputs[loop->carried_count + i].sequence)
            refuse(importer, "only tensors can be gathered from the turns");
    return (Turn){condition, outputs, outputs + loop->carried_count};
}

static Course course_of(const OnnxCall *call, const char *axes_name, const char *directions_name,
                        size_t position, int rank)
{
    IntegerList axes = integers_attribute(call, axes_name),
                directions = integers_attribute(call, directions_name);
    return (Course){resolve_axis(call, position < axes.count ? axes.items[position] : 0, rank),
                    position < directions.count && directions.items[position]};
}

// `stack` has the turns as its first axis.
static void give_gathered(const Loop *loop, size_t position, Node *stack, OnnxValue model)
{
    Importer *importer = loop->call->importer;
    Course course = course_of(loop->call, "scan_output_axes", "scan_output_directions", position,
                              stack->shape.rank);
    if (loop->stated)
        stack = build_slice(importer->builder, stack, 0, fixed_size(importer, 0), loop->stated);
    if (course.reverse) {
        IndexMap map = index_map_identity(importer->module->sizes, stack->shape.rank);
        map.index[0] = size_subtract(size_plus(stack->shape.extents[0], -1), map.index[0]);
        stack = build_view(importer->builder, stack, stack->shape, map, 0);
    }
    loop->call->results[loop->carried_count + position] =
        (OnnxValue){move_axis(importer, stack, 0, (int)course.axis), .narrow = model.narrow,
                    .half = model.half};
}

static bool depends_on_data(Importer *importer, Node *node)
{
    bool *seen = NEW_ARRAY(importer->arena, bool, importer->builder->function->nodes.count);
    NodeList reached = {&node, 1, 1};
    FOR_EACH (source, reached) {
        if (source->variable &&
            (source->variable->role == ROLE_INPUT || source->variable->role == ROLE_STATE))
            return true;
        for (int i = 0; i < source->operand_count && !seen[source->id]; i++)
            LIST_PUSH(importer->arena, reached, source->operands[i]);
        seen[source->id] = true;
    }
    return false;
}

// Of `count` turns, `taken` were needed. Exporters often add a counter that says again what the
// number of turns does, and that is not worth a length of its own.
static void cut_gathered(const Loop *loop, const Size *count, Node *taken)
{
    OnnxCall *call = loop->call;
    Builder *builder = call->builder;
    if (!loop->gathered_count)
        return;
    if (!loop->is_capped && !depends_on_data(call->importer, taken)) {
        check_at_run_time(
            call->importer,
            build_binary(builder, OP_LESS, taken, build_size(builder, ELEMENT_I32, count)),
            "ends a Loop before its last turn, which would shorten its outputs");
        return;
    }
    const Size *length = find_length(call, taken, count);
    for (size_t i = 0; i < loop->gathered_count; i++) {
        Node **stack = &call->results[loop->carried_count + i].node;
        *stack = build_slice(builder, *stack, 0, fixed_size(call->importer, 0), length);
    }
}

static int64_t turn_limit(const Importer *importer)
{
    return importer->options->most_turns ? importer->options->most_turns : USUAL_TURNS;
}

static void check_has_ended(const Loop *loop, Node *goes_on)
{
    Importer *importer = loop->call->importer;
    if (loop->is_capped)
        check_at_run_time(
            importer, build_binary(importer->builder, OP_MINIMUM, loop->is_capped, goes_on),
            arena_format(importer->arena,
                         "has a Loop that passes %lld turns; --max-turns N allows more",
                         (long long)turn_limit(importer)));
}

static Node *next_like(Importer *importer, OnnxValue next, const Node *before)
{
    if (!next.node || !before || next.node->element != before->element)
        refuse(importer, "a value that the loop carries must be a tensor of one type");
    return fit_shape(importer, next.node, before->shape, "a value that the loop carries");
}

// ---- As a recurrence ----

static Node *open_state(Steps *steps, Node *initial)
{
    Importer *importer = steps->importer;
    initial = insert_axes(importer, initial, 1);
    Shape shape = initial->shape;
    shape.extents[0] = steps->count;
    check_shape(importer, &shape);
    return build_scan(importer->builder, initial, shape, 0, false);
}

static Node *last_step(const Steps *steps, Node *all)
{
    Importer *importer = steps->importer;
    return remove_axes(importer,
                       build_slice(importer->builder, all, 0, size_plus(steps->count, -1),
                                   fixed_size(importer, 1)),
                       1);
}

// Once the condition is false, the remaining turns keep what is carried as it is.
static void import_as_recurrence(Importer *importer, void *context)
{
    const Loop *loop = context;
    Builder *builder = importer->builder;
    require_length(importer, loop->turns, 1, "the number of turns");
    Steps steps = open_steps(importer, loop->turns);
    Node *number = add_step_number(&steps);
    OnnxValue *carried =
        arena_copy(importer->arena, loop->initial, loop->carried_count * sizeof(OnnxValue));
    for (size_t i = 0; i < loop->carried_count; i++) {
        if (!carried[i].node)
            refuse(importer, "a recurrence carries only tensors");
        carried[i].node = add_stand_in(&steps, carried[i].node);
    }
    Node *is_running = add_stand_in(&steps, loop->condition);

    CheckList checks = {0}, *outer_checks = importer->postponed;
    importer->postponed = &checks;
    Turn turn = import_turn(loop, number, carried);
    importer->postponed = outer_checks;
    if (!turn.condition)
        refuse(importer, "the body is no recurrence");
    bool may_stop = !is_known_as(importer, loop->condition, true) ||
                    !is_known_as(importer, turn.condition, true);
    for (size_t i = 0; i < loop->carried_count; i++) {
        Node *next = next_like(importer, turn.carried[i], carried[i].node);
        turn.carried[i].node =
            may_stop ? build_select(builder, is_running, next, carried[i].node) : next;
    }
    for (size_t i = 0; i < checks.count && may_stop; i++)
        checks.items[i].is_bad =
            build_binary(builder, OP_MINIMUM, checks.items[i].is_bad, is_running);
    Node *goes_on = build_binary(builder, OP_MINIMUM, is_running, turn.condition);

    close_steps(&steps);
    for (size_t i = 0; i < loop->carried_count; i++)
        set_steps(&steps, carried[i].node, open_state(&steps, loop->initial[i].node));
    set_steps(&steps, is_running, open_state(&steps, loop->condition));
    // Until a scan has its next value, nothing may follow its operands.
    for (size_t i = 0; i < loop->carried_count; i++)
        scan_set_next(all_steps(&steps, carried[i].node), all_steps(&steps, carried[i].node));
    scan_set_next(all_steps(&steps, is_running), all_steps(&steps, is_running));
    spread_steps(&steps);
    for (size_t i = 0; i < loop->carried_count; i++)
        scan_set_next(all_steps(&steps, carried[i].node), all_steps(&steps, turn.carried[i].node));
    scan_set_next(all_steps(&steps, is_running), all_steps(&steps, goes_on));
    if (find_recurrences(importer->arena, importer->module, builder->function).mixing)
        refuse(importer, "the body mixes its turns");

    for (size_t i = 0; i < loop->carried_count; i++)
        loop->call->results[i] =
            (OnnxValue){last_step(&steps, all_steps(&steps, turn.carried[i].node)),
                        .narrow = turn.carried[i].narrow, .half = turn.carried[i].half};
    for (size_t i = 0; i < loop->gathered_count; i++)
        give_gathered(loop, i, all_steps(&steps, turn.gathered[i].node), turn.gathered[i]);
    FOR_EACH (check, checks)
        check_at_run_time(importer,
                          build_total(builder, COMBINE_MAXIMUM, all_steps(&steps, check.is_bad)),
                          check.message);
    check_has_ended(loop, last_step(&steps, all_steps(&steps, goes_on)));
    if (may_stop)
        cut_gathered(loop, loop->stated ? loop->stated : loop->turns,
                     build_total(builder, COMBINE_SUM,
                                 build_cast(builder, all_steps(&steps, is_running), ELEMENT_I32)));
}

// ---- Turn by turn ----

static void stack_turns(const Loop *loop, const Turn *turns, size_t count, size_t position)
{
    Importer *importer = loop->call->importer;
    if (!count)
        refuse(importer, "a loop of no turns has nothing to gather");
    Node **parts = NEW_ARRAY(importer->arena, Node *, count);
    const OnnxValue *first = &turns[0].gathered[position];
    for (size_t i = 0; i < count; i++)
        parts[i] = insert_axes(importer, turns[i].gathered[position].node, 1);
    give_gathered(loop, position,
                  count > 1 ? build_concat(importer->builder, parts, (int)count, 0) : parts[0],
                  *first);
}

static void unroll(Importer *importer, void *context)
{
    const Loop *loop = context;
    Builder *builder = importer->builder;
    Node *is_running = loop->condition, *outer_guard = importer->guard;
    OnnxValue *carried =
        arena_copy(importer->arena, loop->initial, loop->carried_count * sizeof(OnnxValue));
    LIST(Turn) turns = {0};
    Node *taken = build_constant(builder, ELEMENT_I32, 0);
    while (!is_known_as(importer, is_running, false) &&
           !(loop->turns && size_is(loop->turns, (int64_t)turns.count))) {
        bool is_certain = is_known_as(importer, is_running, true);
        if (!is_certain && !loop->turns)
            refuse(importer, "only the call knows when the Loop ends");
        taken = build_add(builder, taken, build_cast(builder, is_running, ELEMENT_I32));
        if (!is_certain)
            add_guard(importer, is_running);
        Turn turn =
            import_turn(loop, build_constant(builder, ELEMENT_I64, (double)turns.count), carried);
        if (!turn.condition)
            return;
        bool is_fixed = !loop->turns || size_is_constant(loop->turns);
        if (loop->is_capped && is_fixed && !importer->options->most_turns)
            refuse(importer,
                   "a Loop that is no recurrence needs a number of turns, of at most %d; "
                   "--max-turns N gives one",
                   MOST_UNROLLED);
        if (turns.count == MOST_UNROLLED || !is_fixed)
            refuse(importer,
                   "a loop that is no recurrence needs a fixed number of turns, of at most %d; -D "
                   "AXIS=LENGTH fixes an axis",
                   MOST_UNROLLED);
        for (size_t i = 0; i < loop->carried_count; i++) {
            Node *before = carried[i].node;
            carried[i] = turn.carried[i];
            if (!is_certain)
                carried[i].node = build_select(builder, is_running,
                                               next_like(importer, carried[i], before), before);
        }
        // A turn that does not run finds lengths of 0, so its shapes are compared under its guard.
        for (size_t i = 0; i < loop->gathered_count && turns.count; i++)
            turn.gathered[i].node =
                next_like(importer, turn.gathered[i], turns.items[0].gathered[i].node);
        importer->guard = outer_guard;
        is_running = build_binary(builder, OP_MINIMUM, is_running, turn.condition);
        LIST_PUSH(importer->arena, turns, turn);
    }
    for (size_t i = 0; i < loop->gathered_count; i++)
        stack_turns(loop, turns.items, turns.count, i);
    check_has_ended(loop, is_running);
    cut_gathered(loop, fixed_size(importer, (int64_t)turns.count), taken);
    for (size_t i = 0; i < loop->carried_count; i++)
        loop->call->results[i] = carried[i];
}

// ---- The operators ----

// A recurrence has at least one step, which a false condition leaves without effect.
static void allow_no_turns(Loop *loop)
{
    Importer *importer = loop->call->importer;
    Builder *builder = importer->builder;
    if (size_is_constant(loop->turns) || is_at_least(importer, loop->turns, 1))
        return;
    loop->stated = loop->turns;
    loop->turns = size_maximum(loop->stated, fixed_size(importer, 1));
    Node *has_turns =
        build_cast(builder, build_size(builder, ELEMENT_I64, loop->stated), ELEMENT_BOOL);
    loop->condition = build_binary(builder, OP_MINIMUM, loop->condition, has_turns);
}

static Node *import_turns(Loop loop)
{
    OnnxCall *call = loop.call;
    refuse_in_layer(call, call->row->name);
    loop.body = graph_attribute(call, "body");
    if (loop.body->n_output != call->node->n_output + !loop.is_scan ||
        call->node->n_output < loop.carried_count)
        refuse(call->importer, "the outputs of %s do not fit its body's", call->row->name);
    for (const OnnxValue *value = loop.initial; value < loop.initial + loop.carried_count; value++)
        if (!is_imported(*value))
            refuse(call->importer, "%s lacks a first value", call->row->name);
    loop.gathered_count = call->node->n_output - loop.carried_count;
    if (!loop.turns) {
        if (try_quietly(call->importer, unroll, &loop)) // constants may end it
            return NULL;
        loop.turns = fixed_size(call->importer, turn_limit(call->importer));
        loop.is_capped = build_constant(call->builder, ELEMENT_BOOL, 1);
    }
    allow_no_turns(&loop);
    if (size_upper_bound(loop.turns) <= 1 ||
        !try_quietly(call->importer, import_as_recurrence, &loop))
        unroll(call->importer, &loop);
    return NULL;
}

// A recurrence has at least one step, which a number of 0 leaves without effect.
static void find_turns(Loop *loop, Node *number)
{
    Importer *importer = loop->call->importer;
    Builder *builder = importer->builder;
    int64_t limit = turn_limit(importer), most = importer->options->most_turns ? limit : MOST_TURNS;
    loop->is_capped =
        build_binary(builder, OP_LESS, build_constant(builder, ELEMENT_I64, (double)most), number);
    loop->condition = build_binary(
        builder, OP_MINIMUM, loop->condition,
        build_binary(builder, OP_LESS, build_constant(builder, ELEMENT_I64, 0), number));
    Node *steps = build_select(builder, loop->is_capped,
                               build_constant(builder, ELEMENT_I64, (double)limit), number);
    const Size *one = fixed_size(importer, 1);
    loop->turns =
        size_maximum(find_length(loop->call, build_with_constant(builder, OP_MAXIMUM, steps, 0),
                                 fixed_size(importer, most)),
                     one);
}

static Node *import_loop(OnnxCall *call)
{
    enum { TURNS, CONDITION, CARRIED };
    Importer *importer = call->importer;
    Loop loop = {call, .initial = call->operands + CARRIED,
                 .carried_count = (size_t)call->operand_count - CARRIED};
    loop.condition = has_operand(call, CONDITION) ? as_condition(importer, operand(call, CONDITION))
                                                  : build_constant(call->builder, ELEMENT_BOOL, 1);
    Node *number = has_operand(call, TURNS) ? scalar_operand(call, TURNS) : NULL;
    if (number &&
        (facts_of(importer, number).from_inputs || size_is_found(known_size(call, TURNS)))) {
        find_turns(&loop, integer_at(call, TURNS, 0));
    } else if (number) {
        loop.turns = size_maximum(known_size(call, TURNS), fixed_size(importer, 0));
        if (size_lower_bound(loop.turns) > MOST_TURNS)
            loop.turns = NULL;
    }
    return import_turns(loop);
}

static Node *import_scan(OnnxCall *call)
{
    Importer *importer = call->importer;
    int64_t count = required_integer(call, "num_scan_inputs");
    if (call->opset < 9)
        refuse(importer, "Scan is not supported before opset 9");
    if (count < 1 || count > call->operand_count)
        refuse(importer, "'num_scan_inputs' cannot be %lld", (long long)count);
    int first = call->operand_count - (int)count;
    Loop loop = {call,
                 .is_scan = true,
                 .condition = build_constant(call->builder, ELEMENT_BOOL, 1),
                 .initial = call->operands,
                 .scanned = call->operands + first,
                 .carried_count = (size_t)first,
                 .scanned_count = (size_t)count,
                 .courses = NEW_ARRAY(importer->arena, Course, (size_t)count)};
    for (int i = 0; i < count; i++) {
        const Shape *shape = &operand(call, first + i)->shape;
        loop.courses[i] =
            course_of(call, "scan_input_axes", "scan_input_directions", (size_t)i, shape->rank);
        const Size *length = shape->extents[loop.courses[i].axis];
        loop.turns = i ? require_equal(importer, length, loop.turns, "the length to scan") : length;
    }
    return import_turns(loop);
}

const Operator loop_operators[] = {
    {"Loop", import_loop, TAKES_SEQUENCES, 2, MANY, "body", 0},
    {"Scan", import_scan, TAKES_ANY, 1, MANY,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     0},
    {0},
};
