// The file beside a library, which holds its data if that is too much for the linker: this header,
// and then the data.
#pragma once

#include <stdint.h>

#define NNC_DATA_MAGIC "nncdata"

typedef struct {
    char magic[sizeof NNC_DATA_MAGIC];
    uint64_t identity; // a digest of the data
} nnc_data_header;
