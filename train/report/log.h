// Reads what a training run has logged.
#pragma once

#include "driver/context.h"

// The report on that log, as HTML; NULL after an error.
const char *page_from_log(Context *context, const char *path);
