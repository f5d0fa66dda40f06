// Writes library.c: the tables that describe a model to the runtime, and the typed calls.
#include "codegen/library/data.h"
#include "codegen/library/extras.h"
#include "codegen/library/formulas.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

typedef struct {
    const Interface *interface;
    Arena *arena;
    const Module *module;
    Writer *writer;
    Formulas formulas;
} Tables;

static const char *const element_constants[ELEMENT_COUNT] = {
    [ELEMENT_BOOL] = "NNC_BOOL", [ELEMENT_I32] = "NNC_I32", [ELEMENT_I64] = "NNC_I64",
    [ELEMENT_F32] = "NNC_F32",   [ELEMENT_F64] = "NNC_F64",
};

static const char *const stored_constants[STORED_AS_COUNT] = {
    [STORED_BF16] = "NNC_BF16", [STORED_F16] = "NNC_F16", [STORED_U8] = "NNC_U8",
    [STORED_I8] = "NNC_I8",     [STORED_U16] = "NNC_U16", [STORED_I16] = "NNC_I16",
};

// What follows NNC_ROLE_ and NNC_ARENA_.
static const char *const role_words[ROLE_COUNT] = {
    [ROLE_INPUT] = "INPUT",         [ROLE_TARGET] = "TARGET",       [ROLE_OUTPUT] = "OUTPUT",
    [ROLE_PARAMETER] = "PARAMETER", [ROLE_STATISTIC] = "STATISTIC", [ROLE_GRADIENT] = "GRADIENT",
    [ROLE_STATE] = "STATE",         [ROLE_RESULT] = "RESULT",       [ROLE_DERIVED] = "DERIVED",
    [ROLE_CONSTANT] = "CONSTANT",
};

static const char *const function_words[FUNCTION_KIND_COUNT] = {
    [FUNCTION_PREPARE] = "PREPARE",   [FUNCTION_RUN] = "RUN",
    [FUNCTION_EVALUATE] = "EVALUATE", [FUNCTION_GRADIENT] = "GRADIENT",
    [FUNCTION_UPDATE] = "UPDATE",     [FUNCTION_STEP] = "STEP",
};

static const char *const initial_words[] = {
    [INITIAL_CONSTANT] = "CONSTANT", [INITIAL_UNIFORM] = "UNIFORM",
    [INITIAL_NORMAL] = "NORMAL",     [INITIAL_SPHERE] = "SPHERE",
    [INITIAL_MEAN] = "MEAN",         [INITIAL_DEVIATION] = "DEVIATION",
};

// ---- Pieces of C ----

static const char *quoted(const Tables *tables, const char *text)
{
    if (!text)
        return "NULL";
    Writer writer = {.arena = tables->arena};
    writer_quoted(&writer, text);
    return writer_text(&writer);
}

static const char *real_code(const Tables *tables, double value)
{
    return number_code(tables->arena, ELEMENT_F64, (Number){.real = value});
}

static const char *array_code(const Tables *tables, const char *type, StringList items)
{
    if (items.count == 0)
        return "NULL";
    return arena_format(tables->arena, "(const %s[]){%s}", type, join(tables->arena, items, ", "));
}

static const char *indices_code(const Tables *tables, IndexList indices)
{
    StringList items = {0};
    FOR_EACH (index, indices)
        LIST_PUSH(tables->arena, items, arena_format(tables->arena, "%d", index));
    return array_code(tables, "int", items);
}

static const char *variable_code(const Tables *tables, const Variable *variable)
{
    int index = position_of(tables->interface->variables, variable);
    return index < 0 ? "NULL" : arena_format(tables->arena, "&variables[%d]", index);
}

// An array may be empty, as GNU C allows.
static void open_table(const Tables *tables, const char *declaration)
{
    writer_blank_line(tables->writer);
    writer_open_block(tables->writer, "static const %s =", declaration);
}

static void close_table(const Tables *tables)
{
    tables->writer->depth--;
    writer_line(tables->writer, "};");
}

static void write_strings(const Tables *tables, const char *name, StringList strings)
{
    open_table(tables, arena_format(tables->arena, "char *const %s[]", name));
    FOR_EACH (string, strings)
        writer_line(tables->writer, "%s,", quoted(tables, string));
    writer_line(tables->writer, "NULL,");
    close_table(tables);
}

// ---- The caller's tensors ----

static bool uses_time(const Module *module, const Size *size)
{
    return module->streaming.time && size_depends_on(size, module->streaming.time);
}

