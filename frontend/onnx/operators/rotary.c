// RotaryEmbedding: pairs of features turn by angles that depend on the position.
#include "frontend/onnx/operator.h"

enum { INPUT, COSINES, SINES, POSITIONS };
enum { BATCH, HEAD, STEP, DEPTH, HEADED_RANK };

// As an operand beside one side of the pairs, which has this shape.
static Node *table_rows(const OnnxCall *call, int position, Shape side)
{
    Importer *importer = call->importer;
    int rank = has_operand(call, POSITIONS) ? 2 : 3;
    operand_like(call, position, operand(call, INPUT));
    Node *table = operand_of_rank(call, position, rank, rank);
    require_equal(importer, table->shape.extents[rank - 1], side.extents[DEPTH],
                  "the number of angles for a position");
    if (has_operand(call, POSITIONS))
        table = build_take(importer, table, 0,
                           checked_indices(importer, operand_of_rank(call, POSITIONS, 2, 2),
                                           table->shape.extents[0]));
    return broadcast_toward(importer, insert_axes(importer, table, 1U << HEAD), side,
                            "the table of angles");
}

static Node *every_nth(Importer *importer, Node *x, Shape shape, int64_t stride, const Size *first)
{
    IndexMap map = index_map_identity(importer->module->sizes, HEADED_RANK);
    map.index[DEPTH] = size_add(size_times(map.index[DEPTH], stride), first);
    return build_view(importer->builder, x, shape, map, 0);
}

static Node *import_rotary(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = split_into_heads(call, operand_of_rank(call, INPUT, 3, HEADED_RANK), "num_heads");
    const Size *depth = x->shape.extents[DEPTH];
    int64_t given = integer_attribute(call, "rotary_embedding_dim", 0);
    int64_t turned = given ? given : depth->constant;
    if (!size_is_constant(depth) || turned < 2 || turned % 2 || turned > depth->constant)
        refuse(importer, "%lld features of a head of %s cannot be turned in pairs",
               (long long)turned, size_text(depth));

    bool interleaved = integer_attribute(call, "interleaved", 0);
    Shape side = x->shape, whole = x->shape;
    side.extents[DEPTH] = fixed_size(importer, turned / 2);
    whole.extents[DEPTH] = fixed_size(importer, turned);
    Node *real = every_nth(importer, x, side, 1 + interleaved, fixed_size(importer, 0));
    Node *imaginary = every_nth(importer, x, side, 1 + interleaved,
                                fixed_size(importer, interleaved ? 1 : turned / 2));
    Node *cosines = table_rows(call, COSINES, side), *sines = table_rows(call, SINES, side);
    Node *parts[] = {build_subtract(builder, build_multiply(builder, real, cosines),
                                    build_multiply(builder, imaginary, sines)),
                     build_add(builder, build_multiply(builder, real, sines),
                               build_multiply(builder, imaginary, cosines))};
    for (int i = 0; i < 2 && interleaved; i++)
        parts[i] = insert_axes(importer, parts[i], 1U << HEADED_RANK);
    Node *y = reshape_to(importer, build_concat(builder, parts, 2, DEPTH + interleaved), whole);
    if (turned < depth->constant) {
        Node *rest =
            build_slice(builder, x, DEPTH, whole.extents[DEPTH], size_plus(depth, -turned));
        y = build_concat(builder, (Node *[]){y, rest}, 2, DEPTH);
    }
    return operand(call, INPUT)->shape.rank == HEADED_RANK ? y : join_heads(call, y);
}

const Operator rotary_operators[] = {
    {"RotaryEmbedding", import_rotary, TAKES_FLOATS, 3, 4,
     "interleaved num_heads rotary_embedding_dim", 0},
    {0},
};
