// Gives a module's weights the values in a safetensors file, by the runtime's own rules.
#include "codegen/library/interface.h"
#include "runtime/core/error.h"
#include "runtime/weights/metadata.h"
#include "runtime/weights/weights.h"

static const nnc_variable *describe(Arena *arena, const Variable *variable)
{
    int64_t *extents = NEW_ARRAY(arena, int64_t, MAX_RANK);
    for (int axis = 0; axis < variable->shape.rank; axis++)
        extents[axis] = variable->shape.extents[axis]->constant;
    nnc_variable described = {
        .name = variable->name,
        .element = runtime_element(variable->element),
        .rank = variable->shape.rank,
        .extents = extents,
        .bytes = variable_count(variable) * element_bytes(variable->element),
    };
    return arena_copy(arena, &described, sizeof described);
}

static nnc_status embed(Module *module, const nnc_safetensors *file)
{
    Arena *arena = module->arena;
    LIST(nnc_wanted) wanted = {0};
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_PARAMETER || variable->role == ROLE_STATISTIC)
            LIST_PUSH(arena, wanted,
                      (nnc_wanted){describe(arena, variable), .optional = is_fitted(variable)});
    const char **ignored = NEW_ARRAY(arena, const char *, module->ignored.count + 1);
    FOR_EACH (pattern, module->ignored)
        ignored[pattern_index] = pattern;
    NNC_TRY(nnc_match_weights(file, module->name, ignored, wanted.items, wanted.count));
    FOR_EACH (match, wanted) {
        if (!match.stored)
            continue;
        void *data = arena_allocate(arena, match.variable->bytes, 1);
        NNC_TRY(nnc_convert_weights(match.stored, 0, match.stored->count, match.variable->element,
                                    data));
        module_find_variable(module, match.variable->name)->data = data;
    }
    return NNC_OK;
}

const char *embed_weights(Module *module, const char *path, StringList *metadata, StringList *files)
{
    Arena *arena = module->arena;
    nnc_safetensors file;
    bool embedded = nnc_safetensors_open(&file, path) == NNC_OK && embed(module, &file) == NNC_OK;
    for (size_t i = 0; embedded && i < file.text_count; i++) {
        if (nnc_metadata_is_reserved(file.texts[i].key))
            continue;
        LIST_PUSH(arena, *metadata, arena_string(arena, file.texts[i].key));
        LIST_PUSH(arena, *metadata, arena_string(arena, file.texts[i].value));
    }
    for (const nnc_shard *shard = file.shards; shard; shard = shard->next)
        LIST_PUSH(arena, *files, arena_string(arena, shard->path));
    nnc_safetensors_close(&file);
    return embedded ? NULL : arena_string(arena, nnc_message());
}
