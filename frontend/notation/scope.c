// Brings indices into scope with their extents, and evaluates statements, subscripts and
// reductions within it.
#include "frontend/notation/notation.h"

#include <string.h>

typedef LIST(Requirement) RequirementList;

static Call begin_formula(Expander *expander, Span span)
{
    return begin_call(expander, "formula", user_span(expander, span), expander->context.statement);
}

static int find_index(const Scope *scope, const char *name)
{
    for (int d = 0; scope && d < scope->indices.count; d++)
        if (strcmp(scope->indices.symbols[d]->name, name) == 0)
            return d;
    return -1;
}

static Value evaluate_within(Expander *expander, const Scope *scope, const Expression *expression,
                             Value (*evaluator)(Expander *, const Expression *))
{
    const Scope *outer = expander->frame->scope;
    expander->frame->scope = scope;
    Value value = evaluator(expander, expression);
    expander->frame->scope = outer;
    return value;
}

// ---- Extents ----

// The search for the axes that one index subscripts alone.
typedef struct {
    Call *call;
    const Table *bases;
    Name index;
    const Size *extent;
    Span source; // of the subscript that gave it
    RequirementList *requirements;
} Inference;

// NULL if the value does not take that many subscripts, which its evaluation will report.
static const Size *extent_at(Call *call, Value base, size_t position, size_t count)
{
    if (base.kind == VALUE_LIST && count == 1 && base.list->count)
        return constant_size(call, (int64_t)base.list->count);
    if (base.kind != VALUE_TENSOR || position >= (size_t)base.layer->type.shape.rank)
        return NULL;
    return extent_of(call, base.layer, kind_axis_at(base.layer->type.kind, (int)position));
}

static void agree_on_extent(Inference *inference, Value base, const Size *extent, Span span)
{
    Call *call = inference->call;
    if (!inference->extent) {
        inference->extent = extent;
        inference->source = span;
        return;
    }
    const char *name = inference->index.text;
    const Size *first = graph_resolve(call->graph, inference->extent);
    bool for_training =
        call->expander->in_train || (base.kind == VALUE_TENSOR && base.layer->target);
    Agreement agreement = graph_equate(call->graph, first, extent, for_training);
    if (agreement == SIZES_EQUAL)
        return;
    if (agreement == SIZES_UNDECIDED &&
        !size_depends_on(size_multiply(first, extent), call->graph->batch)) {
        const char *message = arena_format(
            call->arena, "needs the axes of '%s' to be equal, but gets {left} and {right}", name);
        LIST_PUSH(call->arena, *inference->requirements,
                  (Requirement){first, extent, .exact = true, .message = message});
        return;
    }
    call_error(call, span,
               "the extents of '%s' disagree: this axis has %s elements, and another %s", name,
               size_text(extent), size_text(first));
    report_note(call->diagnostics, inference->source, "the other is here");
    report_help(call->diagnostics, "to read only part of an axis, give the extent, as in '%s: %s'",
                name, size_text(size_is_below(extent, first) ? extent : first));
}

static void infer_extent(Inference *inference, const Expression *expression)
{
    const Value *base = table_get_pointer(inference->bases, expression);
    FOR_EACH (item, expression->items) {
        if (base && item_index == 0)
            continue;
        infer_extent(inference, item.value);
        bool is_alone = base && item.value->kind == EXPRESSION_NAME &&
                        mentions(item.value, inference->index.text);
        const Size *extent = is_alone ? extent_at(inference->call, *base, item_index - 1,
                                                  expression->items.count - 1)
                                      : NULL;
        if (extent)
            agree_on_extent(inference, *base, extent,
                            user_span(inference->call->expander, item.value->span));
    }
}

static const Size *find_extent(Call *call, const Scope *scope, const Expression *index,
                               const Expression *formula, RequirementList *requirements)
{
    const char *name = index->name.text;
    if (index->kind == EXPRESSION_RANGE) {
        Value given =
            evaluate_within(call->expander, NULL, index->items.items[0].value, evaluate_argument);
        given.purpose = name;
        const Size *extent = as_extent(call, given);
        if (size_upper_bound(extent) < 1)
            call_error(call, given.span, "the extent of '%s' must be at least 1, but is %s", name,
                       size_text(extent));
        const char *message = arena_format(
            call->arena, "needs the extent of '%s' to be at least {right}, but it is {left}", name);
        LIST_PUSH(call->arena, *requirements,
                  (Requirement){extent, constant_size(call, 1), .message = message});
        return extent;
    }
    Inference inference = {call, scope->bases, index->name, .requirements = requirements};
    infer_extent(&inference, formula);
    if (!inference.extent) {
        call_error(call, user_span(call->expander, index->span),
                   "the extent of '%s' is unknown, since it subscripts no axis alone", name);
        report_help(call->diagnostics,
                    "give it after a colon, as in '%s: 8' or '%s: size(x, time)'", name, name);
    }
    return graph_resolve(call->graph, inference.extent);
}

