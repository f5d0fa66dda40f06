// Lowers subscripts. The IR's maps are affine, so `//` and `%` split an index in two where they
// can, and whatever is left over gathers.
#include "frontend/notation/notation.h"

// Splitting stops here, to leave room for the axes of steps and ensembles.
enum { MOST_AXES = MAX_INDICES + 1 };

unsigned indices_in(const Size *size, const Indices *indices)
{
    unsigned used = 0;
    for (int d = 0; d < indices->count; d++)
        used |= (unsigned)size_depends_on(size, indices->symbols[d]) << d;
    return used;
}

Shape shape_of_indices(const Indices *indices)
{
    Shape shape = {0};
    for (int d = 0; d < indices->count; d++)
        shape_append(&shape, indices->symbols[d]->extent);
    return shape;
}

typedef struct {
    const Indices *indices;
    const Size *const *values;
} Substitution;

static const Size *value_of_index(const Symbol *symbol, void *context)
{
    const Substitution *substitution = context;
    for (int d = 0; d < substitution->indices->count; d++)
        if (substitution->indices->symbols[d] == symbol)
            return substitution->values[d];
    return NULL;
}

static const Size *substitute(const Size *size, const Indices *indices, const Size *const *values)
{
    return size_map(size, value_of_index, &(Substitution){indices, values});
}

static const Size *in_axes(Lowering *at, const Size *size, const Indices *axes)
{
    return substitute(size, axes, index_map_identity(at->sizes, axes->count).index);
}

// ---- Domains ----

// The symbols are new, since sizes may have been fixed after the formula was checked.
Domain make_domain(Lowering *at, const Indices *written, const Shape *shape, int kept)
{
    Domain domain = {written, .indices.count = written->count, .kept = kept};
    for (int d = 0; d < written->count; d++) {
        const Size *extent = shape->rank ? shape->extents[d] : fixed_index(at, 1);
        domain.indices.symbols[d] = symbol_create(at->sizes, written->symbols[d]->name, extent);
        domain.values[d] =
            size_is(extent, 1) ? fixed_index(at, 0) : domain.indices.symbols[d]->value;
    }
    return domain;
}

Access access_of_read(Lowering *at, const Domain *domain, const Layer *read)
{
    const Size *const *subscripts = ((const Read *)read->settings)->subscripts;
    Access access = {.node = at->nodes[read->operands.items[0]->id]};
    for (int d = 0; d < access.node->shape.rank; d++)
        if (subscripts[d])
            access.subscripts[d] = substitute(graph_resolve(at->graph, subscripts[d]),
                                              domain->written, domain->values);
    return access;
}

Access access_of_term(const Domain *domain, Node *term)
{
    Access access = {.node = term};
    for (int d = 0; d < term->shape.rank; d++)
        access.subscripts[d] = size_times(domain->values[d], !size_is(term->shape.extents[d], 1));
    return access;
}

// What the subscript divides index d by, if that divides its extent; or NULL.
static const Size *divisor_of(const Size *subscript, const Indices *indices, int d)
{
    const Symbol *index = indices->symbols[d];
    for (int t = 0; subscript && t < subscript->term_count; t++)
        for (int f = 0; f < subscript->terms[t].factor_count; f++) {
            const Atom *atom = subscript->terms[t].factors[f];
            if (atom->kind != ATOM_QUOTIENT || !size_depends_on(atom->left, index) ||
                indices_in(atom->right, indices))
                continue;
            const Size *inner = divisor_of(atom->left, indices, d);
            const Size *parts = size_divide(index->extent, atom->right);
            if (inner || (!size_is(parts, 1) && size_multiply(parts, atom->right) == index->extent))
                return inner ? inner : atom->right;
        }
    return NULL;
}

static void split_index(Domain *domain, int d, const Size *divisor, Access *accesses, size_t count)
{
    Indices *indices = &domain->indices;
    const Symbol *whole = indices->symbols[d];
    for (int later = indices->count++; later > d; later--)
        indices->symbols[later] = indices->symbols[later - 1];
    indices->symbols[d] =
        symbol_create(divisor->pool, whole->name, size_divide(whole->extent, divisor));
    indices->symbols[d + 1] = symbol_create(divisor->pool, whole->name, divisor);
    domain->kept += d < domain->kept;
    const Size *value = size_add(size_multiply(indices->symbols[d]->value, divisor),
                                 indices->symbols[d + 1]->value);
    for (Access *access = accesses; access < accesses + count; access++)
        for (int axis = 0; axis < access->node->shape.rank; axis++)
            access->subscripts[axis] = size_substitute(access->subscripts[axis], whole, value);
}

