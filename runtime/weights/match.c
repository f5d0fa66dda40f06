// Matches the names and shapes in a file with a model's variables.
#include "runtime/core/error.h"
#include "runtime/weights/metadata.h"
#include "runtime/weights/weights.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const nnc_safetensors *file;
    const char *const *ignored;
    nnc_wanted *wanted;
    size_t wanted_count;
    bool checkpoint;
    const char *prefix; // its first `prefix_length` characters are dropped from the file's names
    size_t prefix_length;
    bool *used; // by tensor of the file
} Matching;

bool nnc_is_checkpoint(const nnc_safetensors *file)
{
    const char *kind = nnc_safetensors_text(file, NNC_KEY_KIND);
    return kind && strcmp(kind, "checkpoint") == 0;
}

// ---- Names ----

// A '*' stands for any characters. Only the latest one ever needs to take more.
static bool fits_pattern(const char *name, const char *pattern)
{
    const char *after_star = NULL, *resumed = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            resumed = name;
        } else if (*pattern == *name) {
            pattern++;
            name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++resumed;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

static bool may_be_left_over(const Matching *matching, const char *name)
{
    if (matching->checkpoint &&
        (fits_pattern(name, "optimizer.*") || fits_pattern(name, "training.*")))
        return true;
    const char *bare = strncmp(name, matching->prefix, matching->prefix_length) == 0
                           ? name + matching->prefix_length
                           : name;
    for (const char *const *pattern = matching->ignored; pattern && *pattern; pattern++)
        if (fits_pattern(bare, *pattern) || fits_pattern(name, *pattern))
            return true;
    return fits_pattern(bare, "num_batches_tracked") || fits_pattern(bare, "*.num_batches_tracked");
}

static bool is_missing(const nnc_wanted *wanted)
{
    return !wanted->stored && !wanted->optional;
}

static bool is_unexpected(const Matching *matching, size_t tensor)
{
    return !matching->used[tensor] &&
           !may_be_left_over(matching, matching->file->tensors[tensor].name);
}

// Returns how many names are missing or unexpected.
static size_t match_names(Matching *matching, const char *prefix, size_t prefix_length)
{
    const nnc_safetensors *file = matching->file;
    matching->prefix = prefix;
    matching->prefix_length = prefix_length;
    memset(matching->used, 0, file->tensor_count * sizeof *matching->used);
    size_t problems = 0;
    for (size_t i = 0; i < matching->wanted_count; i++) {
        nnc_wanted *wanted = &matching->wanted[i];
        if (!wanted->variable)
            continue;
        wanted->stored =
            nnc_safetensors_find_under(file, prefix, prefix_length, wanted->variable->name);
        if (wanted->norms)
            wanted->norms->find(file, prefix, prefix_length, wanted, matching->used);
        if (wanted->stored)
            matching->used[wanted->stored - file->tensors] = true;
        problems += is_missing(wanted);
    }
    for (size_t i = 0; i < file->tensor_count; i++)
        problems += is_unexpected(matching, i);
    return problems;
}

// The last place after a dot at which the name has the first `length` characters of `stem`, or 0.
static size_t find_stem(const char *name, const char *stem, size_t length)
{
    size_t place = strlen(name);
    while (place > 0 && (name[place - 1] != '.' || strncmp(name + place, stem, length) != 0))
        place--;
    return place;
}

// A prefix on every name shows on any layer that the model needs. The closest match is kept even if
// it fails, so that the message lists only what is really wrong.
static void choose_prefix(Matching *matching)
{
    enum { MOST_TRIALS = 64 };
    size_t fewest = match_names(matching, "", 0), best_length = 0, first = 0;
    const char *best = "";
    while (first < matching->wanted_count && matching->wanted[first].optional)
        first++;
    if (fewest == 0 || first == matching->wanted_count)
        return;
    const char *needed = matching->wanted[first].variable->name;
    const char *dot = strrchr(needed, '.');
    size_t stem = dot ? (size_t)(dot - needed) + 1 : SIZE_MAX;
    for (size_t i = 0, trials = 0; i < matching->file->tensor_count && trials < MOST_TRIALS; i++) {
        const char *name = matching->file->tensors[i].name;
        size_t length = find_stem(name, needed, stem);
        if (!length)
            continue;
        size_t problems = match_names(matching, name, length);
        trials++;
        if (problems < fewest) {
            fewest = problems;
            best = name;
            best_length = length;
        }
    }
    match_names(matching, best, best_length);
}

// ---- The message ----

// Each of the three lists gets this much of the message.
enum { LIST_BYTES = NNC_MESSAGE_BYTES / 4 };

typedef struct {
    const char *heading;
    size_t start, count, left_out;
} Listing;

// Returns whether there was room for it.
static bool list_name(Listing *listing, const char *name)
{
    if (listing->count++ == 0) {
        listing->start = strlen(nnc_message());
        nnc_add_to_message("\n  %s: %s", listing->heading, name);
    } else if (listing->left_out == 0 && strlen(nnc_message()) - listing->start < LIST_BYTES) {
        nnc_add_to_message(", %s", name);
    } else {
        listing->left_out++;
    }
    return listing->left_out == 0;
}

static size_t end_listing(const Listing *listing)
{
    if (listing->left_out > 0)
        nnc_add_to_message(" and %zu more", listing->left_out);
    return listing->count;
}

static size_t list_missing(const nnc_wanted *wanted, size_t count)
{
    Listing listing = {.heading = "missing"};
    for (size_t i = 0; i < count; i++)
        if (is_missing(&wanted[i]))
            list_name(&listing, wanted[i].variable->name);
    return end_listing(&listing);
}

static size_t list_unexpected(const Matching *matching)
{
    Listing listing = {.heading = "unexpected"};
    for (size_t i = 0; i < matching->file->tensor_count; i++)
        if (is_unexpected(matching, i))
            list_name(&listing, matching->file->tensors[i].name);
    return end_listing(&listing);
}

static bool same_shape(const nnc_variable *variable, const nnc_stored_tensor *stored)
{
    for (int axis = 0; axis < variable->rank && axis < stored->rank; axis++)
        if (variable->extents[axis] != stored->extents[axis])
            return false;
    return variable->rank == stored->rank;
}

static size_t list_misshapen(const nnc_wanted *wanted, size_t count)
{
    Listing listing = {.heading = "wrong shape"};
    for (size_t i = 0; i < count; i++) {
        const nnc_variable *variable = wanted[i].variable;
        const nnc_stored_tensor *stored = wanted[i].stored;
        if (!stored || same_shape(variable, stored) || !list_name(&listing, variable->name))
            continue;
        nnc_add_to_message(" (");
        nnc_add_shape_to_message(stored->rank, stored->extents);
        nnc_add_to_message(" in the file, ");
        nnc_add_shape_to_message(variable->rank, variable->extents);
        nnc_add_to_message(" in the model)");
    }
    return end_listing(&listing);
}

nnc_status nnc_match_weights(const nnc_safetensors *file, const char *model,
                             const char *const *ignored, nnc_wanted *wanted, size_t count)
{
    const char *version = nnc_safetensors_text(file, NNC_KEY_VERSION);
    if (version && strcmp(version, NNC_FORMAT_VERSION) != 0)
        return NNC_FAIL(
            NNC_ERROR_FILE,
            "'%s' has format version %s, but this nnc reads version " NNC_FORMAT_VERSION,
            file->path, version);
    bool *used = calloc(file->tensor_count + 1, sizeof *used);
    if (!used)
        return NNC_OUT_OF_MEMORY();
    Matching matching = {file, ignored, wanted, count, nnc_is_checkpoint(file), .used = used};
    choose_prefix(&matching);
    nnc_set_message("the weights in '%s' do not match the model %s", file->path, model);
    size_t problems = list_missing(wanted, count);
    problems += list_unexpected(&matching);
    problems += list_misshapen(wanted, count);
    free(used);
    if (problems > 0)
        return NNC_ERROR_FILE;
    nnc_set_message("%s", "");
    return NNC_OK;
}
