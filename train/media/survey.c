// Decodes every file before the work starts, so that no run ends half-way on a damaged one.
#include "train/media/collection.h"

#include <string.h>

typedef struct {
    Collection *collection;
    int most_levels;
    atomic_bool counts_levels;
    pthread_mutex_t census_lock;
} MediaSurvey;

// It keeps the lowest levels and their first files, so the order of the calls does not matter.
static void count_level(LevelCensus *census, Level level, size_t file)
{
    if (census->count == 0 || level > census->highest.level ||
        (level == census->highest.level && file < census->highest.file)) {
        census->highest.level = level;
        census->highest.file = file;
    }
    int place = 0;
    for (int end = census->count; place < end;) {
        int middle = (place + end) / 2;
        if (census->found[middle].level < level)
            place = middle + 1;
        else
            end = middle;
    }
    if (place == MOST_LEVELS)
        return;
    if (place == census->count || census->found[place].level != level) {
        census->count += census->count < MOST_LEVELS;
        memmove(census->found + place + 1, census->found + place,
                (size_t)(census->count - place - 1) * sizeof *census->found);
    } else if (census->found[place].file < file) {
        return;
    }
    census->found[place].level = level;
    census->found[place].file = file;
}

static void count_levels(MediaSurvey *survey, Arena *arena, const Picture *picture, size_t row)
{
    PictureSize size = upright_size(picture);
    const Level *levels = picture_levels(arena, picture, size);
    LevelCensus own = {0}, *all = &survey->collection->census;
    for (int64_t i = 0; i < size.height * size.width && own.count <= survey->most_levels; i++)
        if (i == 0 || levels[i] != levels[i - 1])
            count_level(&own, levels[i], row);
    pthread_mutex_lock(&survey->census_lock);
    for (int i = 0; i < own.count; i++)
        count_level(all, own.found[i].level, row);
    count_level(all, own.highest.level, row);
    survey->counts_levels = all->count <= survey->most_levels;
    pthread_mutex_unlock(&survey->census_lock);
}

static const char *survey_file(MediaSurvey *survey, Arena *arena, size_t row)
{
    const Collection *collection = survey->collection;
    MediaFile *file = &collection->files.items[row];
    if (collection->has_sounds) {
        Sound sound = {0};
        const char *error = read_sound(arena, collection->codecs, file->path, &sound);
        *file = (MediaFile){file->path, {0, 0}, sound.length, sound.channels, sound.rate, error};
        rescue_free(sound.values);
        return error;
    }
    Picture picture = {0};
    const char *error = read_picture(arena, collection->codecs, file->path, &picture);
    file->size = upright_size(&picture);
    file->damaged = error;
    if (!error && survey->counts_levels) {
        reveal_drawing(&picture);
        count_levels(survey, arena, &picture, row);
    }
    rescue_free(picture.values);
    return error;
}

static void survey_task(size_t row, void *survey)
{
    Arena *scratch = arena_create();
    survey_file(survey, scratch, row);
    arena_destroy(scratch);
}

// Only this thread may report, so it reads the damaged files again for their messages.
static bool report_damage(MediaSurvey *survey)
{
    Context *context = survey->collection->context;
    size_t count = 0;
    FOR_EACH (file, survey->collection->files) {
        if (!file.damaged)
            continue;
        Arena *scratch = arena_create();
        count += count >= MAX_SHOWN_MESSAGES / 2 ||
                 !succeeded(context, survey_file(survey, scratch, file_index));
        arena_destroy(scratch);
    }
    if (count > MAX_SHOWN_MESSAGES / 2)
        report_note(&context->diagnostics, (Span){0}, "%zu more files of %s cannot be read either",
                    count - MAX_SHOWN_MESSAGES / 2, survey->collection->argument);
    return count == 0;
}

bool collection_survey(Collection *collection, int most_levels)
{
    Context *context = collection->context;
    MediaSurvey survey = {collection, most_levels, most_levels > 0, PTHREAD_MUTEX_INITIALIZER};
    TaskQueue queue;
    deliver_messages(context);
    start_tasks(&queue, collection->files.count, survey_task, &survey, decoding_threads(context));
    finish_tasks(&queue, progress_watcher(context),
                 collection->has_sounds ? "checking the sounds" : "checking the pictures");
    end_steps(context);
    return report_damage(&survey);
}
