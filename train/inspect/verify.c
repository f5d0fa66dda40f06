// The build runs on all the data, as it would in use, and the interpreter on a few of the samples.
// If they differ, a second build gives every layer's value, to show where that begins.
#include "train/inspect/verify.h"

#include "driver/driver.h"
#include "driver/finding.h"
#include "driver/inspect/compare.h"
#include "ir/tensor/watch.h"
#include "support/columns.h"
#include "support/scratch.h"
#include "train/inference.h"

#include <math.h>
#include <string.h>

typedef struct {
    Inspector inspector;
    Context *context;
    Model build, probe;
    Table values; // the build's weights
    double tolerance;
    int64_t samples, samples_done, samples_tried;
    bool has_met_nan; // the first sample with such an output is tried too
    TrialList trials;
} Verifier;

static void show(const Context *context, const char *text)
{
    context->listener->output(context->listener, text);
}

// A few hundred roundings of f32 or f64, and a few dozen of the narrow types.
static double default_tolerance(const Options *options)
{
    const char *precision = options->precision;
    if (options->quantize)
        return strcmp(options->quantize, "int4") == 0 ? 0.5 : 0.1;
    return strcmp(precision, "f64") == 0    ? 1e-9
           : strcmp(precision, "f32") == 0  ? 1e-4
           : strcmp(precision, "bf16") == 0 ? 1e-1
                                            : 2e-2;
}

static const char *device_name(const Model *model)
{
    return model->library->device(model->instance) == NNC_DEVICE_CUDA ? "cuda" : "cpu";
}

// ---- The two builds ----

static bool has_same_shape(const nnc_variable *held, const Variable *variable)
{
    for (int d = 0; held->rank == variable->shape.rank && d < held->rank; d++)
        if (!size_is(variable->shape.extents[d], held->extents[d]))
            return false;
    return held->rank == variable->shape.rank &&
           (int)nnc_element_bytes(held->element) == element_bytes(variable->element);
}

// The name of a weight or a tensor of inference that the two do not agree on, or NULL.
static const char *find_mismatch(const Model *model)
{
    const nnc_descriptor *library = model->library;
    const nnc_entry *entry = &library->entries[NNC_ENTRY_RUN];
    Table tensors = {.arena = model->context->arena};
    for (int i = 0; i < entry->tensor_count; i++) {
        const nnc_tensor *tensor = &library->tensors[entry->tensors[i]];
        const Variable *variable = module_find_variable(model->reference, tensor->name);
        if (!variable || variable->shape.rank != tensor->rank ||
            (int)nnc_element_bytes(tensor->element) !=
                stored_bytes(variable->element, &variable->layout))
            return tensor->name;
        for (int d = 0; d < tensor->rank; d++)
            if (strcmp(tensor->axes[d].text, size_text(variable->shape.extents[d])) != 0)
                return tensor->name;
        table_put_pointer(&tensors, variable, tensor);
    }
    const Function *run = module_function(model->reference, FUNCTION_RUN);
    FOR_EACH (variable, model->reference->variables) {
        const nnc_variable *held = model_variable(model, variable->name);
        bool is_weight = variable->role == ROLE_PARAMETER || variable->role == ROLE_STATISTIC;
        if (held ? !has_same_shape(held, variable)
                 : function_uses(run, variable) &&
                       (is_weight || (role_is_callers(variable->role) &&
                                      !table_get_pointer(&tensors, variable))))
            return variable->name;
    }
    return NULL;
}

// The options that affect compiling describe the source, and do not apply to the library.
static bool open_given_library(Model *model)
{
    Context *context = model->context;
    Options options = context->options;
    Driver driver;
    if (is_model_source(options.library))
        return misuse(context, "--library takes a compiled library, not '%s'", options.library);
    if (!driver_start(&driver, context, false, NULL))
        return false;
    end_steps(context);
    context->options.path = options.library;
    context->options.given = (Table){.arena = context->arena};
    bool opened = model_open(model, false);
    context->options = options;
    model->reference = driver.reference;
    const char *mismatch = opened ? find_mismatch(model) : NULL;
    if (!mismatch)
        return opened;
    fail(context, "'%s' was not compiled from this model: they disagree on '%s'", options.library,
         mismatch);
    report_help(&context->diagnostics, "give the -D and --precision that it was compiled with");
    return false;
}

