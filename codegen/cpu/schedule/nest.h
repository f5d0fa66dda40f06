// A stage in the form that schedules are chosen for, with names of our own.
#pragma once

#include "ir/kernel/kernel.h"

typedef struct {
    Arena *arena;
    SizePool *pool;
    Element real;
    Stage stage;
    ScalarList scalars; // operands first
    BufferList buffers; // in order of first use
    // The run-time sizes, tiles and step that the stage uses, and what the caller calls them.
    SymbolList parameters, arguments;
} Nest;

Nest *nest_create(Arena *arena, const Module *module, const Stage *stage);
// The same, with the last two parallel axes as one. The last must have a constant extent above 0.
Nest *nest_create_joined(Arena *arena, const Module *module, const Stage *stage);
// A size in the nest's parameters, as the caller sees it.
const Size *nest_export(const Nest *nest, const Size *size);
bool nest_writes(const Nest *nest, const Buffer *buffer);

// How far a size moves when the symbol grows by 1, or NULL if that depends on the stage's axes.
const Size *nest_stride(const Nest *nest, const Size *size, const Symbol *symbol);
// Whether the offset counts up by 1 within each run of `lanes` points that starts at a multiple.
bool offset_is_contiguous(const Size *offset, const Symbol *axis, int64_t lanes);

// Each run of `times` lanes shares an element, which lies `step` after that of the run before.
typedef struct {
    int times, step;
} Repetition;

// `times` is 0 unless a vector's elements repeat like that, and lie within one vector of memory.
Repetition offset_repetition(const Size *offset, const Symbol *axis, int lanes);

typedef LIST(const Access *) AccessList;

// The stores, then the loads.
AccessList stage_accesses(Arena *arena, const Stage *stage);

// Whether it runs along `column`, through a buffer too large for the second-level cache (far.c).
bool access_is_far(const Nest *nest, const Access *access, const Symbol *column);
// Those of a contraction's epilogue that do, and that differ from row to row.
AccessList far_accesses(const Nest *nest, SymbolList rows, const Symbol *column);

// A guess at an extent, for choosing between schedules: its bound, if it has one.
int64_t likely_extent(const Size *extent);
int64_t likely_count(SymbolList axes);
// The most points that the axes can have, or INT64_MAX.
int64_t most_points(SymbolList axes);
