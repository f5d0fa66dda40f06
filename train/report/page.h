// The page of nnc report. It needs no script, and fetches nothing.
#pragma once

#include "support/writer.h"

#include <jansson.h>

// `epochs` is the list of a log's epoch records. `ending` is its last record, or NULL if the run
// has not ended.
void page_write(Writer *writer, const char *title, const json_t *epochs, const json_t *ending);
