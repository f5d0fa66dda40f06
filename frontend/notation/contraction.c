// Reductions over indices. A sum of products becomes contractions, which read their factors through
// the subscripts as written; anything else is reduced as a term.
#include "frontend/notation/notation.h"

#include <string.h>

enum { MAX_FACTORS_OF_SUM = 8 };

typedef struct {
    Indices indices;
    int kept;
    Combiner combiner;
    bool is_mean;
    LayerList factors;  // that vary along the summed indices; none unless there are several
    LayerList scales;   // that do not
    LayerList divisors; // constants
} Summation;

// ---- Pairs of factors ----

static unsigned indices_of(const Access *access, const Indices *indices)
{
    unsigned used = 0;
    for (int axis = 0; axis < access->node->shape.rank; axis++)
        used |= indices_in(access->subscripts[axis], indices);
    return used;
}

static void append_indices(Indices *axes, const Indices *indices, unsigned chosen)
{
    for (int d = 0; d < indices->count; d++)
        if (chosen >> d & 1)
            axes->symbols[axes->count++] = indices->symbols[d];
}

static Access access_at(Node *node, const Indices *axes)
{
    Access access = {.node = node};
    for (int d = 0; d < axes->count; d++)
        access.subscripts[d] = axes->symbols[d]->value;
    return access;
}

// Those that share a subscript with another, as a window's taps do.
static unsigned find_taps(const Access *access, const Indices *indices)
{
    unsigned taps = 0;
    for (int axis = 0; axis < access->node->shape.rank; axis++)
        if (!size_as_symbol(access->subscripts[axis]))
            taps |= indices_in(access->subscripts[axis], indices);
    return taps;
}

static bool has_samples(const Lowering *at, const Access *access)
{
    return size_depends_on(shape_count(at->sizes, &access->node->shape), at->graph->batch);
}

// As in a built-in layer, weights go on the right, and a window's taps are summed outermost.
static Node *contract_pair(Lowering *at, Access left, Access right, const Indices *indices,
                           Indices axes, unsigned summed)
{
    if (!summed)
        return build_multiply(at->builder, build_access(at, left, &axes),
                              build_access(at, right, &axes));
    if (has_samples(at, &right) && !has_samples(at, &left))
        return contract_pair(at, right, left, indices, axes, summed);
    Shape shape = shape_of_indices(&axes);
    unsigned taps = find_taps(&left, indices) | find_taps(&right, indices);
    Indices inner = {0};
    append_indices(&inner, indices, summed & taps);
    append_indices(&inner, indices, summed & ~taps);
    append_indices(&axes, &inner, ~0U);
    return build_contract(at->builder, left.node, access_map(at, &left, &axes), right.node,
                          access_map(at, &right, &axes), shape, shape_of_indices(&inner));
}

typedef struct {
    size_t left, right;
    unsigned kept, summed;
} Pair;

// The one with the smallest result.
static Pair choose_pair(const Domain *domain, const Access *factors, size_t count)
{
    const Indices *indices = &domain->indices;
    Pair best = {0};
    double least = 0;
    for (size_t right = 1; right < count; right++)
        for (size_t left = 0; left < right; left++) {
            unsigned used = 0, needed = (1U << domain->kept) - 1;
            for (size_t i = 0; i < count; i++)
                *(i == left || i == right ? &used : &needed) |= indices_of(&factors[i], indices);
            double elements = 1;
            for (int d = 0; d < indices->count; d++)
                elements *= (used & needed) >> d & 1
                                ? (double)size_typical(indices->symbols[d]->extent)
                                : 1;
            if (!best.right || elements < least) {
                best = (Pair){left, right, used & needed, used & ~needed};
                least = elements;
            }
        }
    return best;
}

// Gives a node with the domain's kept axes.
static Node *contract_all(Lowering *at, const Domain *domain, Access *factors, size_t count)
{
    const Indices *indices = &domain->indices;
    for (; count > 2; count--) {
        Pair pair = choose_pair(domain, factors, count);
        Indices axes = {0};
        append_indices(&axes, indices, pair.kept);
        factors[pair.left] = access_at(
            contract_pair(at, factors[pair.left], factors[pair.right], indices, axes, pair.summed),
            &axes);
        factors[pair.right] = factors[count - 1];
    }
    Pair last = choose_pair(domain, factors, count);
    Indices whole = *indices, axes = *indices;
    whole.count = axes.count = domain->kept;
    for (int d = 0; d < axes.count; d++)
        if (!(last.kept >> d & 1))
            axes.symbols[d] = symbol_create(at->sizes, "unused", fixed_index(at, 1));
    return build_broadcast(at->builder,
                           contract_pair(at, factors[0], factors[1], indices, axes, last.summed),
                           shape_of_indices(&whole));
}

// ---- Lowering ----

static Node *to_kept_axes(Lowering *at, Node *x, int kept)
{
    Shape shape = x->shape;
    shape.rank = shape.rank ? kept : 0;
    return build_reshape(at->builder, x, shape);
}

// The product is the same at each value of a summed index, or of a part of one, that it lacks.
static Node *times_unused(Lowering *at, Node *sum, const Domain *domain, unsigned used)
{
    const Size *copies = fixed_index(at, 1);
    for (int d = domain->kept; d < domain->indices.count; d++)
        if (!(used >> d & 1))
            copies = size_multiply(copies, domain->indices.symbols[d]->extent);
    return size_is(copies, 1)
               ? sum
               : build_multiply(at->builder, sum, build_size(at->builder, at->real, copies));
}

