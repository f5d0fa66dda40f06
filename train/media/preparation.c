#include "train/media/preparation.h"

#include "train/data/metadata.h"

#include <string.h>

static const char *const medium_names[] = {
    [MEDIUM_PICTURES] = "pictures", [MEDIUM_MASKS] = "masks", [MEDIUM_SOUNDS] = "sounds"};

// 0 if it is absent or absurd.
static int64_t count_in(const json_t *record, const char *key)
{
    json_int_t count = json_integer_value(json_object_get(record, key));
    return count > 0 && count <= MOST_PIXELS ? count : 0;
}

static bool is_whole(const Preparation *preparation)
{
    int64_t pixels = preparation->size.height * preparation->size.width;
    if (preparation->medium == MEDIUM_SOUNDS)
        return preparation->rate > 0;
    return preparation->medium != MEDIUM_NONE && pixels > 0 && pixels <= MOST_PIXELS &&
           (preparation->medium == MEDIUM_MASKS || preparation->white > 0);
}

static Preparation from_json(Arena *arena, const char *tensor, const json_t *record)
{
    Preparation preparation = {.tensor = arena_string(arena, tensor),
                               .is_target = json_is_true(json_object_get(record, "target")),
                               .channels = count_in(record, "channels"),
                               .size = {count_in(record, "height"), count_in(record, "width")},
                               .white = json_number_value(json_object_get(record, "white")),
                               .rate = count_in(record, "rate")};
    const char *name = json_string_value(json_object_get(record, "medium"));
    for (Medium medium = MEDIUM_PICTURES; name && medium <= MEDIUM_SOUNDS; medium++)
        if (strcmp(name, medium_names[medium]) == 0)
            preparation.medium = medium;
    const json_t *levels = json_object_get(record, "levels");
    for (size_t i = 0; i < json_array_size(levels); i++)
        LIST_PUSH(arena, preparation.levels, (Level)json_integer_value(json_array_get(levels, i)));
    return preparation;
}

PreparationList recall_preparations(const Model *model)
{
    Arena *arena = model->context->arena;
    PreparationList list = {0};
    json_t *records = metadata_by_tensor(model, PREPARATION_KEY), *record;
    const char *tensor;
    json_object_foreach(records, tensor, record)
    {
        Preparation preparation = from_json(arena, tensor, record);
        if (is_whole(&preparation))
            LIST_PUSH(arena, list, preparation);
    }
    json_let_go(records);
    return list;
}

Preparation recall_preparation(const Model *model, const char *tensor)
{
    PreparationList list = recall_preparations(model);
    FOR_EACH (preparation, list)
        if (strcmp(preparation.tensor, tensor) == 0)
            return preparation;
    return (Preparation){.medium = MEDIUM_NONE};
}

static void set_count(json_t *record, const char *key, int64_t count)
{
    if (count > 0)
        json_object_set_new(record, key, json_integer(count));
}

bool remember_preparation(const Model *model, const Preparation *preparation)
{
    json_t *record = json_pack("{ss}", "medium", medium_names[preparation->medium]);
    if (preparation->is_target)
        json_object_set_new(record, "target", json_true());
    set_count(record, "channels", preparation->channels);
    set_count(record, "height", preparation->size.height);
    set_count(record, "width", preparation->size.width);
    set_count(record, "rate", preparation->rate);
    if (preparation->medium == MEDIUM_PICTURES)
        json_object_set_new(record, "white", json_real(preparation->white));
    if (preparation->levels.count > 0)
        json_object_set_new(record, "levels", json_array());
    FOR_EACH (level, preparation->levels)
        json_array_append_new(json_object_get(record, "levels"), json_integer(level));
    return metadata_set_for_tensor(model, PREPARATION_KEY, preparation->tensor, record);
}

const char *size_text_of(Arena *arena, PictureSize size)
{
    return arena_format(arena, "%lld × %lld", (long long)size.width, (long long)size.height);
}

static const char *levels_text(Arena *arena, LevelList levels)
{
    if (levels.count == 0)
        return "with their values unchanged";
    StringList texts = {0};
    FOR_EACH (level, levels)
        LIST_PUSH(arena, texts,
                  arena_format(arena, "%s as %zu", level_text(arena, level), level_index));
    return arena_format(arena, "with %s", join_words(arena, texts, ", "));
}

const char *preparation_text(Arena *arena, const Preparation *preparation)
{
    static const char *const colours[] = {NULL, "grey", "grey and alpha", "RGB", "RGBA"};
    const char *size = size_text_of(arena, preparation->size);
    if (preparation->medium == MEDIUM_PICTURES)
        return arena_format(arena, "pictures, as %s %s from 0 to %g", size,
                            colours[preparation->channels], preparation->white);
    if (preparation->medium == MEDIUM_MASKS)
        return arena_format(arena, "masks, as %s %s", size,
                            levels_text(arena, preparation->levels));
    return arena_format(arena, "sounds, at %lld Hz", (long long)preparation->rate);
}
