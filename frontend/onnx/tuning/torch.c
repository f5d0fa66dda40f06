// What PyTorch's exporters reveal about the tensors that they store.
//
// The older one keeps the names of parameters and buffers, and writes literals as Constant nodes.
// The newer one makes everything an initializer and merges the equal ones, but notes the program's
// signature on the graph, and on each node the call that it came from.
#include "frontend/onnx/tuning/tuning.h"

#include <ctype.h>
#include <string.h>

enum { NODE_NOTES = 9, GRAPH_NOTES = 16 }; // the fields `metadata_props`

static bool starts_with(const char *text, const char *start)
{
    return text && strncmp(text, start, strlen(start)) == 0;
}

// ---- Notes ----

static void *allocate_note(void *arena, size_t size)
{
    return arena_allocate(arena, size, 1);
}

static void keep_note(void *arena, void *memory)
{
    (void)arena;
    (void)memory;
}

typedef LIST(const Onnx__StringStringEntryProto *) NoteList;

// Some packaged versions of onnx.proto are older than these fields, and leave them unparsed.
static NoteList list_notes(Arena *arena, const ProtobufCMessage *message, unsigned tag)
{
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(message->descriptor, tag);
    NoteList notes = {0};
    if (known) {
        memcpy(&notes.count, (const char *)message + known->quantifier_offset, sizeof notes.count);
        memcpy((void *)&notes.items, (const char *)message + known->offset, sizeof notes.items);
        return notes;
    }
    for (unsigned i = 0; i < message->n_unknown_fields; i++) {
        const ProtobufCMessageUnknownField *field = &message->unknown_fields[i];
        if (field->tag != tag || field->wire_type != PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
            continue;
        size_t start = 1; // past the length
        while (start < field->len && field->data[start - 1] & 0x80)
            start++;
        LIST_PUSH(arena, notes,
                  onnx__string_string_entry_proto__unpack(
                      &(ProtobufCAllocator){allocate_note, keep_note, arena}, field->len - start,
                      field->data + start));
    }
    return notes;
}

static const char *find_note(Arena *arena, const ProtobufCMessage *message, unsigned tag,
                             const char *key)
{
    NoteList notes = list_notes(arena, message, tag);
    FOR_EACH (note, notes)
        if (note && note->key && note->value && strcmp(note->key, key) == 0)
            return note->value;
    return "";
}

// Its lines are like "p_norm_weight: PARAMETER target='norm.weight'".
static void read_signature(Arena *arena, Exporter *exporter, const char *text)
{
    static const char marker[] = " target='";
    for (size_t length; *text; text += length + (text[length] != '\0')) {
        length = strcspn(text, "\n");
        const char *line = arena_substring(arena, text, length), *target = strstr(line, marker);
        if (!target)
            continue;
        target += strlen(marker);
        target = arena_substring(arena, target, strcspn(target, "'"));
        const char *argument = arena_substring(arena, line, strcspn(line, ":"));
        table_put_string(&exporter->targets, argument, target);
        table_put_string(&exporter->arguments, target, argument);
    }
}

Exporter find_exporter(Importer *importer)
{
    Arena *arena = importer->arena;
    const Onnx__GraphProto *graph = importer->model->graph;
    Exporter exporter = {starts_with(importer->model->producer_name, "pytorch"),
                         .targets.arena = arena, .arguments.arena = arena};
    read_signature(arena, &exporter,
                   find_note(arena, &graph->base, GRAPH_NOTES,
                             "pkg.torch.export.ExportedProgram.graph_signature"));
    exporter.marks_twins = exporter.is_torch && !exporter.targets.count;
    for (size_t i = 0; i < graph->n_node; i++)
        exporter.marks_twins &= !starts_with(graph->node[i]->name, "node_");
    return exporter;
}

// ---- Owners ----

// Those among "args = (%add, [8], %p_norm_weight, %p_norm_bias)" that are tensors of the model.
static StringList list_arguments(Arena *arena, const Exporter *exporter, const char *call)
{
    StringList arguments = {0};
    for (const char *mark = strchr(call, '%'); mark; mark = strchr(mark + 1, '%')) {
        const char *name = arena_substring(arena, mark + 1, strcspn(mark + 1, ",:)]} "));
        if (table_get_string(&exporter->targets, name))
            LIST_PUSH(arena, arguments, name);
    }
    return arguments;
}

// Whether the node is all of a call such as aten.mul, and has but one stored operand.
static bool is_whole_call(Arena *arena, const Step *step, const char *call)
{
    char *name = arena_format(arena, "aten.%s.", step->node->op_type);
    for (char *letter = name; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    int stored = 0;
    for (int i = 0; i < step->operand_count; i++)
        stored += step->operands[i].stored != NULL;
    return stored == 1 && strstr(call, name);
}

const char *find_owner(Importer *importer, const Exporter *exporter, const Stored *stored,
                       const Reading *reading)
{
    Arena *arena = importer->arena;
    const Step *step = reading->step;
    const char *call = find_note(arena, &step->node->base, NODE_NOTES, "pkg.torch.onnx.fx_node");
    if (step_is(step, "InstanceNormalization") && strstr(call, "group_norm"))
        return NULL; // its own scale and shift come afterwards
    StringList arguments = list_arguments(arena, exporter, call);
    const char *own = table_get_string(&exporter->arguments, stored->name);
    FOR_EACH (argument, arguments)
        if (own && strcmp(argument, own) == 0)
            return own;
    size_t position = reading->places & PLACES_OF_BIASES ? 1 : 0;
    bool is_evident = reading->places & PLACES_OF_LAYERS
                          ? position < arguments.count
                          : arguments.count == 1 && is_whole_call(arena, step, call);
    return is_evident ? arguments.items[position] : NULL;
}

// ---- Names ----

bool is_literal(const Stored *stored)
{
    const char *name = stored->original->name, *constant = strstr(name, "Constant");
    return !stored->is_initializer && constant && strstr(constant, "_output_");
}

bool is_made_up(const Exporter *exporter, const Stored *stored)
{
    static const char *const stems[] = {"",     "val",   "const", "scalar_tensor",
                                        "ones", "zeros", "full",  "scalar_tensor_default"};
    const char *name = stored->name;
    if (exporter->targets.count)
        return !table_get_string(&exporter->arguments, name);
    if (!stored->is_initializer && (is_literal(stored) || starts_with(name, "onnx::")))
        return true;
    for (size_t i = 0; i < COUNT_OF(stems) && !(exporter->marks_twins && stored->is_initializer);
         i++) {
        const char *rest = starts_with(name, stems[i]) ? name + strlen(stems[i]) : NULL;
        if (rest && !rest[strspn(rest, "_0123456789")])
            return true;
    }
    return false;
}
