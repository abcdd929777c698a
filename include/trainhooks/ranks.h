/* Many ranks: the communicator, and where a process runs. */
#ifndef TRAINHOOKS_RANKS_H
#define TRAINHOOKS_RANKS_H

#include "base.h"
#include "metrics.h"

TH_BEGIN_DECLARATIONS

#define TH_MAX_RANKS 131071

/* Blocking collectives on host memory. They are called on the loop's thread only, in the same
 * order on every rank, with at most 1 GiB from a rank. Each returns false on an error, which fails
 * the run. <trainhooks_mpi.h> has one for MPI. */
typedef struct th_comm {
    size_t size TH_ZERO;
    int rank TH_ZERO;
    int ranks TH_ZERO;
    void *user TH_ZERO;

    /* In place. `reduction` is TH_SUM or TH_MAX. */
    bool (*all_reduce)(void *user, double *values, size_t count, th_reduction reduction) TH_ZERO;
    bool (*broadcast)(void *user, void *data, size_t bytes, int root) TH_ZERO;
    /* `all` has room for `bytes` from each rank, in rank order. */
    bool (*all_gather)(void *user, const void *mine, void *all, size_t bytes) TH_ZERO;
    /* Optional. Called once, by th_close or by a th_open that fails. Must not wait for a rank. */
    void (*release)(void *user) TH_ZERO;
    /* Optional. As all_gather, but only rank 0 receives; elsewhere `all` is NULL. It spares the
     * other ranks memory and traffic that grow with the number of ranks. */
    bool (*gather)(void *user, const void *mine, void *all, size_t bytes) TH_ZERO;
} th_comm;

#define TH_COMM(...) TH_STRUCT(th_comm, __VA_ARGS__)

/* This rank and the rank count in the run's communicator: 0 and 1 without one. */
TH_API int th_rank(const th_run *run);
TH_API int th_ranks(const th_run *run);

typedef enum th_strategy {
    TH_ONE_DEVICE,
    TH_ONE_HOST, /* several devices or ranks on one host */
    TH_MANY_HOSTS,
    TH_TPU
} th_strategy;

/* A number that the launcher doesn't give is TH_UNSET. */
typedef struct th_topology {
    size_t size TH_ZERO;
    /* "none", "torchrun", "Open MPI", "MPICH", "TF_CONFIG" or "Slurm" */
    const char *launcher TH_ZERO;
    /* "worker", or from TF_CONFIG "chief", "evaluator" or "ps"; those two stand alone, as rank 0 */
    const char *role TH_ZERO;
    int rank TH_ZERO;
    int ranks TH_ZERO;
    int local_rank TH_ZERO;
    int local_ranks TH_ZERO;
    int hosts TH_ZERO;
    int tpu_chips TH_ZERO; /* on this host */
    int gpus TH_ZERO;      /* that this process may use */
    th_strategy strategy TH_ZERO;
} th_topology;

#define TH_TOPOLOGY() TH_STRUCT(th_topology, )

/* Where am I? Fills in `topology`, which starts as TH_TOPOLOGY(). With a run that has a
 * communicator, ranks and hosts are the communicator's. Otherwise, and with a NULL run, they come
 * from the launcher's variables. Returns false if one of those is malformed, with a message as for
 * th_open. */
TH_API bool th_where(const th_run *run, th_topology *topology, th_error *error);

/* Put these around this rank's own work in a step, leaving out any wait for other ranks; there may
 * be several such stretches. A rank whose own work is persistently slow is then named. */
TH_API void th_work_begin(th_run *run);
TH_API void th_work_end(th_run *run);

TH_END_DECLARATIONS
#endif
