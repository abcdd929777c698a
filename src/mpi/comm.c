/* th_comm on MPI. */
#include <stdlib.h>

#include <trainhooks_mpi.h>

typedef struct mpi_comm {
    th_comm table;
    MPI_Comm communicator;
} mpi_comm;

/* A program that finalises MPI before th_close gets an error from us, not an abort from MPI. */
static bool mpi_is_running(void) {
    int initialized = 0;
    int finalized = 0;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    return initialized && !finalized;
}

static bool all_reduce(void *user, double *values, size_t count, th_reduction reduction) {
    MPI_Op operation = reduction == TH_MAX ? MPI_MAX : MPI_SUM;
    return mpi_is_running() &&
           MPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_DOUBLE, operation,
                         ((mpi_comm *)user)->communicator) == MPI_SUCCESS;
}

static bool broadcast(void *user, void *data, size_t bytes, int root) {
    return mpi_is_running() && MPI_Bcast(data, (int)bytes, MPI_BYTE, root,
                                         ((mpi_comm *)user)->communicator) == MPI_SUCCESS;
}

static bool all_gather(void *user, const void *mine, void *all, size_t bytes) {
    return mpi_is_running() && MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE,
                                             ((mpi_comm *)user)->communicator) == MPI_SUCCESS;
}

static bool gather(void *user, const void *mine, void *all, size_t bytes) {
    return mpi_is_running() && MPI_Gather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, 0,
                                          ((mpi_comm *)user)->communicator) == MPI_SUCCESS;
}

/* MPI_Comm_free is collective in name, but the standard expects it to be local, so it waits for no
 * rank. Duplicates left for MPI_Finalize would run out: MPICH has about 2,000. */
static void release(void *user) {
    mpi_comm *self = user;
    if (mpi_is_running()) {
        MPI_Comm_free(&self->communicator);
    }
    free(self);
}

const th_comm *th_mpi_comm(MPI_Comm communicator) {
    /* NULL would mean one process, and each rank would train alone. th_open refuses this one. */
    static const th_comm unusable = {.size = sizeof(th_comm)};
    mpi_comm *self =
        mpi_is_running() && communicator != MPI_COMM_NULL ? calloc(1, sizeof *self) : NULL;
    if (!self || MPI_Comm_dup(communicator, &self->communicator) != MPI_SUCCESS) {
        free(self);
        return &unusable;
    }
    MPI_Comm_set_errhandler(self->communicator, MPI_ERRORS_RETURN);
    self->table = TH_COMM(.user = self, .all_reduce = all_reduce, .broadcast = broadcast,
                          .all_gather = all_gather, .release = release, .gather = gather);
    MPI_Comm_rank(self->communicator, &self->table.rank);
    MPI_Comm_size(self->communicator, &self->table.ranks);
    return &self->table;
}
