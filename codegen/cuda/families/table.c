// The schedule families. A stage gets the first that matches it and that the architecture has.
#include "codegen/cuda/families/family.h"

#include <stdlib.h>

static const Family *const families[] = {
    &tensor_attention_family, &exact_attention_family,
    &resident_family,         &warpgroup_family,
    &direct_family,           &gemm_family,
    &matrix_vector_family,    &team_family,
};

int generation_of(int arch)
{
    int generation = 0;
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (families[i]->first_arch <= arch && families[i]->first_arch > generation)
            generation = families[i]->first_arch;
    return generation;
}

Schedule schedule_stage(const Scheduler *scheduler, const Stage *stage, Setting setting)
{
    if (scheduler->optimize)
        stage = stage_in_words(size_pool_arena(scheduler->pool), stage);
    Draft draft = stage->anchor == ANCHOR_ATTEND ? (Draft){.stage = stage, .setting = setting}
                                                 : draft_nest(scheduler, stage, setting);
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const Family *family = families[i];
        if (family->first_arch > scheduler->generation || !family->matches(scheduler, &draft))
            continue;
        Schedule schedule = family->complete(scheduler, &draft);
        schedule.family = family;
        schedule.draft = draft;
        return schedule;
    }
    abort(); // the last families of each kind match whatever is left
}

const char *schedule_text(Arena *arena, const Schedule *schedule)
{
    return schedule->family->text(arena, schedule);
}

const char *format_text(OperandFormat format)
{
    static const char *const texts[] = {[FORMAT_FULL] = "",
                                        [FORMAT_TF32] = " in tf32",
                                        [FORMAT_BF16] = " in bf16",
                                        [FORMAT_F16] = " in f16",
                                        [FORMAT_BYTES] = " in int8"};
    return texts[format];
}

const char *product_format_text(Arena *arena, const Schedule *schedule)
{
    OperandFormat format = schedule->shape.format;
    PackedWeights weights = find_widening(arena, schedule->stage);
    if (weights.field)
        return arena_format(arena, "%s with int%d weights", format_text(format), weights.bits);
    return format == FORMAT_FULL && multiplies_bytes(schedule->stage) ? " in int8 by dp4a"
                                                                      : format_text(format);
}