// With the build's own weights, on its device.
static bool open_probe(Verifier *verifier)
{
    Context *context = verifier->context;
    const Model *build = &verifier->build;
    Options options = context->options;
    Scratch scratch;
    if (!succeeded(context, scratch_open(context->arena, &scratch)))
        return false;
    context->options.watches_layers = true;
    if (strcmp(options.device, "auto") == 0)
        context->options.device = device_name(build);
    if (options.library)
        context->options.weights = arena_format(context->arena, "%s/weights", scratch.path);
    context->diagnostics.muted = true;
    bool opened =
        (!options.library ||
         model_ok(build, build->library->save(build->instance, context->options.weights))) &&
        model_open(&verifier->probe, false);
    context->diagnostics.muted = false;
    context->options = options;
    scratch_close(&scratch);
    return opened;
}

// ---- Outputs ----

// The first and the last are among them, since tiles end there.
static bool is_chosen(const Verifier *verifier, int64_t sample)
{
    int64_t gaps = verifier->context->options.checked_samples - 1, last = verifier->samples - 1;
    return sample == 0 || sample * gaps / last != (sample - 1) * gaps / last;
}

static void try_part(Verifier *verifier, const ModelCall *call, int64_t first, int64_t count)
{
    Arena *arena = verifier->context->arena;
    ModelCall part = call_part(arena, call, first, count);
    LIST_PUSH(arena, verifier->trials,
              try_in_interpreter(&part, verifier->samples_done + first, &verifier->values));
    verifier->samples_tried += count;
}

static bool try_call(Inspector *inspector, const ModelCall *call)
{
    Verifier *verifier = (Verifier *)inspector;
    int64_t count = call_samples(call);
    begin_step(verifier->context, "interpreting");
    if (call_can_split(call)) {
        BadOutput bad = verifier->has_met_nan ? (BadOutput){0} : find_bad_output(call);
        verifier->has_met_nan |= bad.tensor != NULL;
        for (int64_t sample = 0; sample < count; sample++)
            if (is_chosen(verifier, verifier->samples_done + sample) ||
                (bad.tensor && sample == bad.sample))
                try_part(verifier, call, sample, 1);
    } else if (count > 0 && verifier->samples_tried < verifier->context->options.checked_samples) {
        try_part(verifier, call, 0, count);
    }
    end_steps(verifier->context);
    verifier->samples_done += count;
    return true;
}

static bool run_on_data(Verifier *verifier)
{
    Model *model = &verifier->build;
    DataBindingList outputs;
    Dataset dataset;
    model->inspector = &verifier->inspector;
    if (!read_instance(model, &verifier->values) ||
        !bind_arguments(model, NNC_ENTRY_RUN, true, "--output", (StringList){0}, &outputs))
        return false;
    bool done =
        dataset_open(&dataset, model,
                     (DataRequest){NNC_ENTRY_RUN, "--input", model->context->options.data, false});
    verifier->samples = dataset.samples;
    done = done && infer(&dataset, outputs);
    dataset_close(&dataset);
    return done && (verifier->trials.count || fail(model->context, "the data has no samples"));
}

static void add_row(Columns *table, const char *name, const Discrepancy *found, double tolerance)
{
    columns_add(table, "%s", name);
    columns_add(table, "%.1e", found->error);
    columns_add(table, "%s",
                found->error > tolerance ? "differs"
                : found->is_finite       ? "agrees"
                                         : "agrees, but is not finite");
}

static const char *discrepancy_text(Arena *arena, const Discrepancy *found)
{
    return arena_format(arena, "it has %.7g%s%s, where the interpreter has %.7g", found->found,
                        found->rank ? " at " : "",
                        found->rank ? extents_text(arena, found->rank, found->at) : "",
                        found->expected);
}

// Gives the one with the largest error.
static Discrepancy show_outputs(const Verifier *verifier)
{
    Context *context = verifier->context;
    const Model *model = &verifier->build;
    DiscrepancyList outputs = find_discrepancies(context->arena, verifier->trials);
    Columns table = columns_create(context->arena, "output >error result");
    Discrepancy worst = {0};
    FOR_EACH (output, outputs) {
        add_row(&table, output.name, &output, verifier->tolerance);
        worst = output.error > worst.error ? output : worst;
    }
    show(context,
         arena_format(context->arena,
                      "%s on %s against float64: %lld of %lld samples, tolerance %g\n\n%s",
                      model->library->name, device_name(model), (long long)verifier->samples_tried,
                      (long long)verifier->samples, verifier->tolerance, columns_text(&table)));
    return worst;
}

// ---- Layers ----

