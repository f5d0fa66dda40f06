// Gives a module's weights the values in a safetensors file, by the runtime's own rules.
#include "codegen/library/interface.h"
#include "runtime/core/error.h"
#include "runtime/core/extras.h"
#include "runtime/weights/metadata.h"
#include "runtime/weights/weights.h"

#include <string.h>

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

// The one tensor that nothing has taken with the variable's shape and last word, or NULL.
static const char *find_twin(const nnc_safetensors *file, const nnc_wanted *wanted, size_t count,
                             const nnc_variable *variable)
{
    const char *twin = NULL;
    for (const nnc_stored_tensor *stored = file->tensors;
         stored < file->tensors + file->tensor_count; stored++) {
        const char *word = strrchr(stored->name, '.');
        bool fits =
            word && strcmp(word, strrchr(variable->name, '.')) == 0 &&
            stored->rank == variable->rank &&
            memcmp(stored->extents, variable->extents, (size_t)stored->rank * sizeof(int64_t)) == 0;
        for (size_t i = 0; fits && i < count; i++)
            fits = wanted[i].stored != stored;
        if (fits && twin)
            return NULL;
        twin = fits ? stored->name : twin;
    }
    return twin;
}

// For the first few layers that the file lacks, but seems to hold under another name.
static void suggest_names(const nnc_safetensors *file, const nnc_wanted *wanted, size_t count)
{
    enum { MOST_LAYERS = 8 };
    const char *latest = "";
    for (size_t i = 0, layers = 0; i < count && layers < MOST_LAYERS; i++) {
        const char *name = wanted[i].variable->name, *word = strrchr(name, '.');
        if (wanted[i].stored || wanted[i].optional || !word ||
            strncmp(name, latest, (size_t)(word - name) + 1) == 0)
            continue;
        latest = name;
        layers++;
        const char *twin = find_twin(file, wanted, count, wanted[i].variable);
        if (twin)
            nnc_add_to_message("\n  %.*s would fit with name = \"%.*s\"", (int)(word - name), name,
                               (int)(strlen(twin) - strlen(word)), twin);
    }
}

static nnc_status embed(Module *module, const nnc_safetensors *file)
{
    Arena *arena = module->arena;
    LIST(nnc_wanted) wanted = {0};
    FOR_EACH (variable, module->variables)
        if (variable->role == ROLE_PARAMETER || variable->role == ROLE_STATISTIC)
            LIST_PUSH(arena, wanted,
                      (nnc_wanted){describe(arena, variable), .optional = is_fitted(variable),
                                   .norms = &nnc_norm_code});
    const char **ignored = NEW_ARRAY(arena, const char *, module->ignored.count + 1);
    FOR_EACH (pattern, module->ignored)
        ignored[pattern_index] = pattern;
    nnc_status status = nnc_match_weights(file, module->name, ignored, wanted.items, wanted.count);
    if (status != NNC_OK) {
        suggest_names(file, wanted.items, wanted.count);
        return status;
    }
    FOR_EACH (match, wanted) {
        if (!match.stored)
            continue;
        void *data = arena_allocate(arena, match.variable->bytes, 1);
        NNC_TRY(nnc_read_matched(&match, 0, match.stored->count, data));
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
