// The part of a report that shows how the members of an ensemble differ.
#pragma once

#include "support/writer.h"

#include <jansson.h>

// `members` is from the last line of the log. Writes nothing if it is NULL.
void members_write(Writer *writer, const json_t *members);
