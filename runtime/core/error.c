// The cause of the calling thread's latest failure.
#include "runtime/core/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[NNC_MESSAGE_BYTES];

const char *nnc_message(void)
{
    return message;
}

void nnc_set_message(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
}

void nnc_add_to_message(const char *format, ...)
{
    size_t length = strlen(message);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
}

void nnc_add_shape_to_message(int rank, const int64_t *extents)
{
    nnc_add_to_message("[");
    for (int axis = 0; axis < rank; axis++)
        nnc_add_to_message("%s%" PRId64, axis ? ", " : "", extents[axis]);
    nnc_add_to_message("]");
}

void nnc_report_no_memory(void)
{
    nnc_set_message("out of memory");
}

void nnc_report_null(const char *what)
{
    nnc_set_message("%s is NULL", what);
}
