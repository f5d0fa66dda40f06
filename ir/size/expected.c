// Guesses the value of a size, for the heuristics that choose layouts and schedules.
#include "ir/size/size.h"

#include <math.h>

int64_t expected_at(Expectation expected, double place)
{
    double low = (double)expected.low, high = (double)expected.high;
    return llround(low * pow(high / low, place));
}

static int64_t typical_value(const Symbol *symbol, void *context)
{
    (void)context;
    if (symbol->extent || symbol->position >= 0)
        return 0;
    return symbol->expected.low ? expected_at(symbol->expected, 0.5) : TYPICAL_SIZE;
}

int64_t size_typical(const Size *size)
{
    return size_evaluate(size, typical_value, NULL);
}

static int64_t note_expectation(const Symbol *symbol, void *found)
{
    *(bool *)found |= symbol->expected.low > 0;
    return 1;
}

bool size_is_expected(const Size *size)
{
    bool found = false;
    size_evaluate(size, note_expectation, &found);
    return found;
}