static void add_indices(Call *call, Scope *scope, ItemList indices, const Expression *formula,
                        RequirementList *requirements)
{
    FOR_EACH (item, indices) {
        const Expression *index = item.value;
        Span span = user_span(call->expander, index->span);
        if (index->kind != EXPRESSION_NAME && index->kind != EXPRESSION_RANGE)
            call_error(call, span, "expected an index here, such as 'i' or 'i: 8'");
        else if (find_index(scope, index->name.text) >= 0)
            call_error(call, span, "'%s' is an index of this formula already", index->name.text);
        else if (scope->indices.count == MAX_INDICES)
            call_error(call, span, "a formula can have at most %d indices at once", MAX_INDICES);
        const Size *extent =
            call->failed ? NULL : find_extent(call, scope, index, formula, requirements);
        if (call->failed)
            return;
        scope->indices.symbols[scope->indices.count++] =
            symbol_create(call->graph->sizes, index->name.text, extent);
    }
}

// ---- Terms ----

static Node *lower_index(Lowering *at)
{
    return build_index(at->builder, ELEMENT_I32, at->shape,
                       axis_index(at, *(const int *)at->layer->settings));
}

Value evaluate_index(Expander *expander, Name name)
{
    const Scope *scope = expander->frame->scope;
    int axis = find_index(scope, name.text);
    if (axis < 0)
        return (Value){0};
    Call call = begin_formula(expander, name.span);
    Type type = term_type(&call, &scope->indices, 1U << axis);
    type.indices = true;
    Layer *layer = ADD_LAYER(&call, lower_index, type, NULL);
    layer->settings = KEEP(&call, axis);
    layer->formula = scope->indices.symbols[axis]->value;
    return tensor_value(layer);
}

static Layer *evaluate_term(Call *call, const Scope *scope, const Expression *formula)
{
    Value value = evaluate_within(call->expander, scope, formula, evaluate);
    Layer *term = as_tensor(call, value);
    if (!term || term->type.kind == KIND_TERM || term->type.kind == KIND_SCALAR)
        return term;
    call_error(call, value.span, "expected one element here, but this is %s",
               describe_value(call->expander, value));
    report_help(call->diagnostics, "in index notation, subscript every value that is not a scalar");
    return NULL;
}

static Value with_requirements(Call *call, Layer *layer, RequirementList requirements)
{
    if (!layer || call->failed)
        return ERROR_VALUE;
    FOR_EACH (requirement, requirements)
        LIST_PUSH(call->arena, layer->requirements, requirement);
    return tensor_value(layer);
}

// A number counts from the end if it is negative.
static Value element_of_list(Call *call, const ValueList *list, Value position)
{
    double count = (double)list->count;
    if (position.number == floor(position.number) && position.number >= -count &&
        position.number < count)
        return list
            ->items[(size_t)(position.number < 0 ? position.number + count : position.number)];
    call_error(call, position.span, "a list of %zu has no element %g; they count from 0",
               list->count, position.number);
    return ERROR_VALUE;
}

Value evaluate_subscript(Expander *expander, const Expression *subscript)
{
    const Scope *scope = expander->frame->scope;
    const Value *known = scope ? table_get_pointer(scope->bases, subscript) : NULL;
    Value base = known ? *known : evaluate(expander, subscript->items.items[0].value);
    Call call = begin_formula(expander, subscript->span);
    ValueList subscripts = {0};
    for (size_t i = 1; i < subscript->items.count; i++) {
        LIST_PUSH(call.arena, subscripts, evaluate(expander, subscript->items.items[i].value));
        call.failed |= LIST_LAST(subscripts).kind == VALUE_ERROR;
    }
    if (call.failed || base.kind == VALUE_ERROR)
        return ERROR_VALUE;
    if (base.kind == VALUE_LIST && subscripts.count == 1 && value_is_numeric(subscripts.items[0]))
        return element_of_list(&call, base.list, subscripts.items[0]);
    Kind kind = base.kind == VALUE_TENSOR ? base.layer->type.kind : KIND_SCALAR;
    if (base.kind != VALUE_LIST && (kind == KIND_SCALAR || kind == KIND_TERM)) {
        call_error(&call, base.span, "this is %s, which takes no subscript",
                   describe_value(expander, base));
        return ERROR_VALUE;
    }
    line_up_steps(&call, (ValueList){&base, .count = 1}, true);
    Layer *x = as_tensor(&call, base);
    return tensor_value(x ? add_read(&call, scope ? scope : &(Scope){0}, x, subscripts) : NULL);
}

