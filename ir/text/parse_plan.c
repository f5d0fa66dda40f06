// Reads a plan back from the text that print_plan.c writes. parse_stage.c reads its stages.
#include "ir/text/plan_reader.h"
#include "ir/text/text.h"
#include "support/text.h"

#include <string.h>

bool block_goes_on(Reader *reader)
{
    reader_end_line(reader);
    if (!reader_next_line(reader))
        reader_fail(reader, "expected '}'");
    return !reader_accept(reader, "}");
}

// It goes into generated code as it is, and only its ending keeps it apart from other names there.
static const char *read_code_name(PlanReader *plans, const char *suffix)
{
    Reader *reader = plans->reader;
    const char *name = read_identifier(reader), *ending = strrchr(name, '_');
    size_t length = strlen(suffix);
    if (!ending || strncmp(ending + 1, suffix, length) != 0 ||
        ending[1 + length + strspn(ending + 1 + length, "0123456789")])
        reader_fail(reader, "this name must end in _%s, and then any number", suffix);
    if (table_get_string(&plans->identifiers, name))
        reader_fail(reader, "the name %s is given twice", name);
    table_put_string(&plans->identifiers, name, name);
    return name;
}

static void declare_loop(PlanReader *plans)
{
    Reader *reader = plans->reader;
    const char *name, *key = read_numbered_name(reader, &name);
    if (strcmp(name, "step") != 0 && strcmp(name, "block") != 0)
        reader_fail(reader, "a loop is called step or block");
    reader_expect(reader, "<");
    const Symbol *loop = symbol_create(reader->module->sizes, name, read_size(reader));
    table_put_string(&plans->axes, key, loop);
    table_put_pointer(&plans->loops, loop, loop);
}

// ---- Buffers ----

Buffer *read_variable_buffer(PlanReader *plans)
{
    const Variable *variable = read_variable_name(plans->reader);
    Buffer *buffer = table_get_pointer(&plans->variable_buffers, variable);
    if (!buffer)
        table_put_pointer(&plans->variable_buffers, variable,
                          buffer = buffer_for_variable(plans->reader->arena, variable));
    return buffer;
}

static Buffer *declare_temporary(PlanReader *plans)
{
    Reader *reader = plans->reader;
    reader_expect(reader, "%");
    const char *label, *key = read_numbered_name(reader, &label);
    if (table_get_string(&plans->buffers, key))
        reader_fail(reader, "this buffer is declared twice");
    reader_expect(reader, ":");
    Element element = read_element(reader);
    reader->axes = &(Table){0}; // its shape has only run-time sizes
    Shape shape = read_sizes(reader);
    reader->axes = &plans->axes;
    Layout layout = read_layout(reader, shape.rank);
    const char *problem = layout_problem(&layout, element, shape.rank);
    if (problem)
        reader_fail(reader, "%s", problem);
    Buffer *buffer = buffer_create(reader->arena, label, element, shape, layout);
    table_put_string(&plans->buffers, key, buffer);
    return buffer;
}

static void read_buffer_name(PlanReader *plans, Buffer *buffer)
{
    if (reader_accept(plans->reader, "named"))
        buffer->identifier = read_code_name(plans, buffer_suffix(buffer));
}

static void declare_buffer(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Buffer *buffer =
        reader_accept(reader, "@") ? read_variable_buffer(plans) : declare_temporary(plans);
    if (!buffer->variable && reader_accept(reader, "at"))
        buffer->offset = read_size(reader);
    read_buffer_name(plans, buffer);
}

static Buffer *declare_local(PlanReader *plans)
{
    Reader *reader = plans->reader;
    SizePool *sizes = reader->module->sizes;
    Buffer *local = declare_temporary(plans);
    local->kind = BUFFER_LOCAL;
    if (!size_is_constant(shape_count(sizes, &local->shape)))
        reader_fail(reader, "a local's shape must be constant");
    reader_expect(reader, "from");
    Shape origin = read_sizes(reader);
    if (origin.rank != local->shape.rank)
        reader_fail(reader, "expected %d indices", local->shape.rank);
    for (int d = 0; d < origin.rank; d++)
        local->origin[d] = size_is(origin.extents[d], 0) ? NULL : origin.extents[d];
    reader_expect(reader, "at");
    local->offset = size_constant(sizes, read_integer(reader, 0, INT32_MAX));
    read_buffer_name(plans, local);
    return local;
}

// ---- Kernels ----

static void read_repeat(PlanReader *plans, Part *part)
{
    Reader *reader = plans->reader;
    if (plans->plan->steps)
        reader_fail(reader, "a plan has at most one repeat");
    plans->plan->steps = part->steps = symbol_create(reader->module->sizes, "step_count", NULL);
    reader_expect(reader, "{");
    while (block_goes_on(reader)) {
        reader_expect(reader, "for");
        LIST_PUSH(reader->arena, part->stages, read_stage(plans));
        LIST_LAST(part->stages)->repeated = true;
    }
}

