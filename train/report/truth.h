// Draws what comparison.c records: a confusion matrix, or predictions against the truth.
#pragma once

#include "support/writer.h"

#include <jansson.h>

// Writes nothing if the log's last record has neither.
void truth_write(Writer *writer, const json_t *ending);