static void write_tensor(const Tables *tables, const Variable *tensor)
{
    const Interface *interface = tables->interface;
    StringList axes = {0};
    int sample_axis = -1, time_axis = -1;
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const Size *extent = tensor->shape.extents[axis];
        int size = size_index(tables->module, extent);
        if (size >= 0 && size == interface->sample_size && sample_axis < 0)
            sample_axis = axis;
        if (uses_time(tables->module, extent))
            time_axis = axis;
        LIST_PUSH(tables->arena, axes,
                  arena_format(tables->arena, "{%" PRId64 ", %d, %s}",
                               size_is_constant(extent) ? extent->constant : -1, size,
                               quoted(tables, size_text(extent))));
    }
    int subject = position_of(interface->tensors, tensor->subject);
    const char *meaning = tensor->meaning ? tensor->meaning : "value";
    writer_line(tables->writer, "{%s, NNC_ROLE_%s, %s, %d, %s,", quoted(tables, tensor->name),
                subject >= 0 ? "INPUT_GRADIENT" : role_words[tensor->role],
                tensor->layout.stored ? stored_constants[tensor->layout.stored]
                                      : element_constants[tensor->element],
                tensor->shape.rank, array_code(tables, "nnc_axis", axes));
    writer_line(tables->writer, " %d, %d, %s, %s, %d, %d},", sample_axis, tensor->feature_axis,
                quoted(tables, tensor->type_text),
                quoted(tables, has_range(tensor) ? meaning : NULL), subject, time_axis);
}

static void write_tensors(Tables *tables)
{
    const Interface *interface = tables->interface;
    StringList size_names = {0};
    FOR_EACH (symbol, interface->sizes)
        LIST_PUSH(tables->arena, size_names, symbol->name);
    write_strings(tables, "size_names", size_names);

    static const char *const roles[SIZE_ROLE_COUNT] = {"0", "NNC_COUNTS_SAMPLES",
                                                       "NNC_COUNTS_STEPS", "NNC_COUNTS_ELEMENTS"};
    open_table(tables, "nnc_size size_facts[]");
    FOR_EACH (symbol, interface->sizes)
        writer_line(tables->writer, "{%s, %" PRId64 "},", roles[symbol->role],
                    symbol->expected.low ? size_typical(symbol->value) : 0);
    close_table(tables);

    open_table(tables, "int64_t least_sizes[]");
    FOR_EACH (symbol, interface->sizes)
        writer_line(tables->writer, "%" PRId64 ",", symbol->least);
    close_table(tables);

    open_table(tables, "nnc_tensor tensors[]");
    FOR_EACH (tensor, interface->tensors)
        write_tensor(tables, tensor);
    close_table(tables);

    open_table(tables, "nnc_tensor_formulas tensor_formulas[]");
    FOR_EACH (tensor, interface->tensors)
        writer_line(tables->writer, "%s,", tensor_formulas_code(&tables->formulas, tensor));
    close_table(tables);
}

static void write_entries(const Tables *tables)
{
    open_table(tables, "nnc_entry entries[]");
    for (int kind = 0; kind < tables->interface->entry_count; kind++) {
        const Entry *entry = &tables->interface->entries[kind];
        writer_line(tables->writer, "{%s, %zu, %zu, %s, %s},", quoted(tables, entry->name),
                    entry->sizes.count, entry->tensors.count, indices_code(tables, entry->sizes),
                    indices_code(tables, entry->tensors));
    }
    close_table(tables);
}

static const char *binding_code(const Tables *tables, const Requirement *requirement)
{
    const Interface *interface = tables->interface;
    StringList items = {0};
    for (int kind = NNC_ENTRY_COUNT; kind < interface->entry_count; kind++) {
        const Entry *entry = &interface->entries[kind];
        LIST_PUSH(tables->arena, items,
                  entry_determines(interface, entry, requirement->left) &&
                          entry_determines(interface, entry, requirement->right)
                      ? "true"
                      : "false");
    }
    return array_code(tables, "bool", items);
}

static void write_requirements(Tables *tables)
{
    open_table(tables, "nnc_requirement requirements[]");
    FOR_EACH (requirement, tables->module->requirements) {
        int left = formula_of(&tables->formulas, requirement.left);
        int right = formula_of(&tables->formulas, requirement.right);
        writer_line(tables->writer, "{%s, %d, %d, %d, %d, %d, %d, %s},",
                    quoted(tables, requirement.message), left, right, requirement.exact,
                    requirement.training_only, requirement.uses_targets,
                    uses_time(tables->module, requirement.left) ||
                        uses_time(tables->module, requirement.right),
                    binding_code(tables, &requirement));
    }
    close_table(tables);
}

