// Prints a module in the form that parse.c reads.
#include "ir/tensor/attention.h"
#include "ir/text/spelling.h"
#include "ir/text/text.h"
#include "support/diagnostics.h"
#include "support/file.h"
#include "support/text.h"

#include <inttypes.h>
#include <string.h>

static void print_type(Writer *writer, Element element, const Shape *shape, const Layout *layout)
{
    writer_print(writer, ": %s%s%s", element_name(element), shape_text(writer->arena, shape),
                 layout_text(writer->arena, layout, shape->rank));
}

static const char *real_text(Arena *arena, double value)
{
    return number_text(arena, ELEMENT_F64, (Number){.real = value});
}

static void print_text_attribute(Writer *writer, const char *word, const char *text)
{
    if (!text)
        return;
    writer_print(writer, " %s ", word);
    writer_quoted(writer, text);
}

static void print_data(Writer *writer, const Module *module, const Variable *variable)
{
    int64_t count = shape_count(module->sizes, &variable->shape)->constant;
    writer_append(writer, " data [");
    for (int64_t i = 0; i < count; i++)
        writer_print(writer, "%s%s", i ? ", " : "",
                     number_text(writer->arena, variable->element,
                                 number_load(variable->element, variable->data, i)));
    writer_append(writer, "]");
}

static void print_variable(Writer *writer, const Module *module, const Variable *variable)
{
    Arena *arena = writer->arena;
    Initial initial = variable->initial;
    writer_print(writer, "%s @%s", role_name(variable->role), name_text(arena, variable->name));
    print_type(writer, variable->element, &variable->shape, &variable->layout);
    if (initial.kind == INITIAL_UNIFORM || initial.kind == INITIAL_NORMAL ||
        initial.kind == INITIAL_SPHERE)
        writer_print(writer, " %s(%s, %s)", initial_names[initial.kind],
                     real_text(arena, initial.first), real_text(arena, initial.second));
    else if (initial.kind != INITIAL_CONSTANT || initial.first != 0)
        writer_print(writer, " %s(%s)", initial_names[initial.kind],
                     real_text(arena, initial.first));
    if (variable->subject)
        writer_print(writer, " of @%s", name_text(arena, variable->subject->name));
    if (variable->whole)
        writer_print(writer, " part_of @%s", name_text(arena, variable->whole->name));
    print_text_attribute(writer, "declared", variable->type_text);
    if (variable->shared)
        writer_append(writer, " shared");
    if (variable->feature_axis >= 0)
        writer_print(writer, " features %d", variable->feature_axis);
    if (variable->low)
        writer_print(writer, " range [%s, %s]", size_text(variable->low), size_text(variable->end));
    print_text_attribute(writer, "meaning", variable->meaning);
    print_text_attribute(writer, "fault", variable->fault);
    // Weights are left out: they come with --weights, as they do for a model.
    if (variable->role == ROLE_CONSTANT && variable->data)
        print_data(writer, module, variable);
    writer_blank_line(writer);
}

static void print_operand(Writer *writer, const Node *node, const char **names)
{
    if (node->opcode == OP_LOAD)
        writer_print(writer, "@%s", name_text(writer->arena, node->variable->name));
    else if (node->opcode == OP_CONSTANT)
        writer_print(writer, "%s(%s)", element_name(node->element),
                     number_text(writer->arena, node->element, node->number));
    else
        writer_print(writer, "%%%s", names[node->id]);
}

static void print_map(Writer *writer, const IndexMap *map)
{
    writer_append(writer, "[");
    for (int d = 0; d < map->rank; d++) {
        writer_append(writer, d ? ", " : "");
        if (map->divisor[d])
            writer_print(writer, "exact(%s, %" PRId64 ")", size_text(map->index[d]),
                         map->divisor[d]);
        else
            writer_append(writer, size_text(map->index[d]));
    }
    writer_append(writer, "]");
}

static void print_attributes(Writer *writer, const Node *node)
{
    Opcode opcode = node->opcode;
    if (opcode == OP_INDEX)
        writer_print(writer, " %s", size_text(node->index));
    if (opcode == OP_VIEW && !number_is(node->element, node->number, 0))
        writer_print(writer, " fill %s", number_text(writer->arena, node->element, node->number));
    if (opcode == OP_CONTRACT)
        writer_print(writer, " over %s", shape_text(writer->arena, &node->summed));
    if (opcode == OP_REDUCE) {
        writer_print(writer, " by %s axes [", combiner_name(node->combiner));
        for (int d = 0, printed = 0; d < node->shape.rank; d++)
            if (node->axes >> d & 1)
                writer_print(writer, "%s%d", printed++ ? ", " : "", d);
        writer_append(writer, "]");
    }
    if (opcode == OP_ATTEND)
        writer_print(writer, " scale %s yield %s",
                     number_text(writer->arena, node->element, node->number),
                     yield_names[node->yield]);
    if (opcode == OP_CONCAT || opcode == OP_GATHER || opcode == OP_SCATTER_ADD ||
        opcode == OP_OVERWRITE || opcode == OP_SCAN)
        writer_print(writer, " axis %d%s", node->axis, node->reverse ? " reverse" : "");
}

