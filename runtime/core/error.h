// The cause of the calling thread's latest failure.
#pragma once

#include "runtime/types.h"

enum { NNC_MESSAGE_BYTES = 8192 };

// Returns from the calling function unless the expression gives NNC_OK.
#define NNC_TRY(expression)              \
    do {                                 \
        nnc_status tried = (expression); \
        if (tried != NNC_OK)             \
            return tried;                \
    } while (0)

// Records the message, and gives the status.
#define NNC_FAIL(status, ...) (nnc_set_message(__VA_ARGS__), (status))
#define NNC_OUT_OF_MEMORY() (nnc_report_no_memory(), NNC_ERROR_MEMORY)

#define NNC_REQUIRE(pointer, what)                            \
    do {                                                      \
        if (!(pointer))                                       \
            return nnc_report_null(what), NNC_ERROR_ARGUMENT; \
    } while (0)

const char *nnc_message(void);
__attribute__((cold, format(printf, 1, 2))) void nnc_set_message(const char *format, ...);
__attribute__((cold, format(printf, 1, 2))) void nnc_add_to_message(const char *format, ...);
// Adds "[3, 4]".
void nnc_add_shape_to_message(int rank, const int64_t *extents);
__attribute__((cold)) void nnc_report_no_memory(void);
__attribute__((cold)) void nnc_report_null(const char *what);
