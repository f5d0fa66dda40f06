// The library writer and the runtime, around a back end's output written by hand.
#include "codegen/library/library.h"
#include "ir/tensor/sizes.h"
#include "runtime/descriptor.h"
#include "support/file.h"
#include "tests/unit/suite.h"

#include <dlfcn.h>
#include <string.h>

// y = 2 w x, where `prepare` doubles w. It adds the padding, which must be zero.
static const char unit_text[] = "#include \"runtime/core/call.h\"\n"
                                "void nnc_toy_cpu_prepare(nnc_call *call) {\n"
                                "    float *derived = (float *)call->arenas[NNC_ARENA_DERIVED];\n"
                                "    *derived = 2 * *(float *)call->arenas[NNC_ARENA_PARAMETER];\n"
                                "    *derived += derived[1];\n"
                                "}\n"
                                "void nnc_toy_cpu_run(nnc_call *call) {\n"
                                "    float *x = call->tensors[0], *y = call->tensors[1];\n"
                                "    for (int i = 0; i < call->sizes[0] * call->sizes[1]; i++)\n"
                                "        y[i] = x[i] * *(float *)call->arenas[NNC_ARENA_DERIVED];\n"
                                "}\n";

// Would end a comment or a string, or start a trigraph.
static const char awkward_name[] = "w\"\\\n*/ ?\?/";

static Program *toy_program(Arena *arena)
{
    SizePool *pool = size_pool_create(arena);
    Module *module = module_create(arena, pool, "toy", ELEMENT_F32);
    LIST_PUSH(arena, module->symbols, symbol_create(pool, "batch", NULL));
    LIST_PUSH(arena, module->symbols, symbol_create(pool, "time", NULL));
    set_size_role(module->symbols.items[0], COUNTS_SAMPLES);
    const Size *batch = module->symbols.items[0]->value, *time = module->symbols.items[1]->value;
    module_add_variable(module, "float", ROLE_INPUT, ELEMENT_F32, SHAPE(batch, time));
    module_add_variable(module, "model", ROLE_OUTPUT, ELEMENT_F32, SHAPE(batch, time));
    module_add_variable(module, awkward_name, ROLE_PARAMETER, ELEMENT_F32, (Shape){0})->data =
        arena_copy(arena, &(float){1.5F}, sizeof(float));
    module_require(module, (Requirement){size_over(time, 2), size_constant(pool, 1),
                                         .message = "{left} pairs are fewer than {right}"});

    Program *program = NEW(arena, Program);
    *program = (Program){module, .arena_bytes = {[ROLE_PARAMETER] = 64, [ROLE_DERIVED] = 64}};
    const Size *zero = size_constant(pool, 0), *square = size_multiply(time, time);
    Plan prepare = {"prepare", FUNCTION_PREPARE, .workspace_bytes = zero, .largest_buffer = zero};
    Plan run = {"run", FUNCTION_RUN, .workspace_bytes = zero,
                .largest_buffer = size_multiply(square, square)};
    LIST_PUSH(arena, program->plans, arena_copy(arena, &prepare, sizeof prepare));
    LIST_PUSH(arena, program->plans, arena_copy(arena, &run, sizeof run));
    return program;
}

static const char *write_toy(Arena *arena, const char *text, const char *path)
{
    Code code = {0};
    LIST_PUSH(arena, code.units, (Unit){.name = "cpu_run.c", .text = text});
    return library_write(arena, &(Library){.cpu = {NULL, toy_program(arena), &code}}, path);
}

static void check_sizes(const nnc_descriptor *toy)
{
    ck_assert_int_eq(toy->check_sizes(NNC_ENTRY_RUN, (int64_t[]){0, 2}), NNC_OK);
    ck_assert_int_eq(toy->check_sizes(NNC_ENTRY_RUN, (int64_t[]){5, 1}), NNC_ERROR_SIZE);
    ck_assert_str_eq(toy->error(), "0 pairs are fewer than 1 (batch 5, time 1)");
    // Its fourth power wraps around to 0.
    ck_assert_int_eq(toy->check_sizes(NNC_ENTRY_RUN, (int64_t[]){1, 65536}), NNC_ERROR_SIZE);
    ck_assert_ptr_nonnull(strstr(toy->error(), "an intermediate tensor would have 2^31 elements"));
    ck_assert_int_eq(toy->check_sizes(NNC_ENTRY_TRAIN_STEP, (int64_t[]){1, 2}), NNC_ERROR_STATE);
}

static void check_running(const nnc_descriptor *toy)
{
    nnc_instance *instance;
    ck_assert_int_eq(toy->create(&instance, NULL), NNC_OK);
    float x[] = {1, 2}, y[2];
    for (int i = 0; i < 2; i++)
        ck_assert(!toy->call(instance, NNC_ENTRY_RUN, (int64_t[]){1, 2}, (void *[]){x, y}, NULL));
    ck_assert(y[0] == 3 && y[1] == 6);
    ck_assert(!toy->set(instance, awkward_name, &(float){5}, sizeof(float)));
    ck_assert(!toy->call(instance, NNC_ENTRY_RUN, (int64_t[]){1, 2}, (void *[]){x, y}, NULL));
    ck_assert(y[0] == 10 && y[1] == 20);
    toy->destroy(instance);
}

START_TEST(a_library_works_and_survives_a_failed_rebuild)
{
    Arena *arena = arena_create();
    const char *folder;
    ck_assert_ptr_null(folder_create_temporary(arena, &folder));
    const char *path = arena_format(arena, "%s/it's new/model.so", folder);
    ck_assert_pstr_eq(write_toy(arena, unit_text, path), NULL);
    ck_assert(file_exists(library_header_path(arena, path)));
    const char *error = write_toy(arena, "#error planted\n", path);
    ck_assert(error && strstr(error, "planted"));

    void *library = dlopen(path, RTLD_NOW);
    ck_assert_msg(library, "%s", dlerror());
    const nnc_descriptor *toy = ((nnc_describe_function *)dlsym(library, NNC_DESCRIBE_SYMBOL))();
    check_sizes(toy);
    check_running(toy);
    dlclose(library);
    folder_remove(folder);
    arena_destroy(arena);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_library_works_and_survives_a_failed_rebuild);
}
