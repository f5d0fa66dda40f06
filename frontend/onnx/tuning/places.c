// Follows each stored tensor to where it meets the data.
#include "frontend/onnx/tuning/tuning.h"

enum { MOST_SLOTS = 8 };

// What each operand of a layer's operator is for.
static const struct {
    const char *operators;
    unsigned places[MOST_SLOTS];
} layers[] = {
    {"Conv ConvTranspose", {0, PLACE_WEIGHT, PLACE_BIAS}},
    {"Gemm", {PLACE_LIKELY, PLACE_WEIGHT, PLACE_BIAS}},
    {"MatMul", {PLACE_LIKELY, PLACE_WEIGHT}},
    {"Einsum", {PLACE_WEIGHT, PLACE_WEIGHT, PLACE_WEIGHT, PLACE_WEIGHT}},
    {"Gather", {PLACE_WEIGHT}},
    {"PRelu", {0, PLACE_WEIGHT}},
    {"GRU LSTM RNN",
     {0, PLACE_WEIGHT, PLACE_WEIGHT, PLACE_OFFSET, 0, PLACE_STATE, PLACE_STATE, PLACE_WEIGHT}},
    {"GroupNormalization InstanceNormalization LayerNormalization RMSNormalization",
     {0, PLACE_SCALE, PLACE_BIAS}},
    {"BatchNormalization", {0, PLACE_SCALE, PLACE_BIAS, PLACE_STATISTIC, PLACE_STATISTIC}},
};

// These only move the elements of their operands.
static const char movers[] =
    "Cast CastLike Concat Expand Flatten Gather Identity Pad Reshape Slice "
    "Split Squeeze Tile Transpose Unsqueeze";

// The operands after the first are settings.
static const char with_settings[] = "CastLike Dropout OneHot Range Resize Upsample";

static bool is_data(const OnnxValue *value)
{
    if (value->maker)
        return value->maker->from_inputs;
    return value->node && value->node->variable && value->node->variable->role == ROLE_INPUT;
}

static Phase phase_of(const Step *step, int position)
{
    const Step *maker = position < step->operand_count ? step->operands[position].maker : NULL;
    return maker ? maker->phase : PHASE_NONE;
}

// Whether it has one element for each feature of the step's result: so it lies along one fixed
// axis, or is a single element beside a single feature.
static bool is_per_feature(const Step *step, const Node *operand)
{
    int long_axes = 0;
    for (int d = 0; d < operand->shape.rank; d++) {
        if (!size_is_constant(operand->shape.extents[d]))
            return false;
        long_axes += !size_is(operand->shape.extents[d], 1);
    }
    const Shape *shape = &step->result->shape;
    return long_axes == 1 ||
           (!long_axes && operand->shape.rank && size_is(shape->extents[shape->rank - 1], 1));
}

// The operand of a Mul or an Add that is a gain or an offset, or -1.
static int find_affine_operand(const Step *step)
{
    Phase before = step_is(step, "Mul") ? PHASE_NORMALIZED : PHASE_UNBIASED;
    for (int i = 0; i < 2 && step_is(step, "Mul Add"); i++)
        if (phase_of(step, 1 - i) == before && !is_data(&step->operands[i]) &&
            is_per_feature(step, step->operands[i].node))
            return i;
    return -1;
}

static bool has_weight_but_no_bias(const Step *step)
{
    if (!step_is(step, "Conv ConvTranspose Einsum Gemm MatMul") || step->operand_count < 2 ||
        (step->operand_count > 2 && step->operands[2].node))
        return false;
    return !is_data(&step->operands[0]) || !is_data(&step->operands[1]);
}

Phase find_phase(const Step *step)
{
    Phase first = phase_of(step, 0), second = phase_of(step, 1);
    if (step_is(step, "Cast Identity Reshape Squeeze Transpose Unsqueeze"))
        return first;
    if (step_is(step, "Sqrt") || (step_is(step, "Reciprocal") && first == PHASE_DEVIATION))
        return PHASE_DEVIATION;
    if (step_is(step, "Div Mul") && (second == PHASE_DEVIATION || first == PHASE_DEVIATION))
        return is_data(&step->operands[0]) && is_data(&step->operands[1]) ? PHASE_NORMALIZED
                                                                          : PHASE_DEVIATION;
    if (step_is(step, "InstanceNormalization")) // how exporters write a group norm
        return PHASE_NORMALIZED;
    bool has_gain = step_is(step, "Mul") && find_affine_operand(step) >= 0;
    return has_gain || has_weight_but_no_bias(step) ? PHASE_UNBIASED : PHASE_NONE;
}

static unsigned place_in_layer(const Step *step, int position)
{
    for (size_t i = 0; i < COUNT_OF(layers) && position < MOST_SLOTS; i++)
        if (step_is(step, layers[i].operators))
            return layers[i].places[position];
    return 0;
}

// In a node that works on stored tensors alone.
static unsigned places_ahead(const Step *step, int position)
{
    if (!step->places)
        return 0;
    unsigned own = place_in_layer(step, position);
    if (own && !step_is(step, "Einsum Gather MatMul")) // a layer on learned queries, say
        return own;
    if (step_is(step, movers))
        return step->places | (own ? PLACE_LIKELY : 0);
    if (step->places == PLACE_STATISTIC)
        return PLACE_STATISTIC;
    return own || step->places & (PLACES_OF_LAYERS | PLACE_LIKELY) ? PLACE_LIKELY : PLACE_OTHER;
}

static unsigned places_of(const Step *step, int position)
{
    if (!element_is_float(step->result->element) || (position > 0 && step_is(step, with_settings)))
        return 0; // no gradient comes this way
    if (!step->from_inputs)
        return places_ahead(step, position);
    if (find_affine_operand(step) == position)
        return step_is(step, "Mul") ? PLACE_GAIN : PLACE_OFFSET;
    unsigned own = place_in_layer(step, position);
    return own ? own : PLACE_OTHER;
}

void find_places(Importer *importer)
{
    const Survey *survey = importer->survey;
    FOR_EACH_REVERSED (step, survey->steps)
        for (int i = 0; i < step->operand_count && step->is_needed; i++) {
            step->readings[i] = (Reading){step, .places = places_of(step, i)};
            Step *maker = step->operands[i].maker;
            if (maker) {
                maker->is_needed = true;
                maker->places |= step->readings[i].places;
            }
        }
    FOR_EACH (step, survey->steps)
        for (int i = 0; i < step->operand_count && step->is_needed; i++)
            if (step->operands[i].stored)
                LIST_PUSH(importer->arena, step->operands[i].stored->readings, &step->readings[i]);
}