// ---- The instance's variables ----

static void write_variable(const Tables *tables, const Variable *variable)
{
    StringList extents = {0};
    for (int axis = 0; axis < variable->shape.rank; axis++)
        LIST_PUSH(tables->arena, extents, size_text(variable->shape.extents[axis]));
    writer_line(tables->writer, "{%s, NNC_ROLE_%s, %s, %d, %s, %" PRId64 ", %" PRId64 "},",
                quoted(tables, variable->name), role_words[variable->role],
                element_constants[variable->element], variable->shape.rank,
                array_code(tables, "int64_t", extents),
                variable_count(variable) * element_bytes(variable->element),
                listed_offset(tables->interface, variable));
}

static void write_initial(const Tables *tables, const Variable *variable, size_t offset,
                          size_t first_piece)
{
    Initial initial = variable->initial;
    if (variable->fault)
        initial = (Initial){.kind = INITIAL_CONSTANT, .first = INT32_MAX};
    const Interface *interface = tables->interface;
    writer_line(
        tables->writer, "{NNC_INITIAL_%s, %s, %s, %d, %d, %zuU, %zu},", initial_words[initial.kind],
        real_code(tables, initial.first), real_code(tables, initial.second),
        position_of(variable->data ? interface->variables : interface->tensors, variable->subject),
        variable->data != NULL, offset, first_piece);
}

static void write_variables(const Tables *tables, const LibraryData *data)
{
    VariableList variables = tables->interface->variables;
    open_table(tables, "nnc_variable variables[]");
    FOR_EACH (variable, variables)
        write_variable(tables, variable);
    close_table(tables);

    open_table(tables, "nnc_initial initials[]");
    FOR_EACH (variable, variables)
        write_initial(tables, variable, data->offsets[variable_index],
                      data->first_pieces[variable_index]);
    close_table(tables);
}

static int write_faults(const Tables *tables)
{
    int count = 0;
    open_table(tables, "nnc_fault faults[]");
    FOR_EACH (variable, tables->interface->variables) {
        if (!variable->fault)
            continue;
        writer_line(tables->writer, "{%s, %s},", variable_code(tables, variable),
                    quoted(tables, variable->fault));
        count++;
    }
    close_table(tables);
    return count;
}

// ---- The targets ----

static void declare_functions(const Tables *tables, const Program *program, const char *target)
{
    writer_blank_line(tables->writer);
    FOR_EACH (plan, program->plans)
        writer_line(tables->writer, "void %s(nnc_call *call);",
                    entry_name(program->module, target, plan));
}

static const char *named_plans_code(Tables *tables, const Program *program, const char *target)
{
    const Interface *interface = tables->interface;
    StringList items = {0};
    for (int kind = NNC_ENTRY_COUNT; kind < interface->entry_count; kind++)
        FOR_EACH (plan, program->plans)
            if (strcmp(plan->name, interface->entries[kind].function->name) == 0)
                LIST_PUSH(tables->arena, items,
                          plan_code(&tables->formulas, program, target, plan));
    return array_code(tables, "nnc_plan", items);
}

// Opens the target's nnc_cpu_code or nnc_cuda_code, and writes its program.
static void open_code(Tables *tables, const Program *program, const char *target)
{
    const char *usages =
        needs_usages(tables->interface) ? arena_format(tables->arena, "%s_usages", target) : NULL;
    if (usages)
        write_usages(tables->writer, tables->interface, program, usages);
    open_table(tables, arena_format(tables->arena, "nnc_%s_code %s", target, target));
    if (usages)
        writer_line(tables->writer, ".program.usages = %s,", usages);
    for (int kind = 0; kind < FUNCTION_KIND_COUNT; kind++)
        if (program_plan(program, kind) && !function_streams(kind) &&
            !(kind == FUNCTION_RUN && tables->interface->finds_sizes))
            writer_line(tables->writer, ".program.plans[NNC_FUNCTION_%s] = %s,",
                        function_words[kind],
                        plan_code(&tables->formulas, program, target, program_plan(program, kind)));
    writer_line(tables->writer, ".program.named_plans = %s,",
                named_plans_code(tables, program, target));
    for (int role = 0; role < ROLE_COUNT; role++)
        if (!role_is_callers(role) && role != ROLE_STREAM && role != ROLE_KEPT)
            writer_line(tables->writer, ".program.arena_bytes[NNC_ARENA_%s] = %" PRId64 ",",
                        role_words[role], program->arena_bytes[role]);
}

