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
        if (variable->role != ROLE_STREAM || variable->whole)
            continue;
        hash = hash_text(hash, variable->name);
        hash = hash_text(hash, element_name(variable->element));
        hash = hash_text(hash, stored_name(variable->layout.stored));
        hash = hash_text(hash, shape_text(arena, &variable->shape));
        hash = hash_text(hash, size_text(variable->stream_offset));
        for (int position = 0; position < variable->shape.rank; position++)
            hash = (hash ^ layout_axis(&variable->layout, position)) * NNC_HASH_PRIME;
    }
    return hash;
}

// What stands for the tensor in a chunk. The lengths of a mask count that chunk's steps, from 0.
static const Variable *chunk_of(const Interface *interface, const Variable *tensor)
{
    const Module *module = interface->module;
    FOR_EACH (chunk, interface->chunks)
        if (chunk->whole == tensor &&
            function_assigned(module_function(module, FUNCTION_STREAM), chunk))
            return chunk;
    if (tensor != module_lengths(module, module->streaming.time))
        return tensor;
    Variable *lengths = arena_copy(interface->arena, tensor, sizeof *tensor);
    lengths->low = size_constant(module->sizes, 0);
    return lengths;
}

static void write_tensors(Writer *writer, const Interface *interface, Formulas *formulas)
{
    const Variable *lengths = module_lengths(interface->module, interface->module->streaming.time);
    writer_line(writer, ".tensors = (const nnc_tensor_formulas[]){");
    FOR_EACH (tensor, interface->tensors)
        writer_line(writer, "    %s,", tensor_formulas_code(formulas, chunk_of(interface, tensor)));
    writer_line(writer, "},\n.lengths = %d,",
                lengths ? position_of(interface->tensors, lengths) : -1);
}

static void write_memories(Writer *writer, const Module *module, Formulas *formulas)
{
    int count = 0;
    FOR_EACH (variable, module->variables) {
        if (variable->role != ROLE_STREAM || variable->whole || !module->streaming.stride)
            continue;
        const Size *bytes = size_times(shape_count(module->sizes, &variable->shape),
                                       stored_bytes(variable->element, &variable->layout));
        writer_line(writer, "%s    {%d, %d},", count++ ? "" : ".memories = (const nnc_memory[]){\n",
                    formula_of(formulas, variable->stream_offset), formula_of(formulas, bytes));
    }
    writer_line(writer, "%s.memory_count = %d,", count ? "},\n" : "", count);
}

static void write_plans(Writer *writer, Formulas *formulas, const Program *program,
                        const char *target)
{
    static const char *const fields[FUNCTION_KIND_COUNT] = {[FUNCTION_STREAM] = "chunk",
                                                            [FUNCTION_STREAM_START] = "start",
                                                            [FUNCTION_STREAM_STEP] = "step"};
    for (int kind = 0; program && kind < FUNCTION_KIND_COUNT; kind++)
        if (function_streams(kind) && program_plan(program, kind))
            writer_line(writer, ".%s.%s = %s,", target, fields[kind],
                        plan_code(formulas, program, target, program_plan(program, kind)));
}

void write_streaming_table(Writer *writer, const Interface *interface)
{
    const Library *library = interface->library;
    const Program *program = library->cpu.program ? library->cpu.program : library->cuda.program;
    const Streaming *streaming = &interface->module->streaming;
    Formulas formulas = formulas_create(interface->arena, interface->module);
    Writer fields = {.arena = interface->arena, .depth = 1};
    writer_line(&fields, ".horizon = %" PRId64 ", .period = %" PRId64 ", .stride = %" PRId64 ",",
                streaming->horizon, streaming->period, streaming->stride);
    writer_line(&fields, ".signature = %#" PRIx64 "U,", state_signature(interface->module));
    writer_line(&fields, ".bytes = %d,", formula_of(&formulas, program->stream_bytes));
    write_tensors(&fields, interface, &formulas);
    write_memories(&fields, interface->module, &formulas);
    write_plans(&fields, &formulas, library->cpu.program, "cpu");
    write_plans(&fields, &formulas, library->cuda.program, "cuda");
    writer_line(&fields, ".formula_count = %d, .compute = compute_chunk,", formulas.count);

    write_formulas(writer, &formulas, "compute_chunk");
    writer_line(writer, "\nstatic const nnc_streaming streaming = {\n%s};", writer_text(&fields));
}
