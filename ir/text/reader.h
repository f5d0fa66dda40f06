// The words, names, numbers and sizes of the IR's text. The first error jumps to `failure`.
#pragma once

#include "ir/tensor/module.h"

#include <setjmp.h>

typedef struct {
    Arena *arena;
    const Source *source;
    const char *cursor;
    Module *module;
    Table layers; // that the module lists
    int depth;
    bool in_index;
    Table *axes; // within a plan, those in scope, by what read_numbered_name gives
    const char *error;
    jmp_buf failure;
} Reader;

_Noreturn void reader_fail(Reader *reader, const char *format, ...) PRINTF_LIKE(2, 3);

// The next character that is not a space or part of a comment.
char reader_peek(Reader *reader);
// Takes a whole word or a punctuation mark if it is next.
bool reader_accept(Reader *reader, const char *text);
void reader_expect(Reader *reader, const char *text);
// Skips blank lines; false at the end of the text.
bool reader_next_line(Reader *reader);
void reader_end_line(Reader *reader);
// Drives "[a, b, …]": call before each item, with how many were read.
bool reader_next_item(Reader *reader, int64_t count, int64_t most);

const char *read_identifier(Reader *reader);
const char *read_name(Reader *reader); // bare or quoted
// A name and any 'N after it, as one text that tells them apart. `name` gets the name alone.
const char *read_numbered_name(Reader *reader, const char **name);
const char *read_string(Reader *reader);
int64_t read_integer(Reader *reader, int64_t least, int64_t most);
Number read_number(Reader *reader, Element element);
Element read_element(Reader *reader);
const Size *read_size(Reader *reader);
// As read_size, and it may use the axes i0, i1 and so on.
const Size *read_index(Reader *reader);
Shape read_sizes(Reader *reader);
// As read_sizes, within the limits of a tensor.
Shape read_shape(Reader *reader);
IndexMap read_map(Reader *reader);
Layout read_layout(Reader *reader, int rank);
// What follows an '@'.
Variable *read_variable_name(Reader *reader);
Combiner read_combiner(Reader *reader);

// What follows the word `plan` (parse_plan.c).
void read_plan(Reader *reader);
