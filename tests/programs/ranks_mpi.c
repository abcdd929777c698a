#include <stdio.h>
#include <stdlib.h>

#include <trainhooks_mpi.h>

#include "ranks.h"

typedef struct tally {
    long calls;
    long bytes;
} tally;

static int rank;
static tally so_far;
static tally at_second_step;
static tally at_last_step;

/* MPI's profiling interface lets a program stand between the library and MPI. */
static void note(int count, MPI_Datatype type, MPI_Comm communicator) {
    if (communicator == MPI_COMM_WORLD) {
        abort(); /* the library must keep to its duplicate */
    }
    so_far.calls++;
    so_far.bytes += type == MPI_DOUBLE ? 8L * count : count;
}

int MPI_Allreduce(const void *sendbuf, void *recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                  MPI_Comm comm) {
    note(count, datatype, comm);
    return PMPI_Allreduce(sendbuf, recvbuf, count, datatype, op, comm);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
    note(count, datatype, comm);
    return PMPI_Bcast(buffer, count, datatype, root, comm);
}

int MPI_Allgather(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
                  int recvcount, MPI_Datatype recvtype, MPI_Comm comm) {
    note(sendcount, sendtype, comm);
    return PMPI_Allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm);
}

int MPI_Gather(const void *sendbuf, int sendcount, MPI_Datatype sendtype, void *recvbuf,
               int recvcount, MPI_Datatype recvtype, int root, MPI_Comm comm) {
    note(sendcount, sendtype, comm);
    return PMPI_Gather(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, root, comm);
}

const th_comm *start_ranks(void) {
    int level = 0;
    MPI_Init_thread(NULL, NULL,
                    getenv("THREAD_MULTIPLE") ? MPI_THREAD_MULTIPLE : MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return th_mpi_comm(MPI_COMM_WORLD);
}

int world_rank(void) {
    return rank;
}

double sum_over_ranks(double value) {
    PMPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

void count_collectives(int64_t step) {
    at_second_step = step == 2 ? so_far : at_second_step;
    at_last_step = so_far;
}

int end_ranks(int code, bool abort_job) {
    if (abort_job) {
        MPI_Abort(MPI_COMM_WORLD, code);
    }
    if (rank == 0) {
        printf("collectives: %ld calls, %ld bytes\n", at_last_step.calls - at_second_step.calls,
               at_last_step.bytes - at_second_step.bytes);
    }
    MPI_Finalize();
    return code;
}
