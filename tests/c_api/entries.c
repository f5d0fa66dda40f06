// Calls the named entries of pair.ir, and prints what goes wrong.
#include "pair.h"
#include "runtime/descriptor.h"

#include <stdio.h>
#include <string.h>

#define EXPECT(condition)                                    \
    do {                                                     \
        if (!(condition)) {                                  \
            printf("line %d: %s\n", __LINE__, pair_error()); \
            return 1;                                        \
        }                                                    \
    } while (0)

int main(void)
{
    pair_model *model;
    float a[] = {1, 2, 3}, b[] = {4, 5}, ya[3], yb[2], twice[3];
    EXPECT(pair_create(&model, NULL) == NNC_OK);
    for (int weight = 2; weight <= 3; weight++) {
        float value = (float)weight;
        EXPECT(pair_set(model, "weight", &value, sizeof value) == NNC_OK);
        EXPECT(pair_encode_run(model, 1, 3, a, ya, twice) == NNC_OK);
        EXPECT(ya[2] == 3 * value && twice[2] == 6 * value);
        EXPECT(pair_cpu_run(model, 1, 2, b, yb) == NNC_OK && yb[1] == 5 * value);
    }
    EXPECT(pair_run(model, 1, 1, 2, b, a, ya, yb) == NNC_OK && ya[0] == 12 && yb[1] == 6);
    EXPECT(pair_cpu_run(model, 1, 1, b, yb) == NNC_ERROR_SIZE && strstr(pair_error(), "two steps"));
    EXPECT(pair_encode_run(model, 1, 3, NULL, ya, twice) == NNC_ERROR_ARGUMENT);
    EXPECT(pair_encode_run(model, 0, 3, NULL, NULL, NULL) == NNC_OK);

    const nnc_descriptor *library = pair_descriptor();
    EXPECT(library->entry_count == NNC_ENTRY_COUNT + 2);
    EXPECT(strcmp(library->entries[NNC_ENTRY_COUNT].name, "encode_run") == 0);
    EXPECT(library->check_sizes(library->entry_count, NULL) == NNC_ERROR_ARGUMENT);
    puts(pair_device_text(model));
    pair_destroy(model);
    return 0;
}
