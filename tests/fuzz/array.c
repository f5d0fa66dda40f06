// What a data file's reader returns must be whole, and survive being written and read again.
#include "tests/fuzz/harness.h"

#include <math.h>

static void check_same(const Array *first, const Array *second)
{
    assert(array_count(first) == array_count(second));
    for (int64_t place = 0; place < array_count(first); place++) {
        double left = array_element(first, place), right = array_element(second, place);
        assert(left == right || (isnan(left) && isnan(right)));
    }
}

static void check_table(Arena *arena, const Array *array)
{
    Writer text = {.arena = arena};
    csv_write(&text, array, ',');
    Diagnostics diagnostics = {.arena = arena};
    DataFile file = {arena, &diagnostics, "written.csv", .bytes = {text.text, text.length},
                     .header = HEADER_ABSENT};
    Array again;
    bool read = csv_read(&file, &again);
    assert(read);
    check_same(array, &again);
}

void use_array(Arena *arena, const Array *array)
{
    int64_t count = array_count(array);
    double *values = NEW_ARRAY(arena, double, (size_t)count);
    array_copy(array, STORAGE_F64, values);
    for (int64_t place = 0; place < count && array->words.count > 0; place++)
        assert(values[place] >= 0 && values[place] < (double)array->words.count);
    Array copy = array_over(values, STORAGE_F64, array->rank, array->shape);
    check_same(array, &copy);
    if (count > 0 && count <= 64)
        check_table(arena, &copy);
}
