// Writes the table that tells the runtime how to stream. It has formulas of its own, since they
// are worked out for every chunk.
#include "codegen/library/formulas.h"
#include "codegen/library/interface.h"
#include "runtime/core/model.h"

#include <inttypes.h>

static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * NNC_HASH_PRIME;
    return hash;
}

// Of all that gives the bytes of a saved state their meaning.
static uint64_t state_signature(const Module *module)
{
    Arena *arena = module->arena;
    uint64_t hash = hash_text(0, arena_format(arena, "%s %" PRId64 " %" PRId64, module->name,
                                              module->streaming.horizon, module->streaming.period));
    FOR_EACH (variable, module->variables) {
        if (variable->role != ROLE_STREAM)
            continue;
        hash = hash_text(hash, variable->name);
        hash = hash_text(hash, element_name(variable->element));
        hash = hash_text(hash, shape_text(arena, &variable->shape));
        hash = hash_text(hash, size_text(variable->stream_offset));
        for (int position = 0; position < variable->shape.rank; position++)
            hash = (hash ^ layout_axis(&variable->layout, position)) * NNC_HASH_PRIME;
    }
    return hash;
}

// What stands for the tensor in a chunk, and its place among the tensors that kernels see.
static const Variable *chunk_of(const Interface *interface, const Variable *tensor, int *place)
{
    FOR_EACH (chunk, interface->chunks) {
        *place = (int)(interface->tensors.count + chunk_index);
        if (chunk->whole == tensor)
            return chunk;
    }
    *place = position_of(interface->tensors, tensor);
    return tensor;
}

static void write_tensors(Writer *writer, const Interface *interface, Formulas *formulas)
{
    Writer places = {.arena = interface->arena};
    writer_line(writer, ".tensors = (const nnc_tensor_formulas[]){");
    FOR_EACH (tensor, interface->tensors) {
        int place;
        const Variable *chunk = chunk_of(interface, tensor, &place);
        writer_line(writer, "    %s,", tensor_formulas_code(formulas, chunk));
        writer_print(&places, "%s%d", tensor_index ? ", " : "", place);
    }
    writer_line(writer, "},\n.places = (const int[]){%s},", writer_text(&places));
}

static void write_plan(Writer *writer, Formulas *formulas, const Program *program,
                       const char *target)
{
    if (program)
        writer_line(writer, ".%s = %s,", target,
                    plan_code(formulas, program, target, FUNCTION_STREAM));
}

void write_streaming_table(Writer *writer, const Interface *interface)
{
    const Library *library = interface->library;
    const Program *program = library->cpu.program ? library->cpu.program : library->cuda.program;
    const Streaming *streaming = &interface->module->streaming;
    Formulas formulas = formulas_create(interface->arena, interface->module);
    Writer fields = {.arena = interface->arena, .depth = 1};
    writer_line(&fields, ".horizon = %" PRId64 ", .period = %" PRId64 ",", streaming->horizon,
                streaming->period);
    writer_line(&fields, ".signature = %#" PRIx64 "U,", state_signature(interface->module));
    writer_line(&fields, ".bytes = %d,", formula_of(&formulas, program->stream_bytes));
    write_tensors(&fields, interface, &formulas);
    write_plan(&fields, &formulas, library->cpu.program, "cpu");
    write_plan(&fields, &formulas, library->cuda.program, "cuda");
    writer_line(&fields, ".formula_count = %d, .compute = compute_chunk,", formulas.count);

    write_formulas(writer, &formulas, "compute_chunk");
    writer_line(writer, "\nstatic const nnc_streaming streaming = {\n%s};", writer_text(&fields));
}
