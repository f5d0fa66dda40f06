// The float64 interpreter as a program, for tests/interpreter.py to talk to.
//
//     reference MODEL [--optimize] [--f64] [NAME=VALUE…]
//
// It lists the variables, and then obeys one command a line:
//     set NAME RANK EXTENT… NUMBER…    an input's extents fix the run-time sizes
//     bits COUNT                       rounds every later result to that many
//     call FUNCTION
//     unmet                            prints how many requirements the latest sizes fail
//     shape NAME                       prints RANK EXTENT…
//     get NAME                         prints RANK EXTENT… NUMBER…
#include "frontend/frontend.h"
#include "frontend/onnx/onnx.h"
#include "ir/interpret/interpret.h"
#include "ir/tensor/found.h"
#include "ir/text/text.h"
#include "passes/pipeline.h"
#include "support/file.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void fail(const char *problem)
{
    fprintf(stderr, "reference: %s\n", problem);
    exit(1);
}

static void print_messages(Diagnostics *diagnostics)
{
    Writer writer = {.arena = diagnostics->arena};
    diagnostics_write(diagnostics, &writer, false);
    fputs(writer_text(&writer), stderr);
    diagnostics->messages.count = 0;
}

static Module *load_module(Arena *arena, int argc, char **argv)
{
    FrontendOptions options = {0};
    PassOptions passes = {0};
    for (int i = 2; i < argc; i++)
        if (strcmp(argv[i], "--optimize") == 0)
            passes.optimize = true;
        else if (strcmp(argv[i], "--f64") == 0)
            options.double_precision = true;
        else
            LIST_PUSH(arena, options.definitions, argv[i]);

    Source *source = NEW(arena, Source);
    const char *problem = file_read_source(arena, argv[1], SIZE_MAX, source);
    Module *module = NULL;
    if (!problem && path_has_extension(argv[1], ".ir")) {
        module = module_parse(arena, source, &problem);
    } else if (!problem && path_has_extension(argv[1], ".onnx")) {
        Diagnostics diagnostics = {.arena = arena};
        OnnxOptions onnx = {options.definitions, .double_precision = options.double_precision};
        module = onnx_import(arena, argv[1], &onnx, &diagnostics);
        print_messages(&diagnostics);
    } else if (!problem) {
        Diagnostics diagnostics = {.arena = arena};
        Graph *graph = frontend_check(arena, source, &options, &diagnostics);
        if (!graph)
            print_messages(&diagnostics);
        module = graph ? graph_lower(graph) : NULL;
    }
    if (!module)
        fail(problem ? problem : "the model has errors");
    run_graph_passes(module, &passes);
    return module;
}

static const char *next_word(void)
{
    const char *word = strtok(NULL, " \n");
    if (!word)
        fail("the command is too short");
    return word;
}

static const Variable *next_variable(const Module *module)
{
    const Variable *variable = module_find_variable(module, next_word());
    if (!variable)
        fail("no such variable");
    return variable;
}

static void set_variable(Machine *machine, int64_t *sizes)
{
    const Module *module = machine->module;
    const Variable *variable = next_variable(module);
    if (strtol(next_word(), NULL, 10) != variable->shape.rank)
        fail("the rank is wrong");
    int64_t count = 1;
    for (int d = 0; d < variable->shape.rank; d++) {
        int64_t extent = strtoll(next_word(), NULL, 10);
        FOR_EACH (symbol, module->symbols)
            if (symbol->value == variable->shape.extents[d])
                sizes[symbol_index] = extent;
        count *= extent;
    }
    Number *elements = NEW_ARRAY(machine->arena, Number, count);
    for (int64_t i = 0; i < count; i++)
        elements[i] = number_from(variable->element, strtod(next_word(), NULL));
    table_put_pointer(&machine->values, variable, elements);
}

static void run_early_phases(Machine *machine, int64_t *sizes)
{
    const Module *module = machine->module;
    FOR_EACH (function, module->functions) {
        if (!function_is_early_phase(module, function))
            continue;
        machine_run(machine, function);
        FOR_EACH (symbol, module->symbols) {
            const Variable *result = module_find_variable(module, symbol->name);
            if (!symbol->is_found || !function_assigned(function, result))
                continue;
            sizes[symbol_index] = machine_variable(machine, result)->integer;
            if (sizes[symbol_index] < symbol->least || sizes[symbol_index] > INT32_MAX)
                fail("a found size is out of range");
        }
    }
}

static void call_function(Machine *machine, int64_t *sizes)
{
    const Module *module = machine->module;
    const char *name = next_word();
    FOR_EACH (variable, module->variables) // the sizes may have changed
        if (variable->role == ROLE_OUTPUT || variable->role == ROLE_KEPT)
            table_put_pointer(&machine->values, variable, NULL);
    const Function *function = module_find_function(module, name);
    if (function) {
        run_early_phases(machine, sizes);
        machine_run(machine, function);
        return;
    }
    fail("no such function");
}

static void print_variable(Machine *machine, bool with_elements)
{
    const Variable *variable = next_variable(machine->module);
    printf("%d", variable->shape.rank);
    for (int d = 0; d < variable->shape.rank; d++)
        printf(" %" PRId64, machine_size(machine, variable->shape.extents[d]));
    const Number *elements = machine_variable(machine, variable);
    int64_t count = machine_size(machine, shape_count(machine->module->sizes, &variable->shape));
    for (int64_t i = 0; with_elements && i < count; i++)
        printf(" %.17g", element_is_float(variable->element) ? elements[i].real
                                                             : (double)elements[i].integer);
    putchar('\n');
}

static int count_unmet(Machine *machine)
{
    int count = 0;
    FOR_EACH (requirement, machine->module->requirements) {
        int64_t excess = machine_size(machine, size_subtract(requirement.left, requirement.right));
        count += requirement.exact ? excess != 0 : excess < 0;
    }
    return count;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        fail("no model");
    Arena *arena = arena_create();
    Module *module = load_module(arena, argc, argv);
    int64_t *sizes = NEW_ARRAY(arena, int64_t, module->symbols.count);
    Machine machine = {arena, module, sizes, .values = {.arena = arena}};
    FOR_EACH (variable, module->variables)
        printf("%s %s %d ", role_name(variable->role), variable->name, variable->shape.rank);
    putchar('\n');

    char *line = NULL;
    size_t capacity = 0;
    while (fflush(stdout) == 0 && getline(&line, &capacity, stdin) > 1) {
        const char *command = strtok(line, " \n");
        if (strcmp(command, "set") == 0)
            set_variable(&machine, sizes);
        else if (strcmp(command, "bits") == 0)
            machine.bits = (int)strtol(next_word(), NULL, 10);
        else if (strcmp(command, "call") == 0)
            call_function(&machine, sizes);
        else if (strcmp(command, "unmet") == 0)
            printf("%d\n", count_unmet(&machine));
        else
            print_variable(&machine, strcmp(command, "get") == 0);
    }
    free(line);
    arena_destroy(arena);
    return 0;
}
