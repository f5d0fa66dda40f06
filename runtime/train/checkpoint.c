// Saves and loads the weights with all that training needs to continue.
#include "runtime/weights/files.h"

static nnc_status check_checkpoint(const nnc_descriptor *descriptor, const nnc_safetensors *file)
{
    const char *optimizer = nnc_safetensors_text(file, NNC_KEY_OPTIMIZER);
    if (!nnc_is_checkpoint(file) || !optimizer)
        return NNC_FAIL(NNC_ERROR_FILE,
                        "'%s' is not a checkpoint: it holds no optimizer state, so load it as "
                        "weights",
                        file->path);
    if (strcmp(optimizer, descriptor->optimizer) != 0)
        return NNC_FAIL(NNC_ERROR_FILE,
                        "'%s' was trained with %s, but %s has %s; load it as weights instead",
                        file->path, optimizer, descriptor->name, descriptor->optimizer);
    return NNC_OK;
}

nnc_status nnc_load_training(nnc_instance *instance, const char *path)
{
    return nnc_load_file(instance, path, check_checkpoint);
}

nnc_status nnc_save_training(nnc_instance *instance, const char *path)
{
    return nnc_save_file(instance, path, true);
}
