// The IR's text.
#include "ir/text/text.h"
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Arena *arena = arena_create();
    Source source = {"input.ir", arena_substring(arena, (const char *)data, size), size};
    const char *error = NULL;
    Module *module = module_parse(arena, &source, &error);
    assert(!module != !error);
    if (module)
        compile_module(module, size);
    arena_destroy(arena);
    return 0;
}
