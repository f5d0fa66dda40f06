#include "train/loop/agreement.h"

#include "support/cache.h"

static bool agree_on(Context *context, Digest digest, const char *what)
{
    return ranks_agree(&context->ranks, &digest, sizeof digest) ||
           misuse(context, "the ranks were given different %s, but must all have the same", what);
}

static bool digest_weights(const Model *model, Digest *digest)
{
    for (int i = 0; i < model->library->variable_count; i++) {
        const nnc_variable *variable = &model->library->variables[i];
        if (variable->role != NNC_ROLE_PARAMETER)
            continue;
        Arena *arena = arena_create();
        void *data = allocate_tensor(arena, variable->bytes);
        nnc_status status =
            model->library->get(model->instance, variable->name, data, variable->bytes);
        if (status == NNC_OK)
            digest_add(digest, data, variable->bytes);
        arena_destroy(arena);
        if (!model_ok(model, status))
            return false;
    }
    return true;
}

// Files are too large to read for this, so only their number of samples counts.
static Digest digest_data(const Trainer *trainer)
{
    Digest digest = {0};
    digest_add(&digest, &trainer->dataset.samples, sizeof trainer->dataset.samples);
    FOR_EACH (array, trainer->context->arrays)
        digest_add(&digest, array.data, array_bytes(&array));
    return digest;
}

static Digest digest_options(const Options *options)
{
    Digest digest = {0};
    int64_t numbers[] = {options->seed, options->batch, options->epochs};
    digest_add(&digest, numbers, sizeof numbers);
    return digest;
}

bool check_ranks_agree(Trainer *trainer)
{
    Context *context = trainer->context;
    Digest weights = {0};
    return !ranks_are_many(&context->ranks) ||
           (digest_weights(trainer->cohort.whole, &weights) &&
            agree_on(context, weights, "weights") &&
            agree_on(context, digest_data(trainer), "data") &&
            agree_on(context, digest_options(&context->options), "seeds, batches or epochs"));
}