static bool refine_once(Domain *domain, Access *accesses, size_t count)
{
    for (int d = 0; d < domain->indices.count; d++)
        for (const Access *access = accesses; access < accesses + count; access++)
            for (int axis = 0; axis < access->node->shape.rank; axis++) {
                const Size *divisor = divisor_of(access->subscripts[axis], &domain->indices, d);
                if (divisor) {
                    split_index(domain, d, divisor, accesses, count);
                    return true;
                }
            }
    return false;
}

void refine_domain(Domain *domain, Access *accesses, size_t count)
{
    while (domain->indices.count < MOST_AXES && refine_once(domain, accesses, count))
        continue;
}

// ---- Maps ----

static bool is_affine(const Size *subscript, const Indices *indices)
{
    for (int d = 0; subscript && d < indices->count; d++) {
        const Size *coefficient = size_coefficient(subscript, indices->symbols[d]);
        if (!coefficient || !size_is_constant(coefficient))
            return false;
    }
    return subscript;
}

bool access_is_affine(const Access *access, const Indices *indices)
{
    for (int axis = 0; axis < access->node->shape.rank; axis++)
        if (!is_affine(access->subscripts[axis], indices))
            return false;
    return true;
}

// The indices that are the subscript's digits, least first. Leaves the rest of it in `*start`.
static Indices find_digits(const Indices *indices, const Size **start, const Size **span)
{
    Indices digits = {0};
    for (int d = 0; d < indices->count; d++) {
        const Symbol *index = indices->symbols[d];
        if (size_coefficient(*start, index) != *span)
            continue;
        *start = size_subtract(*start, size_multiply(*span, index->value));
        *span = size_multiply(*span, index->extent);
        digits.symbols[digits.count++] = index;
        d = -1;
    }
    return digits;
}

static void split_axis(Lowering *at, const Indices *indices, Access *access, int axis)
{
    Node *node = access->node;
    const Size *start = access->subscripts[axis], *span = fixed_index(at, 1);
    Indices digits = find_digits(indices, &start, &span);
    // A strided window over a run-time length streams as it is.
    bool is_window = !size_is_constant(span) && is_affine(access->subscripts[axis], indices);
    if (digits.count < 2 || is_window || indices_in(start, indices) ||
        node->shape.rank + digits.count > MOST_AXES)
        return;
    if (span != node->shape.extents[axis])
        node = build_slice(at->builder, node, axis, start, span);
    Access split = {0};
    Shape shape = {0};
    for (int d = 0; d < node->shape.rank; d++)
        for (int part = d == axis ? digits.count : 1; part-- > 0;) {
            split.subscripts[shape.rank] =
                d == axis ? digits.symbols[part]->value : access->subscripts[d];
            shape_append(&shape, d == axis ? digits.symbols[part]->extent : node->shape.extents[d]);
        }
    split.node = build_reshape(at->builder, node, shape);
    *access = split;
}

void split_digits(Lowering *at, const Indices *indices, Access *access)
{
    for (int axis = access->node->shape.rank; axis-- > 0;)
        if (access->subscripts[axis])
            split_axis(at, indices, access, axis);
}

IndexMap access_map(Lowering *at, const Access *access, const Indices *axes)
{
    IndexMap map = {.rank = access->node->shape.rank};
    for (int axis = 0; axis < map.rank; axis++)
        map.index[axis] = in_axes(at, access->subscripts[axis], axes);
    return map;
}

// ---- Gathers ----

// With extent 1 along the axes that it does not use.
static Node *build_formula(Lowering *at, const Size *formula, const Indices *axes)
{
    Shape shape = shape_of_indices(axes);
    for (int d = 0; d < shape.rank; d++)
        if (!size_depends_on(formula, axes->symbols[d]))
            shape.extents[d] = fixed_index(at, 1);
    return build_index(at->builder, ELEMENT_I32, shape, in_axes(at, formula, axes));
}

// Whether the subscripts are 0, or indices of their own that cover their axes.
static bool is_bare(const Access *access, const Indices *axes)
{
    unsigned seen = 0;
    for (int axis = 0; axis < access->node->shape.rank; axis++) {
        const Size *subscript = access->subscripts[axis];
        if (!subscript || size_is(subscript, 0))
            continue;
        const Symbol *index = size_as_symbol(subscript);
        if (!index || index->extent != access->node->shape.extents[axis] ||
            seen & indices_in(subscript, axes))
            return false;
        seen |= indices_in(subscript, axes);
    }
    return true;
}