// The probe's call on the inputs of the build's.
static bool call_probe(const Model *probe, const ModelCall *original, ModelCall *made)
{
    Arena *arena = probe->context->arena;
    const nnc_descriptor *library = probe->library, *other = original->model->library;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, library->size_count);
    void **tensors = NEW_ARRAY(arena, void *, library->tensor_count);
    for (int i = 0; i < library->size_count; i++)
        for (int j = 0; j < other->size_count; j++)
            if (strcmp(library->size_names[i], other->size_names[j]) == 0)
                sizes[i] = original->sizes[j];
    ModelCall call = {probe, NNC_ENTRY_RUN, sizes, tensors};
    TensorNumbers inputs = call_tensors(arena, &call, NNC_ROLE_INPUT);
    FOR_EACH (tensor, inputs)
        for (int j = 0; j < other->tensor_count; j++)
            if (strcmp(library->tensors[tensor].name, other->tensors[j].name) == 0)
                tensors[tensor] = original->tensors[j];
    *made = call;
    if (library->found)
        return model_run_finding(probe, sizes, tensors);
    TensorNumbers outputs = call_tensors(arena, &call, NNC_ROLE_OUTPUT);
    FOR_EACH (tensor, outputs) {
        Array array = call_array(&call, tensor);
        tensors[tensor] = allocate_tensor(arena, array_bytes(&array));
    }
    return model_ok(probe, library->call(probe->instance, call.entry, sizes, tensors, NULL));
}

// Gives the first that differs, which has no name if none does.
static bool show_layers(Verifier *verifier, const Trial *original, Discrepancy *first)
{
    Context *context = verifier->context;
    const Model *probe = &verifier->probe;
    Table values;
    if (!open_probe(verifier) || !read_instance(probe, &values))
        return false;
    ModelCall call;
    if (!call_probe(probe, &original->call, &call))
        return false;
    Trial trial = try_in_interpreter(&call, original->first_sample, &values);
    DiscrepancyList layers = find_discrepancies(context->arena, (TrialList){&trial, 1, 1});
    Columns table = columns_create(context->arena, "layer >error result");
    FOR_EACH (layer, layers) {
        if (!watched_value_name(layer.name) || (first->name && !context->options.layers))
            continue;
        add_row(&table, watched_value_name(layer.name), &layer, verifier->tolerance);
        if (!first->name && layer.error > verifier->tolerance)
            *first = layer;
    }
    show(context, arena_format(context->arena, "\n%s", columns_text(&table)));
    return true;
}

static void report_difference(const Verifier *verifier, const Discrepancy *output,
                              const Discrepancy *layer)
{
    Context *context = verifier->context;
    Diagnostics *diagnostics = &context->diagnostics;
    fail(context, "the output '%s' differs: %s", output->name,
         discrepancy_text(context->arena, output));
    if (layer->name) {
        report_note(diagnostics, module_find_variable(verifier->probe.reference, layer->name)->span,
                    "the first layer that differs is %s: %s", watched_value_name(layer->name),
                    discrepancy_text(context->arena, layer));
        return;
    }
    report_note(diagnostics, (Span){0}, "in a new build that stores every layer, they all agree");
    report_help(diagnostics, context->options.library
                                 ? "the library may be from another version of the model, or have "
                                   "another --precision"
                                 : "-O0 and --skip-pass show whether an optimization is the cause");
}

static bool compare(Verifier *verifier)
{
    if (!run_on_data(verifier))
        return false;
    FOR_EACH (trial, verifier->trials)
        if (trial.wrong_length)
            return fail(verifier->context, "a length that the call finds differs: %s",
                        trial.wrong_length);
    Discrepancy worst = show_outputs(verifier), first = {0};
    bool agrees = worst.error <= verifier->tolerance;
    if ((verifier->context->options.layers || !agrees) &&
        !show_layers(verifier, &verifier->trials.items[worst.trial], &first))
        return false;
    if (!agrees)
        report_difference(verifier, &worst, &first);
    return agrees;
}

bool verify(Context *context)
{
    const Options *options = &context->options;
    if (!is_model_source(options->path)) {
        misuse(context, "the interpreter needs the source of '%s'", options->path);
        report_help(&context->diagnostics, "write nnc verify MODEL.nn --library %s", options->path);
        return false;
    }
    Verifier verifier = {{try_call},
                         context,
                         .build.context = context,
                         .probe.context = context,
                         .tolerance = options->tolerance > 0 ? options->tolerance
                                                             : default_tolerance(options)};
    bool opened =
        options->library ? open_given_library(&verifier.build) : model_open(&verifier.build, false);
    bool agrees = opened && compare(&verifier);
    model_close(&verifier.probe);
    model_close(&verifier.build);
    return agrees;
}