// ---- Statements and reductions ----

static Node *lower_result(Lowering *at)
{
    return build_broadcast(at->builder, at->operands.items[0], at->shape);
}

// The terms make one row of the layer table, which counts the work of those that are computed.
static void gather_under_site(Call *call, size_t first, Layer *result)
{
    const Graph *graph = call->graph;
    bool *computed = NEW_ARRAY(call->arena, bool, graph->layers.count - first);
    for (size_t id = graph->layers.count; id-- > first;) {
        Layer *layer = graph->layers.items[id];
        if (!layer->parameter)
            layer->site = call->site;
        if (layer != result && !computed[id - first]) {
            layer->flops = NULL;
            continue;
        }
        FOR_EACH (operand, layer->operands)
            if ((size_t)operand->id >= first && !operand->formula)
                computed[(size_t)operand->id - first] = true;
    }
}

static Value define_tensor(Expander *expander, Span span, ItemList indices,
                           const Expression *formula)
{
    Call call = begin_formula(expander, span);
    Table bases = {.arena = call.arena};
    formula = prepare_formula(&call, indices, formula, &bases);
    if (!formula)
        return ERROR_VALUE;
    if (indices.count > MAX_TENSOR_RANK)
        call_error(&call, call.site->span, "a tensor can have at most %d axes", MAX_TENSOR_RANK);
    Scope scope = {.result_rank = (int)indices.count, .bases = &bases};
    RequirementList requirements = {0};
    add_indices(&call, &scope, indices, formula, &requirements);
    size_t first = call.graph->layers.count;
    Layer *term = call.failed ? NULL : evaluate_term(&call, &scope, formula);
    if (!term)
        return ERROR_VALUE;

    Type type = {indices.count ? KIND_TENSOR : KIND_SCALAR, shape_of_indices(&scope.indices),
                 term->type.indices, term->type.mask};
    Layer *result = add_moved(&call, lower_result, type, term);
    gather_under_site(&call, first, result);
    return with_requirements(&call, result, requirements);
}

Value evaluate_indexed(Expander *expander, const Expression *indices, const Expression *formula)
{
    return define_tensor(expander, indices->span, indices->items, formula);
}

static bool subscripts_with(const Expression *expression, const char *name)
{
    FOR_EACH (item, expression->items)
        if (expression->kind == EXPRESSION_SUBSCRIPT && item_index > 0
                ? mentions(item.value, name)
                : subscripts_with(item.value, name))
            return true;
    return false;
}

// Outside a formula, `over` may name axes too.
bool reduces_over_indices(const Expander *expander, const Expression *call)
{
    if (!is_reduction(expander, call, 2))
        return false;
    if (expander->frame->scope)
        return true;
    ItemList over = list_indices(expander->arena, call->items.items[1].value);
    FOR_EACH (item, over) {
        const Expression *index = item.value;
        if (index->kind != EXPRESSION_NAME) {
            if (index->kind == EXPRESSION_RANGE)
                return true;
            continue;
        }
        const Binding *binding = find_binding(expander, index->name.text);
        if ((!binding || binding->value.kind != VALUE_NUMBER) &&
            subscripts_with(call->items.items[0].value, index->name.text))
            return true;
    }
    return false;
}

Value evaluate_reduction(Expander *expander, const Expression *reduction)
{
    const Scope *outer = expander->frame->scope;
    if (!outer)
        return define_tensor(expander, reduction->span, (ItemList){0}, reduction);
    const char *function = reduction->name.text;
    Call call = begin_call(expander, function, user_span(expander, reduction->span),
                           expander->context.statement);
    const Expression *formula = reduction->items.items[0].value;
    Scope scope = *outer;
    RequirementList requirements = {0};
    add_indices(&call, &scope, list_indices(call.arena, reduction->items.items[1].value), formula,
                &requirements);
    if (call.failed && !reduction->items.items[1].name.text &&
        (strcmp(function, "max") == 0 || strcmp(function, "min") == 0))
        report_help(call.diagnostics, "to compare element by element, use '%simum'", function);
    Layer *term = call.failed ? NULL : to_real(&call, evaluate_term(&call, &scope, formula));
    if (!term)
        return ERROR_VALUE;
    return with_requirements(
        &call, add_index_reduction(&call, function, &scope.indices, outer->indices.count, term),
        requirements);
}
