// Decides whether a run's weights replace the -o file, go beside it, or are not worth saving.
//
// A new file is simply written. One that was there is replaced only by a run that has not failed,
// and so not before the end, unless the run is that file's own, resumed.
#include "train/loop/destination.h"

#include <math.h>
#include <unistd.h>

// By how many times itself the starting loss must rise. Steps jitter around a minimum, and initial
// values are no achievement to defend, so only an explosion counts against them.
static const double ruinous_rise = 1, ruinous_rise_from_initial = 100;

// "w.spare.safetensors". An earlier run's spare is work too, and may be what this one resumes.
static const char *spare_path(Arena *arena, const char *path)
{
    const char *stem = path_with_extension(arena, path, ""), *extension = path_extension(path);
    const char *spare = arena_format(arena, "%s.spare%s", stem, extension);
    for (int number = 2; file_exists(spare); number++)
        spare = arena_format(arena, "%s.spare%d%s", stem, number, extension);
    return spare;
}

WeightsDestination destination_create(const Model *model)
{
    Context *context = model->context;
    const Options *options = &context->options;
    if (!options->output)
        return (WeightsDestination){.model = model};
    const char *start = options->resume ? options->resume : options->weights;
    bool occupied =
        ranks_any(&context->ranks, context->ranks.rank == 0 && file_exists(options->output));
    return (WeightsDestination){.model = model,
                                .occupied = occupied,
                                .holds_start = occupied && start &&
                                               file_is_same(context->arena, start, options->output),
                                .starts_trained = model->library->is_trained(model->instance),
                                .spare = spare_path(context->arena, options->output)};
}

Merit judge_loss(const WeightsDestination *destination, double start, double now)
{
    if (!isfinite(now))
        return MERIT_RUINED;
    if (!isfinite(start) || now < start)
        return MERIT_BETTER;
    double rise = destination->starts_trained ? ruinous_rise : ruinous_rise_from_initial;
    return now - start > rise * fabs(start) ? MERIT_RUINED : MERIT_NO_BETTER;
}

static bool save_to(WeightsDestination *destination, const Standing *standing, const char *path)
{
    if (!destination->spare)
        return true; // there is no -o
    if (path && !checkpoint_save(destination->model, standing, path))
        return false;
    bool is_spare = path == destination->spare;
    if (destination->spare_is_used && !is_spare && destination->model->context->ranks.rank == 0)
        unlink(destination->spare);
    destination->spare_is_used = is_spare;
    return true;
}

bool destination_save_progress(WeightsDestination *destination, const Standing *standing,
                               Merit merit)
{
    const Options *options = &destination->model->context->options;
    bool goes_on = options->resume && destination->holds_start && merit == MERIT_BETTER;
    return save_to(destination, standing,
                   !destination->occupied || goes_on ? options->output : destination->spare);
}

static const char *final_path(const WeightsDestination *destination, Merit merit, nnc_stop stop)
{
    const char *output = destination->model->context->options.output;
    if (!destination->occupied)
        return output;
    if (stop == NNC_STOP_DIVERGED)
        return merit == MERIT_BETTER ? destination->spare : NULL;
    if (merit != MERIT_UNCHANGED)
        return merit == MERIT_RUINED ? destination->spare : output;
    bool is_result = stop != NNC_STOP_NONE && destination->starts_trained;
    return is_result && !destination->holds_start ? output : NULL;
}

bool destination_save(WeightsDestination *destination, const Standing *standing, Merit merit,
                      nnc_stop stop)
{
    destination->saved = final_path(destination, merit, stop);
    return save_to(destination, standing, destination->saved);
}

bool destination_explain(const WeightsDestination *destination, const char *weights, nnc_stop stop)
{
    Context *context = destination->model->context;
    Diagnostics *diagnostics = &context->diagnostics;
    const char *output = context->options.output, *saved = destination->saved;
    if (stop == NNC_STOP_NONE) {
        if (saved)
            notify(context, "interrupted; %s are saved; go on with --resume %s", weights, saved);
        else if (output)
            notify(context, "interrupted before any epoch did better, so %s is kept", output);
        return true;
    }
    if (stop != NNC_STOP_DIVERGED) {
        if (saved == output || (!saved && destination->holds_start))
            return true;
        fail(context, "training %s, so it does not replace %s",
             saved ? "made the loss much worse" : "learnt nothing", output);
    } else if (saved != output) {
        report_note(diagnostics, (Span){0}, "%s is not replaced", output);
    }
    if (saved)
        report_note(diagnostics, (Span){0}, "%s are saved in %s", weights, saved);
    return false;
}