// A gather takes one subscript from data, and bare ones besides. This makes such a table, whose
// last axis holds all those that are picked from.
static Access make_table(Lowering *at, Access access, const Indices *axes)
{
    Indices table_axes = {0};
    Access table = {0};
    for (int d = 0; d < axes->count; d++) {
        bool is_used = false;
        for (int axis = 0; axis < access.node->shape.rank; axis++)
            is_used |= access.subscripts[axis] &&
                       size_depends_on(access.subscripts[axis], axes->symbols[d]);
        if (is_used) {
            table.subscripts[table_axes.count] = axes->symbols[d]->value;
            table_axes.symbols[table_axes.count++] = axes->symbols[d];
        }
    }
    Shape shape = shape_of_indices(&table_axes);
    const Size *picked = fixed_index(at, 1);
    for (int axis = 0; axis < access.node->shape.rank; axis++) {
        if (access.subscripts[axis])
            continue;
        const Symbol *row = symbol_create(at->sizes, "row", access.node->shape.extents[axis]);
        table_axes.symbols[table_axes.count++] = row;
        access.subscripts[axis] = row->value;
        picked = size_multiply(picked, row->extent);
    }
    shape_append(&shape, picked);
    table.node = build_reshape(at->builder, build_access(at, access, &table_axes), shape);
    return table;
}

Node *build_access(Lowering *at, Access access, const Indices *axes)
{
    Builder *builder = at->builder;
    Node *row = NULL;
    int pick_count = 0;
    for (int axis = 0; axis < access.node->shape.rank; axis++) {
        const Size *subscript = access.subscripts[axis];
        if (is_affine(subscript, axes))
            continue;
        Node *pick = subscript ? build_formula(at, subscript, axes) : access.picks[axis];
        Node *extent = build_size(builder, ELEMENT_I32, access.node->shape.extents[axis]);
        row = row ? build_add(builder, build_multiply(builder, row, extent), pick) : pick;
        access.subscripts[axis] = NULL;
        pick_count++;
    }
    if (!row)
        return build_view(builder, access.node, shape_of_indices(axes),
                          access_map(at, &access, axes), 0);

    if (pick_count > 1 || !is_bare(&access, axes))
        access = make_table(at, access, axes);
    int picked = 0;
    while (access.subscripts[picked])
        picked++;
    access.subscripts[picked] = fixed_index(at, 0);
    IndexMap row_map = index_map_identity(at->sizes, row->shape.rank);
    for (int d = 0; d < row_map.rank; d++)
        if (size_is(row->shape.extents[d], 1))
            row_map.index[d] = fixed_index(at, 0);
    return build_gather(builder, access.node, access_map(at, &access, axes), picked, row, row_map,
                        shape_of_indices(axes));
}

// As i32, once the samples that it takes out of range are reported.
static Node *lower_pick(Lowering *at, size_t operand, const Size *extent)
{
    Builder *builder = at->builder;
    Node *pick = lower_whole(at, at->operands.items[operand]);
    pick = build_where_present(builder, lower_own_presence(at), pick, 0);
    Node *inside =
        build_binary(builder, OP_MAXIMUM,
                     build_binary(builder, OP_MINIMUM, pick,
                                  build_size(builder, pick->element, size_plus(extent, -1))),
                     build_constant(builder, pick->element, 0));
    const char *name = at->layer->operands.items[0]->name;
    lower_fault(at, build_not(builder, build_binary(builder, OP_EQUAL, pick, inside)),
                arena_format(builder->module->arena, "has a subscript%s%s outside 0 to %s",
                             name ? " of " : "", name ? name : "",
                             size_text(size_plus(extent, -1))));
    return build_cast(builder, inside, ELEMENT_I32);
}

Node *lower_read(Lowering *at)
{
    const Read *read = at->layer->settings;
    Domain domain = make_domain(at, &read->indices, &at->shape, read->indices.count);
    Access access = access_of_read(at, &domain, at->layer);
    if (at->operands.count == 1) {
        refine_domain(&domain, &access, 1);
        split_digits(at, &domain.indices, &access);
        return build_reshape(at->builder, build_access(at, access, &domain.indices), at->shape);
    }
    size_t next = 1;
    for (int axis = 0; axis < access.node->shape.rank; axis++)
        if (!access.subscripts[axis])
            access.picks[axis] = lower_pick(at, next++, access.node->shape.extents[axis]);
    return build_where_present(at->builder, lower_presence(at, &at->layer->type),
                               build_access(at, access, &domain.indices), 0);
}
