// Makes one call of libnnc again and again, each time with no memory from a later allocation on,
// and prints what the process holds after each.
//
//     short_of_memory MODEL load|train|FORM MOST_TRIALS
#include <libnnc.h>

#include <dirent.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/wait.h>

static atomic_long asked, live, failing_from;

static bool fails(void)
{
    if (++asked < failing_from || !failing_from)
        return false;
    errno = ENOMEM;
    return true;
}

static void *counted(void *block)
{
    live += block != NULL;
    return block;
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
void *__libc_malloc(size_t bytes);
void *__libc_calloc(size_t items, size_t size);
void *__libc_realloc(void *block, size_t bytes);
void *__libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void *block);

// The loader ends the process if it cannot allocate a model's thread-local data.
static bool is_loader(const void *caller)
{
    enum { LOADER_BYTES = 256 << 10 };
    return (uintptr_t)caller - getauxval(AT_BASE) < LOADER_BYTES;
}

void *malloc(size_t bytes)
{
    return !is_loader(__builtin_return_address(0)) && fails() ? NULL
                                                              : counted(__libc_malloc(bytes));
}

void *calloc(size_t items, size_t size)
{
    return fails() ? NULL : counted(__libc_calloc(items, size));
}

void *realloc(void *block, size_t bytes)
{
    return !block ? malloc(bytes) : fails() ? NULL : __libc_realloc(block, bytes);
}

void *aligned_alloc(size_t alignment, size_t bytes)
{
    return fails() ? NULL : counted(__libc_memalign(alignment, bytes));
}

int posix_memalign(void **block, size_t alignment, size_t bytes)
{
    return (*block = aligned_alloc(alignment, bytes)) ? 0 : ENOMEM;
}

void free(void *block)
{
    live -= block != NULL;
    __libc_free(block);
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)

static int entries_in(const char *path)
{
    DIR *folder = path ? opendir(path) : NULL;
    if (!folder)
        exit(1);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static nnc_status load(nnc_context *context, const char *path, nnc_model *model)
{
    nnc_options options = NNC_DEFAULT_OPTIONS;
    options.device = NNC_DEVICE_CPU;
    return nnc_load(context, &(nnc_source){.path = path}, &options, model);
}

static nnc_status train(nnc_context *context, const nnc_model *model)
{
    enum { SAMPLES = 8 };
    static const float x[SAMPLES][2] = {{1, 2}, {3}, {0, 4}}, t[SAMPLES] = {1, 2, 3};
    const nnc_array arrays[] = {
        {"x", x, NNC_F32, 2, {SAMPLES, 2}, NULL}, {"t", t, NNC_F32, 2, {SAMPLES, 1}, NULL}, {0}};
    const nnc_setting options[] = {{"--epochs", "2"},
                                   {"--split", "50/25/25"},
                                   {"-o", "trained.safetensors"},
                                   {"--log", "log.jsonl"},
                                   {0}};
    remove("trained.safetensors"); // or only a better run would replace it
    nnc_status status = nnc_evaluate(context, model, &(nnc_evaluation){.arrays = arrays}, NULL);
    if (status != NNC_OK)
        return status;
    return nnc_train(context, model, &(nnc_training){.arrays = arrays, .options = options}, NULL);
}

// Returns how many allocations it asked for.
static long trial(const char *path, const char *form, long failing)
{
    nnc_context *context = nnc_context_create();
    nnc_model model = {0};
    bool trains = strcmp(form, "train") == 0;
    if (trains && load(context, path, &model) != NNC_OK)
        exit(1);

    asked = 0;
    failing_from = failing;
    nnc_source emitting = {.path = path, .options = (nnc_setting[]){{"--emit", form}, {0}}};
    nnc_status status = trains                      ? train(context, &model)
                        : strcmp(form, "load") == 0 ? load(context, path, &model)
                                                    : nnc_compile(context, &emitting, NULL);
    char text[200];
    const char *said = nnc_messages_text(context);
    snprintf(text, sizeof text, "%.*s", (int)strcspn(said, "\n"), said);
    size_t output = strlen(nnc_output(context));
    nnc_unload(&model);
    nnc_context_destroy(context);
    failing_from = 0;
    long count = asked;

    printf("%d %zu %ld %d %d %d %s\n", status, output, (long)live, entries_in("/proc/self/fd"),
           entries_in(getenv("TMPDIR")), waitpid(-1, NULL, WNOHANG) >= 0, text);
    return count;
}

int main(int count, char **arguments)
{
    if (count != 4)
        return 2;
    puts("status output blocks files temporaries children text");
    trial(arguments[1], arguments[2], 0); // libc keeps what it allocates the first time
    long total = trial(arguments[1], arguments[2], 0);
    long stride = 1 + total / strtol(arguments[3], NULL, 10);
    for (long failing = 1; failing <= total; failing += stride)
        trial(arguments[1], arguments[2], failing);
    return 0;
}
