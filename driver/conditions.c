// Finds the requirements that follow from another, or from the limit on a tensor's elements.
#include "driver/conditions.h"

static const Size *excess_of(const Requirement *requirement)
{
    return size_subtract(requirement->left, requirement->right);
}

// Whether size >= 0 wherever fact >= 0.
static bool follows(const Size *size, const Size *fact)
{
    return size_is_nonnegative(size_subtract(size, fact));
}

static bool always_holds(const Module *module, const Size *size)
{
    FOR_EACH (variable, module->variables) {
        const Size *count = shape_count(module->sizes, &variable->shape);
        if (role_is_callers(variable->role) &&
            follows(size, size_plus(size_times(count, -1), INT32_MAX)))
            return true;
    }
    return size_is_nonnegative(size);
}

bool condition_is_telling(const Module *module, size_t number)
{
    const Requirement *requirement = &module->requirements.items[number];
    const Size *excess = excess_of(requirement);
    if (requirement->exact)
        return !always_holds(module, excess) || !always_holds(module, size_times(excess, -1));
    FOR_EACH (other, module->requirements) {
        // Of two that say the same, the first stays.
        bool stronger = other_index < number || !follows(excess_of(&other), excess);
        if (stronger && follows(excess, excess_of(&other)))
            return false;
    }
    return !always_holds(module, excess);
}
