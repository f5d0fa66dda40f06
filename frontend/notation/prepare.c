// Goes over a formula before its indices exist, since their extents come from what they subscript.
#include "frontend/notation/notation.h"

#include <string.h>

typedef struct {
    Call *call;
    StringList indices;
    LIST(const Expression *) subscripts;
    ValueList bases; // one for each of those
} Preparer;

bool is_reduction(const Expander *expander, const Expression *call, size_t arguments)
{
    static const char *const names[] = {"sum", "mean", "max", "min"};
    if (call->kind != EXPRESSION_CALL || call->items.count != arguments)
        return false;
    const char *last = LIST_LAST(call->items).name.text;
    if ((last && strcmp(last, "over") != 0) || (arguments > 1 && call->items.items[0].name.text))
        return false;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strcmp(call->name.text, names[i]) == 0)
            return find_function(expander, names[i])->builtin;
    return false;
}

ItemList list_indices(Arena *arena, const Expression *over)
{
    ItemList single = {0};
    LIST_PUSH(arena, single, (Item){.value = over});
    return over->kind == EXPRESSION_LIST ? over->items : single;
}

bool mentions(const Expression *expression, const char *name)
{
    if (expression->kind == EXPRESSION_NAME)
        return strcmp(expression->name.text, name) == 0;
    FOR_EACH (item, expression->items)
        if (mentions(item.value, name))
            return true;
    return false;
}

static void note_indices(Preparer *preparer, ItemList indices)
{
    FOR_EACH (index, indices)
        if (index.value->kind == EXPRESSION_NAME || index.value->kind == EXPRESSION_RANGE)
            LIST_PUSH(preparer->call->arena, preparer->indices, index.value->name.text);
}

// With items of its own.
static Expression *copy_expression(Arena *arena, const Expression *expression)
{
    Expression *copy = arena_copy(arena, expression, sizeof *expression);
    copy->items = (ItemList){0};
    FOR_EACH (item, expression->items)
        LIST_PUSH(arena, copy->items, item);
    return copy;
}

// `a -> f -> sum(over = k) -> g` becomes `sum(a -> f, over = k) -> g`.
static void nest_reductions(const Call *call, Expression *pipe)
{
    for (size_t i = pipe->items.count - 1; i > 0; i--) {
        const Expression *link = pipe->items.items[i].value;
        if (!is_reduction(call->expander, link, 1))
            continue;
        Expression *head = copy_expression(call->arena, pipe),
                   *sum = copy_expression(call->arena, link);
        head->items.count = i;
        LIST_PUSH(call->arena, sum->items, link->items.items[0]);
        sum->items.items[0] = (Item){.value = head};
        pipe->items.items[i].value = sum;
        pipe->items = (ItemList){pipe->items.items + i, .count = pipe->items.count - i};
        return;
    }
}

// The branch that is taken, the conditional itself if that depends on `training`, or NULL.
static const Expression *decide(Preparer *preparer, const Expression *conditional)
{
    Call *call = preparer->call;
    const Expression *test = conditional->items.items[0].value;
    FOR_EACH (index, preparer->indices)
        if (mentions(test, index)) {
            call_error(call, user_span(call->expander, test->span),
                       "'if' chooses at compile time, but this depends on the index '%s'", index);
            report_help(call->diagnostics, "to choose element by element, use 'where(c, a, b)'");
            return NULL;
        }
    Value condition = evaluate(call->expander, test);
    return condition.kind == VALUE_TENSOR && condition.layer->is_phase
               ? conditional
               : choose_branch(call->expander, conditional, condition);
}

static const Expression *prepare(Preparer *preparer, const Expression *expression)
{
    Call *call = preparer->call;
    while (expression->kind == EXPRESSION_CONDITIONAL) {
        const Expression *branch = decide(preparer, expression);
        call->failed |= !branch;
        if (!branch || branch == expression)
            break;
        expression = branch;
    }
    if (call->failed || !expression->items.count || expression->kind == EXPRESSION_RANGE ||
        !take_step(call->expander, expression->span))
        return expression;

    Expression *copy = copy_expression(call->arena, expression);
    size_t first = 0, end = copy->items.count, outer_indices = preparer->indices.count;
    if (copy->kind == EXPRESSION_PIPE) {
        nest_reductions(call, copy);
        end = copy->items.count;
    } else if (copy->kind == EXPRESSION_SUBSCRIPT) {
        LIST_PUSH(call->arena, preparer->subscripts, copy);
        LIST_PUSH(call->arena, preparer->bases,
                  evaluate(call->expander, copy->items.items[first++].value));
        call->failed |= LIST_LAST(preparer->bases).kind == VALUE_ERROR;
    } else if (is_reduction(call->expander, copy, 2)) {
        note_indices(preparer, list_indices(call->arena, copy->items.items[--end].value));
    }
    for (size_t i = first; i < end; i++)
        copy->items.items[i].value = prepare(preparer, copy->items.items[i].value);
    preparer->indices.count = outer_indices;
    return copy;
}

const Expression *prepare_formula(Call *call, ItemList indices, const Expression *formula,
                                  Table *bases)
{
    Preparer preparer = {.call = call};
    note_indices(&preparer, indices);
    formula = prepare(&preparer, formula);
    if (call->failed || call->expander->halted)
        return NULL;
    line_up_steps(call, preparer.bases, true);
    FOR_EACH (subscript, preparer.subscripts)
        table_put_pointer(bases, subscript, &preparer.bases.items[subscript_index]);
    return formula;
}
