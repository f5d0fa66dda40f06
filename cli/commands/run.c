// nnc run: inference from data files to data files.
#include "cli/commands/commands.h"
#include "support/text.h"
#include "train/inspect/watched.h"
#include "train/predict.h"

static void print_output(Arena *arena, const DataBinding *output)
{
    const Array *array = &output->array;
    Writer writer = {.arena = arena};
    csv_write(&writer, array, ',');
    const char *name = text_made_safe(arena, output->tensor->name, "");
    printf("# %s %s\n%s", csv_without_formulas(arena, name),
           extents_text(arena, array->rank, array->shape), writer_text(&writer));
}

static bool run(Model *model)
{
    DataBindingList outputs;
    if (!predict(model, &outputs))
        return false;
    if (model->context->options.watches.count > 0)
        fputs(summarize_watched(model->context->arena, outputs), stdout);
    else if (model->context->options.outputs.count == 0 && !model->context->options.classes)
        FOR_EACH (output, outputs)
            print_output(model->context->arena, output);
    return true;
}

bool command_run(Context *context)
{
    if (context->options.stream && context->options.batch)
        return misuse(context, "give --stream or --batch, not both");
    return with_model(context, false, run);
}