// As a comment. Finding a line takes a search, so `places` remembers each.
static void print_place(Writer *writer, Span span, Table *places)
{
    if (!span.source)
        return;
    const char *start = span.source->text + span.begin, *place = table_get_pointer(places, start);
    if (!place) {
        place = arena_format(writer->arena, "  # %s:%d",
                             text_made_safe(writer->arena, path_name(span.source->path), ""),
                             span_position(span).line);
        table_put_pointer(places, start, place);
    }
    writer_append(writer, place);
}

void function_print(Writer *writer, const Function *function)
{
    Table places = {.arena = writer->arena};
    const char **names = name_nodes(writer->arena, function);
    writer_blank_line(writer);
    const char *kind = function_name(function->kind);
    if (strcmp(function->name, kind) == 0)
        writer_open_block(writer, "function %s", kind);
    else
        writer_open_block(writer, "function %s as %s", function->name, kind);
    FOR_EACH (node, function->nodes) {
        if (!names[node->id])
            continue;
        writer_print(writer, "%%%s = %s", names[node->id], primitives[node->opcode].spelling);
        for (int i = 0; i < node->operand_count; i++) {
            writer_append(writer, i ? ", " : " ");
            print_operand(writer, node->operands[i], names);
            if (opcode_has_maps(node->opcode))
                print_map(writer, &node->maps[i]);
        }
        print_attributes(writer, node);
        writer_append(writer, " ");
        print_type(writer, node->element, &node->shape, &node->layout);
        print_place(writer, node->origin.span, &places);
        writer_blank_line(writer);
    }
    FOR_EACH (assignment, function->assignments) {
        writer_print(writer, "@%s = ", name_text(writer->arena, assignment.variable->name));
        print_operand(writer, assignment.value, names);
        writer_blank_line(writer);
    }
    writer_close_block(writer);
}

static void print_optimizer(Writer *writer, const Optimizer *optimizer)
{
    writer_print(writer, "optimizer %s", optimizer_names[optimizer->kind]);
    for (const OptimizerSetting *setting = optimizer_settings; setting->name; setting++) {
        double value = *(const double *)((const char *)optimizer + setting->offset);
        if (value != 0)
            writer_print(writer, " %s %s", setting->name, real_text(writer->arena, value));
    }
}

static void print_optimizers(Writer *writer, const Module *module)
{
    print_optimizer(writer, &module->optimizer);
    writer_blank_line(writer);
    FOR_EACH (group, module->groups) {
        print_optimizer(writer, &group.optimizer);
        print_text_attribute(writer, "for", group.function);
        FOR_EACH (name, group.only)
            print_text_attribute(writer, "only", name);
        writer_blank_line(writer);
    }
}

static void print_size(Writer *writer, const Symbol *size)
{
    writer_print(writer, "size %s", size->name);
    if (size->role != COUNTS_UNKNOWN)
        writer_print(writer, " counts %s", size_role_names[size->role]);
    if (size->least == 0)
        writer_append(writer, " from 0");
    if (size->expected.low)
        writer_print(writer, " expect %" PRId64, size->expected.low);
    if (size->expected.high > size->expected.low)
        writer_print(writer, " to %" PRId64, size->expected.high);
    if (size->is_found)
        writer_append(writer, " found");
    if (size->most)
        writer_print(writer, " up_to %s", size_text(size->most));
    writer_blank_line(writer);
}

void declarations_print(Writer *writer, const Module *module)
{
    writer_line(writer, "module %s %s", module->name, element_name(module->real));
    FOR_EACH (symbol, module->symbols)
        print_size(writer, symbol);
    FOR_EACH (requirement, module->requirements) {
        writer_print(writer, "require %s %s %s", size_text(requirement.left),
                     requirement.exact ? "==" : ">=", size_text(requirement.right));
        print_text_attribute(writer, "else", requirement.message);
        writer_line(writer, "%s%s", requirement.training_only ? " in_training" : "",
                    requirement.uses_targets ? " with_targets" : "");
    }
    const Streaming *streaming = &module->streaming;
    if (streaming->position)
        writer_line(writer,
                    "streams %s from %s horizon %" PRId64 " period %" PRId64 " capacity %" PRId64
                    " stride %" PRId64 "%s%s",
                    streaming->time->name, streaming->position->name, streaming->horizon,
                    streaming->period, streaming->capacity, streaming->stride,
                    streaming->entry ? " of " : "", streaming->entry ? streaming->entry : "");
    if (module->ensemble.members)
        writer_line(writer, "ensemble %" PRId64 "%s", module->ensemble.members,
                    module->ensemble.has_axis ? " with_axis" : "");
    FOR_EACH (pattern, module->ignored) {
        writer_append(writer, "ignore ");
        writer_quoted(writer, pattern);
        writer_line(writer, "%s", "");
    }
    if (module->mixes_samples)
        writer_line(writer, "mixes_samples");
    if (module->optimizer.kind != OPTIMIZER_NONE)
        print_optimizers(writer, module);
    writer_blank_line(writer);
    FOR_EACH (variable, module->variables)
        print_variable(writer, module, variable);
}

void module_print(Writer *writer, const Module *module)
{
    declarations_print(writer, module);
    layers_print(writer, module);
    FOR_EACH (function, module->functions)
        function_print(writer, function);
}
