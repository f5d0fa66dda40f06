// The body of a task for a PackedSchedule.
#pragma once

#include "codegen/cpu/emit/emitter.h"

// The rows are gathered `gathered_offset` bytes into the scratch.
void emit_packed(Emitter *emitter, const PackedSchedule *schedule, int64_t gathered_offset);

// These print an item up to its epilogue (words.c, halves.c). `gathered` holds the number of what
// was gathered last, and items with the same `group` have the same rows.
void emit_word_products(Emitter *emitter, const PackedSchedule *schedule, const char *group);
void emit_half_products(Emitter *emitter, const PackedSchedule *schedule, const char *group);

// Opens a loop over the item's rows, and defines their axes.
void open_item_rows(Emitter *emitter, const PackedSchedule *schedule);
// Of the load, with the reduced axes that are not in `defined` at 0.
const char *run_address(const Emitter *emitter, const Scalar *load, SymbolList defined);