static Node *lower_products(Lowering *at, const Summation *summation)
{
    size_t count = summation->factors.count;
    Node *terms[MAX_FACTORS_OF_SUM];
    FOR_EACH (factor, summation->factors)
        terms[factor_index] = at->nodes[factor->id];
    Shape shape = broadcast_shape(terms, (int)count);
    for (int d = summation->kept; d < shape.rank; d++)
        shape.extents[d] = graph_resolve(at->graph, summation->indices.symbols[d]->extent);
    Domain domain = make_domain(at, &summation->indices, &shape, summation->kept);
    Access factors[MAX_FACTORS_OF_SUM];
    FOR_EACH (factor, summation->factors)
        factors[factor_index] = factor->lower == lower_read && factor->operands.count == 1
                                    ? access_of_read(at, &domain, factor)
                                    : access_of_term(&domain, terms[factor_index]);
    refine_domain(&domain, factors, count);

    unsigned used = 0;
    for (Access *factor = factors; factor < factors + count; factor++) {
        split_digits(at, &domain.indices, factor);
        used |= indices_of(factor, &domain.indices);
        if (access_is_affine(factor, &domain.indices))
            continue;
        Indices axes = {0};
        append_indices(&axes, &domain.indices, indices_of(factor, &domain.indices));
        *factor = access_at(build_access(at, *factor, &axes), &axes);
    }
    shape.rank = summation->kept;
    Node *sum = build_reshape(at->builder, contract_all(at, &domain, factors, count), shape);
    sum = times_unused(at, sum, &domain, used);
    FOR_EACH (scale, summation->scales)
        sum = build_multiply(at->builder, sum,
                             to_kept_axes(at, at->nodes[scale->id], summation->kept));
    FOR_EACH (divisor, summation->divisors)
        sum = build_divide(at->builder, sum, at->nodes[divisor->id]);
    return sum;
}

// Ensembles, scg and lm leave some samples out of a sum over the batch, if it is a plain reduction.
static bool leaves_out_samples(const Lowering *at, const Shape *summed)
{
    const Graph *graph = at->graph;
    return (graph->members || optimizer_is_full_batch(graph->optimizer.kind)) &&
           size_depends_on(shape_count(at->sizes, summed), graph->batch);
}

static Node *lower_summation(Lowering *at)
{
    const Summation *summation = at->layer->settings;
    Shape whole = at->shape, summed = {0};
    for (int d = summation->kept; d < summation->indices.count; d++) {
        const Size *extent = graph_resolve(at->graph, summation->indices.symbols[d]->extent);
        shape_append(&whole, extent);
        shape_append(&summed, extent);
    }
    Builder *builder = at->builder;
    Node *result = summation->factors.count && !leaves_out_samples(at, &summed)
                       ? lower_products(at, summation)
                       : build_reduce(builder, summation->combiner,
                                      build_broadcast(builder, at->operands.items[0], whole),
                                      (1U << whole.rank) - (1U << summation->kept));
    result = build_reshape(builder, result, at->shape);
    return summation->is_mean
               ? build_divide(builder, result,
                              build_size(builder, at->real, shape_count(at->sizes, &summed)))
               : result;
}

// ---- Checking ----

static bool varies_in_sum(const Call *call, const Summation *summation, const Layer *term)
{
    for (int d = summation->kept; d < term->type.shape.rank; d++)
        if (!size_is(extent_of(call, term, d), 1))
            return true;
    return false;
}

// `room` is how many more factors there may be than there are so far.
static void collect_factors(Call *call, Summation *summation, Layer *term, size_t *room,
                            LayerList *products)
{
    if (!varies_in_sum(call, summation, term)) {
        LIST_PUSH(call->arena, summation->scales, term);
    } else if (*room > 0 && is_operation(term, OP_DIVIDE) && is_constant(term->operands.items[1])) {
        --*room;
        LIST_PUSH(call->arena, *products, term);
        LIST_PUSH(call->arena, summation->divisors, term->operands.items[1]);
        collect_factors(call, summation, term->operands.items[0], room, products);
    } else if (is_operation(term, OP_MULTIPLY) && *room >= term->operands.count - 1) {
        *room -= term->operands.count - 1;
        LIST_PUSH(call->arena, *products, term);
        FOR_EACH (operand, term->operands)
            collect_factors(call, summation, operand, room, products);
    } else {
        LIST_PUSH(call->arena, summation->factors, term);
    }
}

Layer *add_index_reduction(Call *call, const char *function, const Indices *indices, int kept,
                           Layer *term)
{
    Summation summation = {*indices, kept, COMBINE_SUM, .is_mean = strcmp(function, "mean") == 0};
    if (!summation.is_mean && strcmp(function, "sum") != 0)
        summation.combiner = strcmp(function, "max") == 0 ? COMBINE_MAXIMUM : COMBINE_MINIMUM;
    LayerList products = {0};
    if (summation.combiner == COMBINE_SUM)
        collect_factors(call, &summation, term, &(size_t){MAX_FACTORS_OF_SUM - 1}, &products);
    if (summation.factors.count < 2)
        summation.factors.count = products.count = 0;
    FOR_EACH (product, products)
        product->flops = NULL;

    unsigned used = 0;
    for (int d = 0; d < term->type.shape.rank; d++)
        used |= (unsigned)!size_is(term->type.shape.extents[d], 1) << d;
    Indices outer = *indices;
    outer.count = kept;
    Type type = term_type(call, &outer, used);
    type.mask = term->type.mask;
    Layer *layer = ADD_LAYER(call, lower_summation, type, term);
    layer->settings = KEEP(call, summation);
    layer->wholeness = term->wholeness && !summation.is_mean ? WHOLENESS_WHOLE : WHOLENESS_NONE;
    Type all = term_type(call, indices, used | ~0U << kept);
    layer->flops = size_times(shape_count(call->graph->sizes, &all.shape), products.count ? 2 : 1);
    check_elements(call, products.count ? &type : &all);
    return layer;
}
