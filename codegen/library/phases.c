// Writes the tables of a model that finds some of its sizes during a call (runtime/core/phases.h).
#include "codegen/library/formulas.h"
#include "codegen/library/interface.h"
#include "ir/kernel/plan.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct {
    const Interface *interface;
    Arena *arena;
    const Module *module; // with its found sizes
    Table size_phases;
    Formulas formulas;
} Phases;

static const char *quoted(Arena *arena, const char *text)
{
    Writer writer = {.arena = arena};
    writer_quoted(&writer, text);
    return writer_text(&writer);
}

static void write_list(Writer *writer, const char *count, const char *field, const char *type,
                       StringList items)
{
    if (items.count)
        writer_line(writer, ".%s = %zu, .%s = (const %s[]){\n    %s},", count, items.count, field,
                    type, join(writer->arena, items, ",\n    "));
}

static void write_plan(Writer *writer, Phases *phases, const Program *program, const char *target,
                       const Function *function)
{
    for (size_t i = 0; program && i < program->plans.count; i++)
        if (strcmp(program->plans.items[i]->name, function->name) == 0)
            writer_line(writer, ".%s = %s,", target,
                        plan_code(&phases->formulas, program, target, program->plans.items[i]));
}

static StringList requirements_code(Phases *phases, size_t number)
{
    StringList items = {0};
    FOR_EACH (requirement, phases->module->requirements) {
        size_t left = phase_of_size(&phases->size_phases, requirement.left),
               right = phase_of_size(&phases->size_phases, requirement.right);
        if (number == 0 || number != (left > right ? left : right))
            continue;
        int left_formula = formula_of(&phases->formulas, requirement.left);
        int right_formula = formula_of(&phases->formulas, requirement.right);
        LIST_PUSH(phases->arena, items,
                  arena_format(phases->arena, "{%s, %d, %d, .exact = %d}",
                               quoted(phases->arena, requirement.message), left_formula,
                               right_formula, requirement.exact));
    }
    return items;
}

static const char *kept_code(Phases *phases, const Variable *kept)
{
    const Size *bytes =
        aligned_bytes(phases->module->sizes, kept->element, &kept->shape, &kept->layout);
    return arena_format(phases->arena, "{%d, %d}", binding_number(phases->module, kept),
                        formula_of(&phases->formulas, bytes));
}

static const char *found_code(const Phases *phases, const Symbol *symbol, const Node *value)
{
    const Interface *interface = phases->interface;
    return arena_format(
        phases->arena, "{&variables[%d], %d, %" PRId64 ", %s}",
        position_of(interface->variables, module_find_variable(interface->module, symbol->name)),
        size_index(phases->module, symbol->value), symbol->least,
        quoted(phases->arena, value->origin.layer ? value->origin.layer : symbol->name));
}

static void write_phase(Writer *writer, Phases *phases, const Function *function, size_t number)
{
    const Library *library = phases->interface->library;
    StringList kept = {0}, found = {0};
    FOR_EACH (assignment, function->assignments) {
        const Symbol *symbol = found_size_of(phases->module, assignment.variable);
        if (symbol)
            LIST_PUSH(phases->arena, found, found_code(phases, symbol, assignment.value));
        if (assignment.variable->role == ROLE_KEPT)
            LIST_PUSH(phases->arena, kept, kept_code(phases, assignment.variable));
    }
    writer_open_block(writer, "%s", "");
    write_plan(writer, phases, library->cpu.program, "cpu", function);
    write_plan(writer, phases, library->cuda.program, "cuda", function);
    write_list(writer, "requirement_count", "requirements", "nnc_requirement",
               requirements_code(phases, number));
    write_list(writer, "kept_count", "kept", "nnc_kept_tensor", kept);
    write_list(writer, "found_count", "found", "nnc_found_size", found);
    writer->depth--;
    writer_line(writer, "},");
}

// The model's own bound, unless that would give an output more elements than callers mind holding.
static const Size *first_capacity(const Interface *interface, OutputLength length)
{
    enum { AMPLE_ELEMENTS = 1 << 22 };
    SizePool *pool = interface->module->sizes;
    const Size *one = size_constant(pool, 1), *capacity = length.most;
    FOR_EACH (tensor, interface->tensors) {
        const Size *others = one;
        int found_axes = 0;
        bool has_length = false;
        for (int d = 0; d < tensor->shape.rank; d++) {
            const Size *extent = tensor->shape.extents[d];
            bool is_found = size_index(interface->module, extent) >= interface->first_length;
            found_axes += is_found;
            others = is_found ? others : size_multiply(others, extent);
            has_length |= extent == length.symbol->value;
        }
        if (!has_length)
            continue;
        const Size *share = size_constant(pool, (int64_t)pow(AMPLE_ELEMENTS, 1.0 / found_axes));
        share = size_divide(share, size_maximum(others, one));
        capacity = capacity ? size_minimum(capacity, share) : share;
    }
    return size_maximum(capacity, size_constant(pool, 0));
}

static void write_suggestion(Writer *writer, const Interface *interface)
{
    Formulas formulas = formulas_create(interface->arena, interface->module);
    IndexList capacities = {0};
    FOR_EACH (length, interface->lengths)
        LIST_PUSH(interface->arena, capacities,
                  formula_of(&formulas, first_capacity(interface, length)));
    write_formulas(writer, &formulas, "compute_capacities");
    writer_line(writer, "\nstatic void suggest_capacities(int64_t *sizes)");
    writer_open_block(writer, "%s", "");
    writer_line(writer, "int64_t values[%d];\ncompute_capacities(sizes, values);", formulas.count);
    FOR_EACH (capacity, capacities)
        writer_line(writer, "sizes[%zu] = values[%d];", interface->first_length + capacity_index,
                    capacity);
    writer_close_block(writer);
}

static const char bound_run[] =
    "\nstatic nnc_status nnc_run_finding(nnc_instance *instance, int64_t *sizes, "
    "void *const *tensors)\n"
    "{\n    return nnc_run_phases(&phases, instance, sizes, tensors);\n}\n";

void write_phase_tables(Writer *writer, const Interface *interface)
{
    Arena *arena = interface->arena;
    const Module *module = interface_program(interface->library)->module;
    Phases phases = {interface, arena, module, find_size_phases(module),
                     formulas_create(arena, module)};
    FunctionList functions = module_phases(module);
    writer_line(writer, "\n#include \"runtime/core/phases.h\"\n");
    writer_open_block(writer, "static const nnc_phase phase_list[] =");
    FOR_EACH (function, functions)
        write_phase(writer, &phases, function, function_index);
    writer->depth--;
    writer_line(writer, "};\n\nstatic const int length_formulas[] = {");
    FOR_EACH (length, interface->lengths)
        writer_line(writer, "    %d,", formula_of(&phases.formulas, length.extent));
    writer_line(writer, "};");
    write_formulas(writer, &phases.formulas, "compute_phases");
    writer_line(writer,
                "\nstatic const nnc_phases phases = {%zu, %d, compute_phases, %zu, phase_list, "
                "length_formulas};",
                module->symbols.count, phases.formulas.count, functions.count);
    writer_append(writer, bound_run);
    write_suggestion(writer, interface);
    writer_line(writer,
                "\nstatic const nnc_finding finding = {%d, suggest_capacities, nnc_run_finding};",
                interface->first_length);
}
