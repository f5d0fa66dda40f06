// Saves weights and checkpoints as safetensors.
#include "runtime/weights/files.h"
#include "runtime/weights/output.h"

#include <errno.h>
#include <inttypes.h>

typedef struct {
    nnc_instance *instance;
    bool checkpoint;
    nnc_status status; // of reading the variables
} Saving;

// The format allows no gaps, so wider elements go first to keep every tensor aligned.
static const size_t element_widths[] = {8, 4, 1};

typedef nnc_status VariableWriter(FILE *stream, nnc_instance *instance, int variable,
                                  size_t offset);

static nnc_status write_variables(FILE *stream, const Saving *saving,
                                  VariableWriter *write_variable)
{
    const nnc_descriptor *descriptor = saving->instance->descriptor;
    size_t offset = 0;
    for (size_t pass = 0; pass < sizeof element_widths / sizeof *element_widths; pass++) {
        for (int i = 0; i < descriptor->variable_count; i++) {
            const nnc_variable *variable = &descriptor->variables[i];
            if (!nnc_is_saved(variable, saving->checkpoint) ||
                nnc_element_bytes(variable->element) != element_widths[pass])
                continue;
            NNC_TRY(write_variable(stream, saving->instance, i, offset));
            offset += variable->bytes;
        }
    }
    return NNC_OK;
}

static void write_string(FILE *stream, const char *text)
{
    fputc('"', stream);
    for (; *text; text++) {
        if ((unsigned char)*text < ' ' || *text == '"' || *text == '\\')
            fprintf(stream, "\\u%04x", *text);
        else
            fputc(*text, stream);
    }
    fputc('"', stream);
}

static nnc_status write_description(FILE *stream, nnc_instance *instance, int index, size_t offset)
{
    const nnc_variable *variable = &instance->descriptor->variables[index];
    fputc(',', stream);
    write_string(stream, variable->name);
    fprintf(stream, ":{\"dtype\":\"%s\",\"shape\":[", nnc_stored_type_name(variable->element));
    for (int axis = 0; axis < variable->rank; axis++)
        fprintf(stream, "%s%" PRId64, axis ? "," : "", variable->extents[axis]);
    fprintf(stream, "],\"data_offsets\":[%zu,%zu]}", offset, offset + variable->bytes);
    return NNC_OK;
}

static nnc_status write_piece(void *stream, nnc_piece piece)
{
    fwrite(piece.data, 1, piece.bytes, stream);
    return NNC_OK;
}

static nnc_status write_data(FILE *stream, nnc_instance *instance, int variable, size_t offset)
{
    (void)offset;
    return nnc_pour(instance, variable, (nnc_source){nnc_read_current, instance},
                    (nnc_sink){write_piece, stream});
}

static void write_pair(FILE *stream, const char *key, const char *value)
{
    fputc(',', stream);
    write_string(stream, key);
    fputc(':', stream);
    write_string(stream, value);
}

static void write_header(FILE *stream, const Saving *saving)
{
    const nnc_instance *instance = saving->instance;
    fputs("{\"__metadata__\":{\"" NNC_KEY_FORMAT "\":\"pt\"", stream);
    write_pair(stream, NNC_KEY_VERSION, NNC_FORMAT_VERSION);
    write_pair(stream, NNC_KEY_KIND, saving->checkpoint ? "checkpoint" : "weights");
    write_pair(stream, NNC_KEY_MODEL, instance->descriptor->name);
    if (saving->checkpoint)
        write_pair(stream, NNC_KEY_OPTIMIZER, instance->descriptor->optimizer);
    for (size_t i = 0; i < instance->metadata.count; i++)
        write_pair(stream, instance->metadata.pairs[i].key, instance->metadata.pairs[i].value);
    fputc('}', stream);
    write_variables(stream, saving, write_description);
    fputc('}', stream);
}

static int write_contents(FILE *stream, void *context)
{
    Saving *saving = context;
    uint64_t length = 0;
    fwrite(&length, sizeof length, 1, stream);
    write_header(stream, saving);
    long end = ftell(stream);
    if (end < 0)
        return -1;
    for (; end % 8 != 0; end++)
        fputc(' ', stream);
    if ((saving->status = write_variables(stream, saving, write_data)) != NNC_OK) {
        errno = ECANCELED;
        return -1;
    }
    length = end - sizeof length;
    if (fseek(stream, 0, SEEK_SET) != 0)
        return -1;
    fwrite(&length, sizeof length, 1, stream);
    return 0;
}

static nnc_status write_file(Saving *saving, const char *path)
{
    NNC_TRY(nnc_forbid_capture(saving->instance, "bring the weights to the host"));
    // Queued work may have failed unseen, and the caller would take these weights for its result.
    if (saving->instance->gpu)
        NNC_TRY(nnc_collect_results(saving->instance, NULL));
    nnc_status status = nnc_replace_file(path, write_contents, saving);
    return saving->status != NNC_OK ? saving->status : status;
}

nnc_status nnc_save_file(nnc_instance *instance, const char *path, bool checkpoint)
{
    NNC_REQUIRE(instance, "the model");
    NNC_REQUIRE(path, "the path");
    NNC_TRY(nnc_enter(instance));
    return nnc_leave(instance, write_file(&(Saving){instance, checkpoint, NNC_OK}, path));
}

nnc_status nnc_save_weights(nnc_instance *instance, const char *path)
{
    return nnc_save_file(instance, path, false);
}
