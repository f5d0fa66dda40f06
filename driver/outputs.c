// Refuses to write over what a command reads, or under a name that promises something else.
#include "driver/outputs.h"

#include "support/process.h"

#include <string.h>

// Other programs go by these, and the file in the way is likely to be somebody's model or data.
static const char meaningful_extensions[] =
    ".nn .ir .onnx .ort .safetensors .pt .pth .pb .h5 .hdf5 .keras .tflite .gguf .pkl .mat .npy "
    ".npz .csv .tsv .txt .xls .xlsx .parquet .json .jsonl .so .a .o .dll .dylib .exe .wasm .h .c "
    ".cpp .cu .ptx .cubin .py .dot .svg .png .jpg .jpeg .wav .pdf .html .md .zip .gz";

static bool names_file(Context *context, StringList arguments, const char *path)
{
    FOR_EACH (argument, arguments) {
        const char *equals = strchr(argument, '=');
        const char *named = equals && !file_exists(argument) ? equals + 1 : argument;
        if (file_is_same(context->arena, path, data_path(context->arena, named)))
            return true;
    }
    return false;
}

static bool reads_file(Context *context, const char *path)
{
    const Options *options = &context->options;
    return names_file(context, options->data, path) ||
           names_file(context, options->validation, path) ||
           names_file(context, options->test, path) ||
           names_file(context, options->bindings, path) ||
           names_file(context, options->sweeps, path) ||
           (options->samples &&
            file_is_same(context->arena, path, data_path(context->arena, options->samples))) ||
           (options->path && file_is_same(context->arena, path, options->path));
}

bool check_output(Context *context, const char *path)
{
    if (reads_file(context, path))
        return misuse(context, "writing '%s' would destroy a file that this command reads", path);
    return succeeded(context, file_check_writable(context->arena, path));
}

static bool has_any_extension(Arena *arena, const char *path, const char *extensions)
{
    StringList listed = split_words(arena, extensions);
    FOR_EACH (extension, listed)
        if (path_has_extension(path, extension))
            return true;
    return false;
}

bool check_output_as(Context *context, const char *path, Format format)
{
    Arena *arena = context->arena;
    if (reads_file(context, path) || has_any_extension(arena, path, format.extensions) ||
        !has_any_extension(arena, path, meaningful_extensions))
        return check_output(context, path);
    misuse(context, "'%s' would hold %s, which is not what '%s' means", path, format.name,
           path_extension(path));
    const char *usual = split_words(arena, format.extensions).items[0];
    report_help(&context->diagnostics, "call it %s", path_with_extension(arena, path, usual));
    return false;
}
