// The only file that uses MPI.
#include "driver/mpi/collectives.h"

#include <mpi.h>

// MPI counts in ints.
enum { MOST_AT_ONCE = 1 << 28 };

static void start(int *rank, int *count, int *local)
{
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, count);
    MPI_Comm machine;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, *rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, local);
    MPI_Comm_free(&machine);
}

static void finish(bool success, int status)
{
    if (success)
        MPI_Finalize();
    else
        MPI_Abort(MPI_COMM_WORLD, status);
}

static void sum(void *values, size_t count, size_t element_bytes)
{
    for (size_t done = 0; done < count; done += MOST_AT_ONCE)
        MPI_Allreduce(MPI_IN_PLACE, (char *)values + done * element_bytes,
                      count - done < MOST_AT_ONCE ? (int)(count - done) : MOST_AT_ONCE,
                      element_bytes == sizeof(float) ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM,
                      MPI_COMM_WORLD);
}

static void exchange(void *items, size_t item_bytes, const int *firsts, const int *counts)
{
    MPI_Datatype item;
    MPI_Type_contiguous((int)item_bytes, MPI_BYTE, &item);
    MPI_Type_commit(&item);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, items, counts, firsts, item, MPI_COMM_WORLD);
    MPI_Type_free(&item);
}

__attribute__((visibility("default")))
const Collectives nnc_collectives = {start, finish, sum, exchange};
