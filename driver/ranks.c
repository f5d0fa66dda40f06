// Finds out whether mpirun started this process, and only then opens MPI.
#include "driver/ranks.h"

#include "support/modules.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

// Open MPI sets the first; MPICH and those derived from it, the second.
static bool has_fellows(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *size = getenv(names[i]);
        if (size && strtol(size, NULL, 10) > 1)
            return true;
    }
    return false;
}

const char *ranks_start(Arena *arena, Ranks *ranks)
{
    if (!has_fellows())
        return NULL;
    // MPI's own components need its symbols to be global.
    void *library = open_module(arena, COLLECTIVES_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    const Collectives *collectives = library ? dlsym(library, COLLECTIVES_SYMBOL) : NULL;
    if (!collectives)
        return arena_format(arena,
                            "mpirun started several ranks, but this nnc has no MPI support (%s); "
                            "install libopenmpi-dev and build it again",
                            dlerror());
    collectives->start(&ranks->rank, &ranks->count, &ranks->local);
    ranks->collectives = collectives;
    if (ranks->count == 1)
        return "this nnc was built with another MPI than the mpirun that started it";
    return NULL;
}

void ranks_leave(const Ranks *ranks, bool succeeded)
{
    if (ranks->collectives)
        ranks->collectives->set_abandoned(!succeeded);
}

// 0 if the driver does not work. Creating the instance then says why.
static int count_gpus(void)
{
    // It stays loaded, since a driver that has been started cannot be unloaded safely.
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    int (*start)(unsigned) = driver ? dlsym(driver, "cuInit") : NULL;
    int (*get_count)(int *) = driver ? dlsym(driver, "cuDeviceGetCount") : NULL;
    int count = 0;
    return start && get_count && start(0) == 0 && get_count(&count) == 0 ? count : 0;
}

int ranks_gpu(const Ranks *ranks)
{
    int count = ranks->local > 0 ? count_gpus() : 0;
    return count > 0 ? ranks->local % count : 0;
}

int64_t first_of_part(int64_t total, int parts, int part)
{
    return total * part / parts;
}

void ranks_sum(const Ranks *ranks, void *values, size_t count, size_t element_bytes)
{
    if (ranks_are_many(ranks))
        ranks->collectives->sum(values, count, element_bytes);
}

bool ranks_any(const Ranks *ranks, bool condition)
{
    double count = condition;
    ranks_sum(ranks, &count, 1, sizeof count);
    return count > 0;
}

bool ranks_agree(const Ranks *ranks, const void *data, size_t size)
{
    if (!ranks_are_many(ranks))
        return true;
    char all[ranks->count][size];
    memcpy(all[ranks->rank], data, size);
    ranks_exchange(ranks, all, ranks->count, size);
    bool same = true;
    for (int rank = 0; rank < ranks->count; rank++)
        same &= memcmp(all[rank], data, size) == 0;
    return same;
}

void ranks_exchange(const Ranks *ranks, void *items, int64_t total, size_t item_bytes)
{
    if (!ranks_are_many(ranks))
        return;
    int firsts[ranks->count], counts[ranks->count];
    for (int rank = 0; rank < ranks->count; rank++) {
        firsts[rank] = (int)first_of_part(total, ranks->count, rank);
        counts[rank] = (int)first_of_part(total, ranks->count, rank + 1) - firsts[rank];
    }
    ranks->collectives->exchange(items, item_bytes, firsts, counts);
}