// This file is compiled for any processor, so the check itself can always run.
static void write_feature_check(const Tables *tables, StringList features)
{
    Writer *writer = tables->writer;
    if (features.count > 0)
        writer_line(writer, "\n#include \"runtime/cpu/features.h\"");
    writer_line(writer, "\nstatic const char *missing_feature(void)");
    writer_open_block(writer, "%s", "");
    if (features.count > 0)
        writer_line(writer, "uint64_t features = nnc_processor_features();");
    FOR_EACH (feature, features) {
        char *constant = arena_string(tables->arena, feature);
        for (char *letter = constant; *letter; letter++)
            *letter = isalnum(*letter) ? (char)toupper(*letter) : '_';
        writer_line(writer, "if (!(features & NNC_HAS_%s))\n    return \"%s\";", constant, feature);
    }
    writer_line(writer, "return NULL;");
    writer_close_block(writer);
}

static void write_cpu(Tables *tables, const LibraryTarget *cpu)
{
    declare_functions(tables, cpu->program, "cpu");
    write_feature_check(tables, cpu->code->features);
    open_code(tables, cpu->program, "cpu");
    writer_line(tables->writer, ".scratch_bytes = %" PRId64 ",", cpu->code->scratch_bytes);
    writer_line(tables->writer, ".missing_feature = missing_feature,");
    close_table(tables);
}

static void write_cuda(Tables *tables, const LibraryTarget *cuda)
{
    declare_functions(tables, cuda->program, "cuda");
    writer_line(tables->writer, "extern const nnc_image nnc_images[];");
    writer_line(tables->writer, "extern const char nnc_architectures[];");
    write_strings(tables, "kernel_names", cuda->code->kernel_names);
    open_code(tables, cuda->program, "cuda");
    writer_line(tables->writer, ".kernel_count = %zu,", cuda->code->kernel_names.count);
    writer_line(tables->writer, ".kernel_names = kernel_names,\n.images = nnc_images,");
    close_table(tables);
}

// ---- The whole ----

static const char bound_calls[] =
    "\nstatic const nnc_model nnc_tables;\n"
    "\nstatic nnc_status create(nnc_instance **instance, const nnc_options *options)\n"
    "{\n    return nnc_create_instance(&nnc_tables, instance, options);\n}\n"
    "\nstatic nnc_status check(nnc_entry_kind entry, const int64_t *sizes)\n"
    "{\n    return nnc_check_sizes(&nnc_tables, entry, sizes);\n}\n"
    "\nstatic void shape(int tensor, const int64_t *sizes, int64_t *extents)\n"
    "{\n    nnc_tensor_extents(&nnc_tables, tensor, sizes, extents);\n}\n"
    "\nstatic bool range(int tensor, const int64_t *sizes, int64_t *low, int64_t *end)\n"
    "{\n    return nnc_tensor_range(&nnc_tables, tensor, sizes, low, end);\n}\n";

static const char describe_call[] =
    "\n#ifdef NNC_SHARED\n"
    "__attribute__((visibility(\"default\"))) const nnc_descriptor *nnc_describe(void)\n"
    "{\n    return &nnc_description;\n}\n"
    "#endif\n";

static void write_descriptor(const Tables *tables)
{
    const Interface *interface = tables->interface;
    const Library *library = interface->library;
    const Module *module = tables->module;
    const Variable *loss = module_find_variable(module, RESULT_LOSS);
    Writer *writer = tables->writer;
    open_table(tables, "nnc_descriptor nnc_description");
    writer_line(writer, ".abi_version = NNC_ABI_VERSION,\n.size = sizeof(nnc_descriptor),");
    writer_line(writer, ".name = \"%s\",\n.compiler_version = \"" NNC_VERSION "\",", module->name);
    writer_line(writer, ".precision = %s,", element_constants[module->real]);
    if (library->cpu.program)
        writer_line(writer, ".cpu_features = \"%s\",",
                    join(tables->arena, library->cpu.code->features, " "));
    if (library->cuda.program)
        writer_line(writer, ".architectures = nnc_architectures,");
    writer_line(writer, ".optimizer = %s,", quoted(tables, interface_optimizer(interface)));
    writer_line(writer, ".learning_rate = %s,", real_code(tables, module->optimizer.learning_rate));
    writer_line(writer, ".members = %" PRId64 ",", module->ensemble.members);
    writer_line(writer, ".loss_count = %" PRId64 ",", loss ? variable_count(loss) : 0);
    writer_line(writer, ".size_count = %zu, .size_names = size_names, .sample_size = %d,",
                interface->sizes.count, interface->sample_size);
    writer_line(writer, ".sizes = size_facts,");
    if (interface->finds_sizes)
        writer_line(writer, ".found = &finding,");
    if (library->mixing_layer)
        writer_line(writer, ".mixing_layer = %s,", quoted(tables, library->mixing_layer));
    const Streaming *streaming = &module->streaming;
    writer_line(writer, ".time_size = %d, .stream_capacity = %" PRId64 ", .stream_refusal = %s,",
                streaming->position ? size_index(module, streaming->time->value) : -1,
                streaming->capacity, quoted(tables, streaming->refusal));
    writer_line(writer, ".tensor_count = %zu, .tensors = tensors,", interface->tensors.count);
    writer_line(writer, ".variable_count = %zu, .variables = variables,", interface->listed_count);
    writer_line(writer, ".entry_count = %d, .entries = entries,", interface->entry_count);
    writer_line(writer, ".create = create, .check_sizes = check, .shape = shape, .range = range,");
    write_listed_calls(writer, interface);
    close_table(tables);
}

