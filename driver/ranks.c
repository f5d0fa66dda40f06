// Finds out whether mpirun started this process, and only then opens MPI.
#include "driver/ranks.h"

#include "support/file.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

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

// Beside the program, as it is built, or in the lib folder next to its bin. MPI's own components
// need its symbols to be global.
static void *open_library(Arena *arena)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return dlopen(COLLECTIVES_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
    const char *folder = path_folder(arena, program);
    const char *path = arena_format(arena, "%s/" COLLECTIVES_LIBRARY, folder);
    if (!file_exists(path))
        path = arena_format(arena, "%s/../lib/" COLLECTIVES_LIBRARY, folder);
    return dlopen(path, RTLD_NOW | RTLD_GLOBAL);
}

const char *ranks_start(Arena *arena, Ranks *ranks)
{
    if (!has_fellows())
        return NULL;
    void *library = open_library(arena);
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

void ranks_finish(const Ranks *ranks, int status)
{
    if (ranks->collectives)
        ranks->collectives->finish(status == 0, status);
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
