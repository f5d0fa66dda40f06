// A table, read as features and then as labels from some of its columns.
#include "tests/fuzz/harness.h"

static void read_table(Bytes bytes, const char *pick, DataUse use, HeaderChoice header)
{
    Arena *arena = arena_create();
    Diagnostics diagnostics = {.arena = arena};
    Array array;
    DataFile file = {arena, &diagnostics, "input.csv", pick, bytes, use, .header = header};
    bool read = csv_read(&file, &array);
    check_outcome(&diagnostics, read);
    if (read)
        use_array(arena, &array);
    arena_destroy(arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const picks[] = {NULL, "1", "b", "a..c", "3,1..2"};
    Bytes bytes = {(const char *)data, size};
    read_table(bytes, NULL, (DataUse){0}, HEADER_UNKNOWN);
    read_table(bytes, picks[size % COUNT_OF(picks)],
               (DataUse){.one_column = true, .takes_words = true}, (HeaderChoice)(size % 3));
    return 0;
}
