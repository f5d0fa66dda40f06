// The public calls that compile.
#include "driver/call.h"
#include "driver/compile.h"

const char *nnc_version(void)
{
    return NNC_VERSION;
}

// `instead` says what takes the place of these options.
static bool refuse_options(Context *context, const char *names, const char *instead)
{
    StringList refused = split_at(context->arena, names, ' ');
    FOR_EACH (name, refused)
        if (options_given(&context->options, name))
            return misuse(context, "%s does not apply here: %s", name, instead);
    return true;
}

typedef struct {
    const nnc_source *source;
    const char *library_path;
} CompileRequest;

static bool compile_source(Context *context, void *data)
{
    const CompileRequest *request = data;
    if (!call_set_source(context, request->source) ||
        !refuse_options(context, "-o", "the library's path is an argument of nnc_compile"))
        return false;
    if (!request->library_path && !context->options.emit && !context->options.dump)
        return misuse(context, "the library's path is missing");
    return (!request->library_path || options_set(context, "-o", request->library_path)) &&
           compile(context);
}

nnc_status nnc_compile(nnc_context *context, const nnc_source *source, const char *library_path)
{
    return call_run(context, COMMAND_COMPILE, compile_source,
                    &(CompileRequest){source, library_path});
}

typedef struct {
    const nnc_source *source;
    const nnc_options *options;
    nnc_model *loaded;
    Model model; // here, so that it can be closed however the call ends
} LoadRequest;

static bool load_source(Context *context, void *data)
{
    LoadRequest *request = data;
    if (!request->loaded)
        return misuse(context, "there is no place for the model: it is NULL");
    if (!call_set_source(context, request->source) ||
        !refuse_options(context, "-o --depfile --emit", "nnc_load writes no file") ||
        !refuse_options(context, "--target --seed", "nnc_options choose the device and the seed") ||
        !refuse_options(context, "--tune --trials --train --batch --time --size",
                        "tune with nnc_compile, and nnc_load uses the result"))
        return false;
    request->model.context = context;
    const nnc_options defaults = NNC_DEFAULT_OPTIONS;
    const nnc_options *options = request->options ? request->options : &defaults;
    return model_obtain(&request->model, options->device, !context->options.no_train) &&
           model_create_instance(&request->model, options);
}

nnc_status nnc_load(nnc_context *context, const nnc_source *source, const nnc_options *options,
                    nnc_model *model)
{
    LoadRequest request = {.source = source, .options = options, .loaded = model};
    nnc_status status = call_run(context, COMMAND_COMPILE, load_source, &request);
    if (status != NNC_OK)
        model_close(&request.model);
    if (model)
        *model = (nnc_model){request.model.library, request.model.instance, request.model.handle};
    return status;
}

void nnc_unload(nnc_model *model)
{
    if (!model)
        return;
    Model loaded = call_model(NULL, model);
    model_close(&loaded);
    *model = (nnc_model){0};
}
