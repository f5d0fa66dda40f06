// Completes weights and checkpoints that the first release saved for an ONNX model.
#include "runtime/weights/files.h"

static const nnc_variable *stand_in_for(const nnc_instance *instance, int variable)
{
    const nnc_initial *initial = &instance->model->initials[variable];
    return initial->embedded && initial->subject >= 0
               ? &instance->descriptor->variables[initial->subject]
               : NULL;
}

// The first release held fewer of an ONNX model's tensors, so its files lack all the others.
static bool needs_stand_ins(const nnc_instance *instance, const nnc_safetensors *file)
{
    bool has_any = false;
    for (int i = 0; i < instance->descriptor->variable_count; i++) {
        if (!stand_in_for(instance, i))
            continue;
        if (nnc_safetensors_find(file, instance->descriptor->variables[i].name))
            return false;
        has_any = true;
    }
    return has_any && nnc_safetensors_text(file, NNC_KEY_VERSION);
}

// Such a file also lacks the moments of what it did not train.
static bool may_be_absent(const nnc_instance *instance, int variable)
{
    const char *name = instance->descriptor->variables[variable].name;
    return stand_in_for(instance, variable) ||
           strncmp(name, "optimizer.", strlen("optimizer.")) == 0;
}

static bool allow(const nnc_instance *instance, const nnc_safetensors *file, nnc_wanted *wanted)
{
    if (!needs_stand_ins(instance, file))
        return false;
    for (int i = 0; i < instance->descriptor->variable_count; i++)
        wanted[i].optional |= may_be_absent(instance, i);
    return true;
}

static nnc_status read_value(nnc_instance *instance, const nnc_wanted *wanted, nnc_piece piece)
{
    if (wanted[piece.variable].stored || !may_be_absent(instance, piece.variable))
        return nnc_read_wanted(instance, wanted, piece);
    const nnc_variable *stand_in = stand_in_for(instance, piece.variable);
    if (!stand_in) {
        memset(piece.data, 0, piece.bytes);
        return NNC_OK;
    }
    if (stand_in == wanted[piece.variable].variable)
        return nnc_read_initial(instance, piece);
    piece.variable = (int)(stand_in - instance->descriptor->variables);
    return read_value(instance, wanted, piece);
}

const nnc_stand_in_calls nnc_stand_in_code = {allow, read_value};