static void read_part_body(PlanReader *plans, Part *part)
{
    Reader *reader = plans->reader;
    reader_expect(reader, "{");
    while (block_goes_on(reader))
        if (reader_accept(reader, "flops"))
            part->flops = read_size(reader);
        else if (reader_accept(reader, "loop"))
            declare_loop(plans);
        else if (reader_accept(reader, "local"))
            LIST_PUSH(reader->arena, part->locals, declare_local(plans));
        else if (reader_accept(reader, "repeat"))
            read_repeat(plans, part);
        else if (reader_accept(reader, "for"))
            LIST_PUSH(reader->arena, part->stages, read_stage(plans));
        else
            reader_fail(reader, "expected a stage, a loop or a local");
    if (!part->stages.count)
        reader_fail(reader, "this part has no stage");
}

static Part *read_part(PlanReader *plans)
{
    Reader *reader = plans->reader;
    if (reader_accept(reader, "for"))
        return plain_part(reader->arena, read_stage(plans));
    Part *part = NEW(reader->arena, Part);
    part->flops = size_constant(reader->module->sizes, 0);
    if (reader_accept(reader, "tile")) {
        part->tiles = read_axes(plans, "tile");
        if (!part->tiles.count)
            reader_fail(reader, "expected tile0");
        part->of_members = reader_accept(reader, "of members");
        part->has_halos = reader_accept(reader, "with halos");
    } else if (!(part->common = reader_accept(reader, "in every block"))) {
        reader_fail(reader, "expected a stage or a part");
    }
    read_part_body(plans, part);
    forget_axes(plans, part->tiles);
    return part;
}

static Kernel *read_kernel(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Kernel *kernel = NEW(reader->arena, Kernel);
    if (reader_peek(reader) != '{')
        kernel->identifier = read_code_name(plans, "kernel");
    reader_expect(reader, "{");
    while (block_goes_on(reader))
        if (reader_accept(reader, "wide if"))
            kernel->excess = read_condition(reader);
        else if (reader_accept(reader, "ends"))
            kernel->end_reason = text_made_safe(reader->arena, read_string(reader), "");
        else
            LIST_PUSH(reader->arena, kernel->parts, read_part(plans));
    if (!kernel->parts.count)
        reader_fail(reader, "this kernel has no stage");
    return kernel;
}

// ---- The plan ----

static Plan *read_heading(Reader *reader)
{
    Module *module = reader->module;
    const Function *function = module_find_function(module, read_identifier(reader));
    if (!function)
        reader_fail(reader, "a plan comes after the function that it is for");
    Plan *plan = NEW(reader->arena, Plan);
    *plan = (Plan){function->name, .function = function->kind};
    reader_expect(reader, "for");
    plan->target = read_identifier(reader);
    if (strcmp(plan->target, "cpu") != 0 && strcmp(plan->target, "cuda") != 0)
        reader_fail(reader, "expected cpu or cuda");
    FOR_EACH (other, module->plans)
        if (other->name == plan->name || strcmp(other->target, plan->target) != 0)
            reader_fail(reader, "a module has one plan for each function, all for one target");
    reader_expect(reader, "after");
    while (!reader_accept(reader, kernel_pass_names[plan->last_pass]))
        if ((int)++plan->last_pass == KERNEL_PASS_COUNT)
            reader_fail(reader, "expected the name of a pass on kernels");
    return plan;
}

static void read_plan_body(PlanReader *plans)
{
    Reader *reader = plans->reader;
    Plan *plan = plans->plan;
    size_t own_kernels = 0;
    reader_expect(reader, "{");
    while (block_goes_on(reader))
        if (reader_accept(reader, "workspace"))
            plan->workspace_bytes = read_size(reader);
        else if (reader_accept(reader, "largest"))
            plan->largest_buffer = read_size(reader);
        else if (reader_accept(reader, "buffer"))
            declare_buffer(plans);
        else if (reader_accept(reader, "loop"))
            declare_loop(plans);
        else if (reader_accept(reader, "kernel"))
            LIST_PUSH(reader->arena, plan->kernels, read_kernel(plans));
        else if (plan->function == FUNCTION_GRADIENT && plan->last_pass >= PASS_JOIN_UPDATE &&
                 plan->kernels.count && reader_accept(reader, "in a step instead"))
            own_kernels = plan->kernels.count;
        else
            reader_fail(reader, "expected a buffer, a loop or a kernel");
    plan->step_kernels = own_kernels ? plan->kernels.count - own_kernels : 0;
}

void read_plan(Reader *reader)
{
    const char *start = reader->cursor;
    Table empty = {.arena = reader->arena};
    PlanReader plans = {reader,
                        read_heading(reader),
                        {reader->arena, reader->module->sizes, empty},
                        empty,
                        empty,
                        empty,
                        empty,
                        empty,
                        empty};
    Plan *plan = plans.plan;
    reader->axes = &plans.axes;
    read_plan_body(&plans);
    reader->axes = NULL;
    plan_derive(reader->arena, reader->module, plan);

    bool has_workspace = plan->last_pass >= PASS_PLAN_WORKSPACE;
    const char *problem =
        !plan->workspace_bytes == has_workspace || !plan->largest_buffer == has_workspace
            ? "a plan has `workspace` and `largest` from plan-workspace on, and only then"
            : plan_problem(reader->module, plan);
    if (problem) {
        reader->cursor = start;
        reader_fail(reader, "%s", problem);
    }
    LIST_PUSH(reader->arena, reader->module->plans, plan);
}
