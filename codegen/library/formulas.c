// Turns sizes into one straight-line C function. What several share is computed once.
#include "codegen/library/formulas.h"

#include "codegen/library/interface.h"

#include <assert.h>
#include <inttypes.h>

enum { TERMS_PER_LINE = 3 };

Formulas formulas_create(Arena *arena, const Module *module)
{
    Formulas formulas = {.module = module, .indices.arena = arena, .body.arena = arena};
    formula_of(&formulas, size_constant(module->sizes, 0)); // so that there is always one
    return formulas;
}

static int add_formula(Formulas *formulas, const void *key, const char *code)
{
    int *index = NEW(formulas->body.arena, int);
    *index = formulas->count++;
    if (key)
        table_put_pointer(&formulas->indices, key, index);
    writer_line(&formulas->body, "values[%d] = %s;", *index, code);
    return *index;
}

static const char *value_code(const Formulas *formulas, int index)
{
    return arena_format(formulas->body.arena, "values[%d]", index);
}

static const char *integer_code(Arena *arena, int64_t value)
{
    return value == INT64_MIN ? "INT64_MIN" : arena_format(arena, "%" PRId64, value);
}

static const char *operand_code(Formulas *formulas, const Size *size)
{
    if (size_is_constant(size))
        return integer_code(formulas->body.arena, size->constant);
    return value_code(formulas, formula_of(formulas, size));
}

static const char *atom_code(Formulas *formulas, const Atom *atom)
{
    static const char *const functions[] = {[ATOM_QUOTIENT] = "nnc_quotient",
                                            [ATOM_MINIMUM] = "nnc_minimum",
                                            [ATOM_MAXIMUM] = "nnc_maximum"};
    Arena *arena = formulas->body.arena;
    if (atom->kind == ATOM_SYMBOL) {
        int index = size_index(formulas->module, atom->symbol->value);
        assert(index >= 0);
        return arena_format(arena, "sizes[%d]", index);
    }
    const int *known = table_get_pointer(&formulas->indices, atom);
    if (known)
        return value_code(formulas, *known);
    const char *left = operand_code(formulas, atom->left);
    const char *right = operand_code(formulas, atom->right);
    const char *code = arena_format(arena, "%s(%s, %s)", functions[atom->kind], left, right);
    return value_code(formulas, add_formula(formulas, atom, code));
}

// `left` may be NULL.
static const char *combine(Arena *arena, const char *function, const char *left, const char *right)
{
    return left ? arena_format(arena, "%s(%s, %s)", function, left, right) : right;
}

static const char *term_code(Formulas *formulas, const Term *term)
{
    Arena *arena = formulas->body.arena;
    const char *code = term->coefficient == 1 ? NULL : integer_code(arena, term->coefficient);
    for (int i = 0; i < term->factor_count; i++)
        code = combine(arena, "nnc_product", code, atom_code(formulas, term->factors[i]));
    return code;
}

int formula_of(Formulas *formulas, const Size *size)
{
    const int *known = table_get_pointer(&formulas->indices, size);
    if (known)
        return *known;
    Arena *arena = formulas->body.arena;
    const char *code = NULL;
    for (int i = 0; i < size->term_count; i++) {
        if (i > 0 && i % TERMS_PER_LINE == 0)
            code = value_code(formulas, add_formula(formulas, NULL, code));
        code = combine(arena, "nnc_sum", code, term_code(formulas, &size->terms[i]));
    }
    if (!code || size->constant != 0)
        code = combine(arena, "nnc_sum", code, integer_code(arena, size->constant));
    return add_formula(formulas, size, code);
}

const char *tensor_formulas_code(Formulas *formulas, const Variable *tensor)
{
    Writer extents = {.arena = formulas->body.arena};
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        writer_print(&extents, "%s%d", axis ? ", " : "",
                     formula_of(formulas, tensor->shape.extents[axis]));
    int count = formula_of(formulas, shape_count(formulas->module->sizes, &tensor->shape));
    int low = has_range(tensor) ? formula_of(formulas, tensor->low) : 0;
    int end = has_range(tensor) ? formula_of(formulas, tensor->end) : 0;
    return arena_format(extents.arena, "{(const int[]){%s}, %d, %d, %d}",
                        extents.length ? writer_text(&extents) : "0", count, low, end);
}

const char *plan_code(Formulas *formulas, const Program *program, const char *target,
                      const Plan *plan)
{
    int workspace = formula_of(formulas, plan->workspace_bytes);
    int largest = formula_of(formulas, plan->largest_buffer);
    return arena_format(formulas->body.arena, "{%s, %d, %d, %s}",
                        entry_name(program->module, target, plan), workspace, largest,
                        plan->steps ? "true" : "false");
}

void write_formulas(Writer *writer, const Formulas *formulas, const char *name)
{
    writer_line(writer, "\nstatic void %s(const int64_t *restrict sizes, int64_t *restrict values)",
                name);
    writer_open_block(writer, "%s", "");
    writer_line(writer, "(void)sizes;");
    writer_append(writer, writer_text(&formulas->body));
    writer_close_block(writer);
}
