// Prints the C code that launches the kernels.
#include "codegen/cuda/families/slices.h"
#include "codegen/cuda/overlap.h"
#include "codegen/cuda/routes.h"

// The words of an nnc_tensor_map. Integers go as bytes.
static void write_map(Writer *writer, TensorMap map)
{
    const Buffer *buffer = map.matrix.buffer;
    int bytes = buffer_element_bytes(buffer), parts = buffer->element == ELEMENT_I32 ? bytes : 1;
    writer_line(writer, "    (intptr_t)%s + %s, %s, %s, %s, %d, %d,",
                whole_buffer(buffer)->identifier,
                size_operand_code(size_times(map.matrix.offset, bytes)),
                size_code(size_times(map.length, parts)), size_code(map.lines),
                size_code(size_times(map.matrix.leading, parts)), map.box_lines, bytes / parts);
}

static void write_call(Writer *writer, const DeviceCall *call)
{
    const Launch *launch = &call->launch;
    const char *blocks = size_code(launch->blocks);
    if (has_persistent_grid(launch))
        blocks = arena_format(writer->arena, "nnc_minimum(%s, call->processors)", blocks);
    const char *attribute = launch->cooperative                     ? "NNC_LAUNCH_COOPERATIVE"
                            : starts_early(&call->function->launch) ? "NNC_LAUNCH_EARLY"
                                                                    : "0";
    writer_line(
        writer,
        "call->launch(call, &(nnc_launch){%zu /* %s */, %s, %d, %lld, %zu, %zu, %s}, (int64_t[]){",
        call->function->number, call->function->name, blocks, launch->threads,
        (long long)launch->shared_bytes, launch->arguments.count + launch->kernel->sizes.count,
        launch->maps.count, attribute);
    FOR_EACH (argument, launch->arguments)
        writer_line(writer, "    (intptr_t)%s,", argument.buffer->identifier);
    FOR_EACH (size, launch->kernel->sizes)
        writer_line(writer, "    %s,", size->name);
    FOR_EACH (map, launch->maps)
        write_map(writer, map);
    writer_line(writer, "});");
}

static void write_branches(Writer *writer, BranchList branches)
{
    FOR_EACH (branch, branches) {
        const char *needs = branch.products.count ? " && call->has_blas(call)" : "";
        if (branch.slices)
            needs = arena_format(writer->arena, " && call->processors >= %d", branch.slices);
        if (branch_index == 0 && branch.condition)
            writer_open_block(writer, "if (%s%s)", size_condition_code(branch.condition), needs);
        else if (branch.condition)
            writer_continue_block(writer, "else if (%s%s)", size_condition_code(branch.condition),
                                  needs);
        else if (branch_index > 0)
            writer_continue_block(writer, "else");
        FOR_EACH (product, branch.products)
            write_product(writer, &product);
        if (branch.slices)
            writer_line(writer, "const int64_t %s = nnc_minimum(call->processors / %d, %d);",
                        branch.groups->name, branch.slices, MOST_GROUPS);
        FOR_EACH (call, branch.calls)
            write_call(writer, &call);
        if (branch.slices)
            writer_line(writer, "break; // it has taken all the steps");
    }
    if (branches.count > 1)
        writer_close_block(writer);
}

static void write_launch(Writer *writer, const Kernel *kernel, void *context)
{
    const RouteList *routes = table_get_pointer(context, kernel);
    writer_blank_line(writer);
    FOR_EACH (route, *routes) {
        bool is_last = route_index + 1 == routes->count;
        if (route.generation == NNC_SM_90A)
            writer_open_block(writer, "if (call->architecture == NNC_SM_90A)");
        else if (route_index == 0 && !is_last)
            writer_open_block(writer, "if (call->architecture >= %d)", route.generation);
        else if (!is_last)
            writer_continue_block(writer, "else if (call->architecture >= %d)", route.generation);
        else if (route_index > 0)
            writer_continue_block(writer, "else");
        write_branches(writer, route.branches);
    }
    if (routes->count > 1)
        writer_close_block(writer);
}

static void write_entry(Writer *writer, const Program *program, const Plan *plan, Table *routes)
{
    writer_line(writer, "__attribute__((visibility(\"hidden\"))) void %s(nnc_call *call)",
                entry_name(program->module, "cuda", plan));
    writer_open_block(writer, "%s", "");
    Table offsets = write_entry_sizes(writer, program, plan);
    FOR_EACH (buffer, plan->buffers) {
        const char *type = stored_c_type(buffer->element, &buffer->layout);
        Address address = buffer_address(program->module, &offsets, buffer);
        writer_line(writer, "%s *%s = (%s *)((char *)%s + %lld);", type, buffer->identifier, type,
                    address.base, (long long)address.bytes);
    }
    write_launches(writer, plan, write_launch, routes);
    writer_close_block(writer);
}

Unit host_unit(Arena *arena, const Program *program, Table *routes)
{
    Writer writer = {.arena = arena};
    writer_line(&writer, "// Launches the CUDA kernels of %s. Generated by nnc.",
                program->module->name);
    writer_line(&writer, "#include \"runtime/core/call.h\"\n\n#include <stdbool.h>");
    FOR_EACH (plan, program->plans) {
        writer_blank_line(&writer);
        write_entry(&writer, program, plan, routes);
    }
    Unit unit = {.name = "cuda_launch.c", .text = writer_text(&writer)};
    LIST_PUSH(arena, unit.flags, "-O0");
    return unit;
}