static void write_model(const Tables *tables, const LibraryData *data, int fault_count)
{
    static const char *const known[][2] = {{"loss", RESULT_LOSS},
                                           {"learning_rate", STATE_LEARNING_RATE},
                                           {"dropout_seed", STATE_SEED},
                                           {"diverged", STATE_DIVERGED}};
    const Library *library = tables->interface->library;
    Writer *writer = tables->writer;
    const char *data_code = define_data(writer, data);
    open_table(tables, "nnc_model nnc_tables");
    writer_line(writer, ".descriptor = &nnc_description,");
    writer_line(writer, ".cpu = %s, .cuda = %s,", library->cpu.program ? "&cpu" : "NULL",
                library->cuda.program ? "&cuda" : "NULL");
    if (tables->interface->entries[NNC_ENTRY_STREAM].name)
        writer_line(writer, ".streaming = &streaming,");
    write_extras(writer, tables->interface, data);
    writer_line(writer, ".seed = %" PRIu64 "U,\n.metadata = metadata, .ignored = ignored,",
                library->seed);
    writer_line(writer, ".least_sizes = least_sizes, .binding_count = %zu,",
                tables->interface->tensors.count + tables->interface->kept_count);
    writer_line(writer, ".formula_count = %d, .compute = compute, .tensors = tensor_formulas,",
                tables->formulas.count);
    writer_line(writer, ".requirement_count = %zu, .requirements = requirements,",
                tables->module->requirements.count);
    writer_line(writer, ".variable_count = %zu, .initials = initials,",
                tables->interface->variables.count);
    writer_line(writer, ".data = %s,", data_code);
    writer_line(writer, ".fault_count = %d, .faults = faults,", fault_count);
    for (size_t i = 0; i < COUNT_OF(known); i++)
        writer_line(writer, ".%s = %s,", known[i][0],
                    variable_code(tables, module_find_variable(tables->module, known[i][1])));
    close_table(tables);
}

static void write_opening(Writer *writer, const Module *module)
{
    writer_line(writer, "// Describes the model %s to the runtime, and defines its calls.",
                module->name);
    writer_line(writer, "#include \"runtime/core/calls.h\"\n\n#include <math.h>\n");
    writer_line(writer, "#pragma GCC visibility push(default)\n#include \"%s.h\"", module->name);
    writer_line(writer, "#pragma GCC visibility pop");
}

const char *tables_text(const Interface *interface, const LibraryData *data)
{
    const Library *library = interface->library;
    Writer writer = {.arena = interface->arena};
    Tables tables = {interface, interface->arena, interface->module, &writer,
                     formulas_create(interface->arena, interface->module)};
    write_opening(&writer, interface->module);
    write_tensors(&tables);
    write_entries(&tables);
    write_requirements(&tables);
    write_variables(&tables, data);
    int fault_count = write_faults(&tables);
    write_strings(&tables, "metadata", library->metadata);
    write_strings(&tables, "ignored", interface->module->ignored);
    if (library->cpu.program)
        write_cpu(&tables, &library->cpu);
    if (library->cuda.program)
        write_cuda(&tables, &library->cuda);
    write_formulas(&writer, &tables.formulas, "compute");
    if (interface->entries[NNC_ENTRY_STREAM].name)
        write_streaming_table(&writer, interface);
    if (interface->finds_sizes)
        write_phase_tables(&writer, interface);
    writer_append(&writer, bound_calls);
    write_descriptor(&tables);
    write_model(&tables, data, fault_count);
    write_calls(&writer, interface, true);
    writer_append(&writer, describe_call);
    return writer_text(&writer);
}
