// The learning rate over a run.
#include "train/methods/schedule.h"

#include <math.h>
#include <string.h>

double schedule_factor(const Options *options, int64_t step, int64_t steps_per_epoch)
{
    double factor = 1;
    if (strcmp(options->schedule, "step") == 0) {
        int64_t falls = step / steps_per_epoch / options->decay_every;
        factor = pow(options->decay, (double)falls);
    } else if (strcmp(options->schedule, "cosine") == 0 && step >= options->warmup) {
        int64_t length = options->epochs * steps_per_epoch - options->warmup;
        factor = (1 + cos(M_PI * (double)(step - options->warmup) / (double)length)) / 2;
    }
    return step < options->warmup ? factor * (double)(step + 1) / (double)options->warmup : factor;
}

bool schedule_is_steady(const Options *options, int64_t step)
{
    return step >= options->warmup && strcmp(options->schedule, "step") != 0 &&
           strcmp(options->schedule, "cosine") != 0;
}
