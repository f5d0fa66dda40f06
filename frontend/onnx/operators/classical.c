// What scikit-learn's exporter puts around a network, from the domain ai.onnx.ml.
#include "frontend/onnx/formulas.h"

// One number, or one for each feature.
static Node *per_feature(const OnnxCall *call, const char *name, const Node *x, double fallback)
{
    Importer *importer = call->importer;
    RealList reals = reals_attribute(call, name);
    if (!reals.count)
        return plain_number(call, fallback);
    int64_t count = (int64_t)reals.count;
    Node *vector = constant_tensor(
        importer, name, x->element, shape_from_extents(importer, 1, &count),
        convert_elements(importer->arena, reals.items, count, ELEMENT_F64, x->element));
    return broadcast_toward(importer, vector, x->shape,
                            arena_format(importer->arena, "'%s'", name));
}

static Node *import_scaler(OnnxCall *call)
{
    Element real = call->importer->module->real;
    Node *x = operand(call, 0);
    x = element_is_float(x->element) ? x : build_cast(call->builder, x, real);
    return build_cast(call->builder,
                      FORMULA(call, "_scale", x, per_feature(call, "offset", x, 0),
                              per_feature(call, "scale", x, 1)),
                      real);
}

// All the indices are for the last axis. A vector counts as one row.
static Node *import_extractor(OnnxCall *call)
{
    Importer *importer = call->importer;
    Node *x = operand_of_rank(call, 0, 1, MAX_RANK), *indices = operand(call, 1);
    x = x->shape.rank == 1 ? raise_rank(importer, x, 2) : x;
    int last = x->shape.rank - 1;
    indices = reshape_to(importer, indices,
                         SHAPE(extent_product(importer, &indices->shape, 0, indices->shape.rank)));
    return build_take(importer, x, last,
                      checked_indices(importer, indices, x->shape.extents[last]));
}

// The maps' values stay a tensor, with a column for each label in the attribute's order.
static Node *import_zip_map(OnnxCall *call)
{
    return operand(call, 0);
}

const Operator classical_operators[] = {
    {"ai.onnx.ml.ArrayFeatureExtractor", import_extractor, TAKES_ANY, 2, 2, "", 0},
    {"ai.onnx.ml.Binarizer", import_formula, TAKES_FLOATS, 1, 1, "threshold", 0},
    {"ai.onnx.ml.Scaler", import_scaler, TAKES_NUMBERS, 1, 1, "offset scale", 0},
    {"ai.onnx.ml.ZipMap", import_zip_map, TAKES_FLOATS, 1, 1,
     "classlabels_int64s classlabels_strings", 0},
    {0},
};
