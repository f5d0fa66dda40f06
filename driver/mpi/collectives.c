// The only file that uses MPI.
#include "driver/mpi/collectives.h"

#include <mpi.h>
#include <stdlib.h>

// MPI counts in ints.
enum { MOST_AT_ONCE = 1 << 28 };

static MPI_Comm everyone = MPI_COMM_NULL; // our own, apart from a program's messages
static int place_on_machine;
static bool abandoned;

// Finalizing waits for the other ranks, which after a failure may be waiting for this one. A rank
// that ends without it has mpirun end them all.
static void finish(int status, void *unused)
{
    (void)unused;
    int finished;
    MPI_Finalized(&finished);
    if (!finished && !abandoned && status == 0)
        MPI_Finalize();
}

static void connect_ranks(void)
{
    int started, provided;
    MPI_Initialized(&started);
    if (!started) { // otherwise the program finalizes too
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);
        on_exit(finish, NULL);
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &everyone);
    MPI_Comm machine;
    MPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &place_on_machine);
    MPI_Comm_free(&machine);
}

static void start(int *rank, int *count, int *local)
{
    if (everyone == MPI_COMM_NULL)
        connect_ranks();
    MPI_Comm_rank(everyone, rank);
    MPI_Comm_size(everyone, count);
    *local = place_on_machine;
}

static void set_abandoned(bool value)
{
    abandoned = value;
}

static void sum(void *values, size_t count, size_t element_bytes)
{
    for (size_t done = 0; done < count; done += MOST_AT_ONCE)
        MPI_Allreduce(MPI_IN_PLACE, (char *)values + done * element_bytes,
                      count - done < MOST_AT_ONCE ? (int)(count - done) : MOST_AT_ONCE,
                      element_bytes == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM, everyone);
}

static void exchange(void *items, size_t item_bytes, const int *firsts, const int *counts)
{
    MPI_Datatype item;
    MPI_Type_contiguous((int)item_bytes, MPI_BYTE, &item);
    MPI_Type_commit(&item);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, items, counts, firsts, item, everyone);
    MPI_Type_free(&item);
}

__attribute__((visibility("default")))
const Collectives nnc_collectives = {start, set_abandoned, sum, exchange};
