/* Data parallelism with a sharded optimiser, as in ZeRO: every rank has all of the weights, and
 * Adam's moments for its own part of them. Stop it, and go on with any number of ranks:
 *
 *     mpirun -n 2 sharded_optimizer      then      mpirun -n 3 sharded_optimizer
 */
#include <math.h>
#include <stdlib.h>

#include <trainhooks.h>
#include <trainhooks_mpi.h>

enum {
    WEIGHTS = 101,
    SAMPLES = 960,
    BATCH = 48
};

static double weights[WEIGHTS];
static double gradients[WEIGHTS];

/* Linear regression on made-up data. Returns the sample's share of the batch's loss. */
static double add_gradient(int64_t sample) {
    double inputs[WEIGHTS];
    double miss = 0;
    for (int i = 0; i < WEIGHTS; i++) {
        inputs[i] = sin((double)(sample + 1) * (i + 1));
        miss += (weights[i] - cos(i)) * inputs[i];
    }
    for (int i = 0; i < WEIGHTS; i++) {
        gradients[i] += 2 * miss * inputs[i] / BATCH;
    }
    return miss * miss / BATCH;
}

static double find_gradients(th_run *run) {
    int64_t samples[BATCH];
    size_t count = th_batch(run, samples);
    double loss = 0;
    for (int i = 0; i < WEIGHTS; i++) {
        gradients[i] = 0;
    }
    for (size_t i = 0; i < count; i++) {
        loss += add_gradient(samples[i]);
    }
    MPI_Allreduce(MPI_IN_PLACE, gradients, WEIGHTS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return loss;
}

/* Each rank updates its own weights and zeroes the others, so the sum has them all. */
static void update(th_range own, double *means, double *squares, double step) {
    for (int64_t i = 0; i < WEIGHTS; i++) {
        int64_t k = i - own.begin;
        if (i < own.begin || i >= own.end) {
            weights[i] = 0;
            continue;
        }
        means[k] += 0.1 * (gradients[i] - means[k]);
        squares[k] += 0.001 * (gradients[i] * gradients[i] - squares[k]);
        double scale = sqrt(squares[k] / (1 - pow(0.999, step))) + 1e-8;
        weights[i] -= 0.02 * means[k] / (1 - pow(0.9, step)) / scale;
    }
    MPI_Allreduce(MPI_IN_PLACE, weights, WEIGHTS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void keep_shard(th_run *run, const char *name, double *values, th_range own) {
    th_keep(run, &TH_TENSOR(.name = name, .dtype = TH_F64, .ndim = 1,
                            .shape = {(size_t)(own.end - own.begin)}, .data = values,
                            .training_only = true, .global_shape = {WEIGHTS},
                            .offset = {(size_t)own.begin}, .late = true));
}

static void train(th_run *run) {
    th_range own = th_shard(run, WEIGHTS);
    size_t bytes = (size_t)(own.end - own.begin) * sizeof(double);
    double *means = th_allocate(run, bytes);
    double *squares = th_allocate(run, bytes);
    th_keep(run, &TH_TENSOR(.name = "weights", .dtype = TH_F64, .ndim = 1, .shape = {WEIGHTS},
                            .data = weights));
    keep_shard(run, "adam/means", means, own);
    keep_shard(run, "adam/squares", squares, own);
    th_declare(run, &TH_METRIC(.name = "loss", .reduction = TH_SUM));
    while (th_next(run)) {
        th_log(run, "loss", find_gradients(run));
        th_fence(run); /* a save may still be copying the moments */
        update(own, means, squares, (double)th_step(run));
    }
}

int main(int count, char **words) {
    MPI_Init(&count, &words);
    th_run *run =
        th_open(&TH_OPTIONS(.dir = "runs/sharded", .max_epochs = 20, .dataset_size = SAMPLES,
                            .global_batch_size = BATCH, .comm = th_mpi_comm(MPI_COMM_WORLD)),
                NULL);
    if (run) {
        train(run);
    }
    int code = th_close(run, NULL);
    MPI_Finalize();
    return code;
}
