// Checks what a model's layers require of the run-time sizes.
#include "runtime/core/instance.h"

#include <inttypes.h>

static void explain_requirement(const char *text, int64_t left, int64_t right)
{
    nnc_set_message("%s", "");
    while (*text) {
        bool is_left = strncmp(text, "{left}", strlen("{left}")) == 0;
        if (is_left || strncmp(text, "{right}", strlen("{right}")) == 0) {
            nnc_add_to_message("%" PRId64, is_left ? left : right);
            text = strchr(text, '}') + 1;
        } else {
            nnc_add_to_message("%c", *text++);
        }
    }
}

bool nnc_meets_requirement(const nnc_requirement *requirement, const int64_t *values)
{
    int64_t left = values[requirement->left], right = values[requirement->right];
    if (requirement->exact ? left == right : left >= right)
        return true;
    explain_requirement(requirement->message, left, right);
    return false;
}

bool nnc_meets_requirements(const nnc_model *model, nnc_entry_kind kind, const int64_t *values)
{
    bool training = kind == NNC_ENTRY_GRADIENT || kind == NNC_ENTRY_TRAIN_STEP;
    for (int i = 0; i < model->requirement_count && kind != NNC_ENTRY_FIT; i++) {
        const nnc_requirement *requirement = &model->requirements[i];
        if ((requirement->training_only && !training) ||
            (requirement->uses_targets && nnc_gives_outputs(kind)) ||
            (kind >= NNC_ENTRY_COUNT && !requirement->binds[kind - NNC_ENTRY_COUNT]) ||
            (requirement->uses_time && kind == NNC_ENTRY_STREAM))
            continue;
        if (!nnc_meets_requirement(requirement, values))
            return false;
    }
    return true;
}
