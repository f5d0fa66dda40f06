// Choices that a back end leaves to its cost model, unless measurements have answered them.
//
// Questions and answers are short texts that come out the same in every compilation of a model. A
// back end takes an answer only if it is among its own candidates, so none can change a result
// beyond rounding.
#pragma once

#include "ir/kernel/kernel.h"

typedef struct {
    const char *answer;
    double promise; // what it might save: modelled cycles, with a margin for the model's errors
} Alternative;

typedef struct {
    const char *text;
    LIST(Alternative) alternatives; // to the answer that was taken, the most promising first
} Question;

typedef struct {
    Arena *arena;
    Table answers[2]; // for inference and for training: by question
    Table taken[2];   // those of them that were used

    // If `module` is set, the questions of one kind of call are listed as they stand at these
    // sizes.
    const Module *module;
    const int64_t *sizes;
    bool training;
    LIST(Question *) questions;
} Tuning;

Tuning *tuning_create(Arena *arena);
// Whether the function has any answers, or its questions are wanted.
bool tuning_concerns(const Tuning *tuning, FunctionKind function);
// Whether that is the question's answer, which then counts as taken.
bool tuning_picks(Tuning *tuning, FunctionKind function, const char *question, const char *answer);
// The question, without alternatives so far; NULL if the function's are not being listed.
Question *tuning_ask(Tuning *tuning, FunctionKind function, const char *question);
// Only the most promising few are kept.
void tuning_offer(Tuning *tuning, Question *question, Alternative alternative);
