// Fourier transforms and their windows. A transform is a product with a table, which is worked out
// in f64, and only once if its length is fixed.
#include "frontend/onnx/formulas.h"

// The axes of a table. A part is real or imaginary.
enum { BIN, BIN_PART, SAMPLE, SAMPLE_PART, TABLE_RANK };

static const Size *length_operand(const OnnxCall *call, int position, const Size *fallback)
{
    const Size *length = has_operand(call, position) ? known_size(call, position) : fallback;
    if (!length)
        refuse(call->importer, "%s lacks its input %d", call->row->name, position + 1);
    require_length(call->importer, length, 1, "a length");
    return length;
}

static const Size *parts_of(const OnnxCall *call, const Node *x)
{
    const Size *parts = x->shape.extents[x->shape.rank - 1];
    if (!size_is(parts, 1) && !size_is(parts, 2))
        refuse(call->importer, "the last axis of a signal has 1 or 2 parts, not %s",
               size_text(parts));
    return parts;
}

static Node *build_table(const OnnxCall *call, Shape shape, const Size *length, bool inverse)
{
    check_shape(call->importer, &shape);
    Node *places[TABLE_RANK];
    for (int d = 0; d < TABLE_RANK; d++)
        places[d] = build_positions(call->importer, ELEMENT_F64, shape, d);
    return FORMULA(call, "_twiddle", places[BIN], places[SAMPLE], places[BIN_PART],
                   places[SAMPLE_PART], build_size(call->builder, ELEMENT_F64, length),
                   plain_number(call, inverse ? 1 : -1));
}

// `map` reads x for a result of `shape`, whose axes `bin` and last are the table's first two.
static Node *transform(const OnnxCall *call, Node *x, IndexMap map, Node *table, Shape shape,
                       int bin)
{
    Importer *importer = call->importer;
    int rank = shape.rank;
    shape.extents[bin] = table->shape.extents[BIN];
    shape.extents[rank - 1] = table->shape.extents[BIN_PART];
    map.index[map.rank - 1] = axis_size(importer, rank + 1);
    return build_product(importer, x, map, build_cast(call->builder, table, x->element),
                         INDEX_MAP(axis_size(importer, bin), axis_size(importer, rank - 1),
                                   axis_size(importer, rank), axis_size(importer, rank + 1)),
                         shape,
                         SHAPE(table->shape.extents[SAMPLE], table->shape.extents[SAMPLE_PART]));
}

static const Size *bin_count(const Size *length, bool one_sided)
{
    return one_sided ? size_plus(size_over(length, 2), 1) : length;
}

// The inverse of a one-sided spectrum is a real signal.
static Node *import_dft(OnnxCall *call)
{
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, 0, 2, MAX_RANK - 2);
    int rank = x->shape.rank;
    int64_t given = has_operand(call, 2)
                        ? known_integer(call, 2)
                        : integer_attribute(call, "axis", call->opset < 20 ? 1 : -2);
    int axis = resolve_axis(call, given, rank);
    if (axis == rank - 1)
        refuse(importer, "DFT cannot run along the last axis, which holds the parts");
    bool inverse = integer_attribute(call, "inverse", 0),
         one_sided = integer_attribute(call, "onesided", 0), to_real = inverse && one_sided;
    const Size *samples = x->shape.extents[axis];
    const Size *length =
        length_operand(call, 1, to_real ? size_times(size_plus(samples, -1), 2) : samples);
    Shape shape =
        SHAPE(bin_count(length, one_sided && !inverse), fixed_size(importer, to_real ? 1 : 2),
              size_minimum(samples, length), parts_of(call, x));
    Node *table = build_table(call, shape, length, inverse),
         *count = build_size(builder, ELEMENT_F64, length);
    if (to_real)
        table =
            build_multiply(builder, table,
                           FORMULA(call, "_mirrored_copies",
                                   build_positions(importer, ELEMENT_F64, shape, SAMPLE), count));
    IndexMap map = index_map_identity(importer->module->sizes, rank);
    map.index[axis] = axis_size(importer, rank);
    return transform(call, x, map, inverse ? build_divide(builder, table, count) : table, x->shape,
                     axis);
}

static Node *import_stft(OnnxCall *call)
{
    enum { SIGNAL, HOP, WINDOW, LENGTH };
    enum { FRAMES = 1, BINS, RANK = 4 }; // of the result
    Importer *importer = call->importer;
    Builder *builder = call->builder;
    Node *x = operand_of_rank(call, SIGNAL, 2, 3);
    x = x->shape.rank == 2 ? insert_axes(importer, x, 1U << 2) : x;
    const Size *hop = length_operand(call, HOP, NULL);
    const Size *length = length_operand(
        call, LENGTH,
        has_operand(call, WINDOW) ? operand_of_rank(call, WINDOW, 1, 1)->shape.extents[0] : NULL);
    if (!size_is_constant(hop))
        refuse(importer, "the step of STFT must be constant");
    Node *table = build_table(call,
                              SHAPE(bin_count(length, integer_attribute(call, "onesided", 1)),
                                    fixed_size(importer, 2), length, parts_of(call, x)),
                              length, false);
    Node *window = shaped_operand(call, WINDOW, x, SHAPE(length));
    if (window)
        table = build_multiply(
            builder, table,
            build_align(builder, build_cast(builder, window, ELEMENT_F64), TABLE_RANK, SAMPLE));
    const Size *spare = size_subtract(x->shape.extents[1], length);
    require_length(importer, spare, 0, "the number of samples past the first frame");
    Shape shape = SHAPE(x->shape.extents[0], size_plus(size_divide(spare, hop), 1), NULL, NULL);
    const Size *sample =
        size_add(size_multiply(axis_size(importer, FRAMES), hop), axis_size(importer, RANK));
    return transform(call, x, INDEX_MAP(axis_size(importer, 0), sample, NULL), table, shape, BINS);
}

static Node *import_window(OnnxCall *call)
{
    Importer *importer = call->importer;
    Shape shape = SHAPE(length_operand(call, 0, NULL));
    check_shape(importer, &shape);
    Type type = result_type(call, integer_attribute(call, "output_datatype", TYPE_FLOAT));
    call->narrow = type.narrow;
    Node *period =
        build_size(call->builder, ELEMENT_F64,
                   size_plus(shape.extents[0], integer_attribute(call, "periodic", 1) ? 0 : -1));
    return build_cast(
        call->builder,
        FORMULA(call, call->row->name, build_positions(importer, ELEMENT_F64, shape, 0), period),
        type.element);
}

const Operator signal_operators[] = {
    {"DFT", import_dft, TAKES_FLOATS, 1, 3, "axis inverse onesided", 0},
    {"STFT", import_stft, TAKES_FLOATS, 2, 4, "onesided", 0},
    {"BlackmanWindow", import_window, TAKES_INTEGERS, 1, 1, "output_datatype periodic", 0},
    {"HammingWindow", import_window, TAKES_INTEGERS, 1, 1, "output_datatype periodic", 0},
    {"HannWindow", import_window, TAKES_INTEGERS, 1, 1, "output_datatype periodic", 0},
    {0},
};
