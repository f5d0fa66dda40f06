#include "codegen/common/tuning.h"

#include <string.h>

enum { MOST_ALTERNATIVES = 5 };

Tuning *tuning_create(Arena *arena)
{
    Tuning *tuning = NEW(arena, Tuning);
    Table empty = {.arena = arena};
    *tuning = (Tuning){arena, {empty, empty}, .taken = {empty, empty}};
    return tuning;
}

static bool is_tunable(FunctionKind function)
{
    return function != FUNCTION_PREPARE && !function_streams(function);
}

static bool is_listed(const Tuning *tuning, FunctionKind function)
{
    return tuning->module && is_tunable(function) &&
           (tuning->training ? !function_is_inference(function) : function == FUNCTION_RUN);
}

bool tuning_concerns(const Tuning *tuning, FunctionKind function)
{
    return tuning && is_tunable(function) &&
           (tuning->answers[!function_is_inference(function)].count || is_listed(tuning, function));
}

bool tuning_picks(Tuning *tuning, FunctionKind function, const char *question, const char *answer)
{
    bool training = !function_is_inference(function);
    const char *given = table_get_string(&tuning->answers[training], question);
    if (!given || strcmp(given, answer) != 0)
        return false;
    table_put_string(&tuning->taken[training], question, given);
    return true;
}

Question *tuning_ask(Tuning *tuning, FunctionKind function, const char *question)
{
    if (!is_listed(tuning, function))
        return NULL;
    FOR_EACH (known, tuning->questions)
        if (strcmp(known->text, question) == 0) {
            known->alternatives.count = 0;
            return known;
        }
    Question *asked = NEW(tuning->arena, Question);
    asked->text = arena_string(tuning->arena, question);
    LIST_PUSH(tuning->arena, tuning->questions, asked);
    return asked;
}

void tuning_offer(Tuning *tuning, Question *question, Alternative alternative)
{
    alternative.answer = arena_string(tuning->arena, alternative.answer);
    LIST_PUSH(tuning->arena, question->alternatives, alternative);
    Alternative *alternatives = question->alternatives.items;
    size_t place = question->alternatives.count - 1;
    for (; place > 0 && alternatives[place - 1].promise < alternative.promise; place--)
        alternatives[place] = alternatives[place - 1];
    alternatives[place] = alternative;
    if (question->alternatives.count > MOST_ALTERNATIVES)
        question->alternatives.count = MOST_ALTERNATIVES;
}
