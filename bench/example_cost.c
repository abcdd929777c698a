/* The Fashion-MNIST example's own loop, in turn with the same arithmetic and no library call. */
#define main example_main
int example_main(int count, char **arguments);
#include "../examples/fashion_mnist/train.c" /* NOLINT(bugprone-suspicious-include) */
#undef main

#include "measure.h"

enum {
    BATCH = 128,
    ROUNDS = 3,
    TURNS = 150,
    STEPS_A_TURN = 20
};

static double with_library(th_run *run, job *self) {
    double start = wall_seconds();
    for (int step = 0; step < STEPS_A_TURN; step++) {
        th_next(run);
        train_step(run, self);
    }
    return wall_seconds() - start;
}

static double without(job *self, int64_t first_step) {
    double start = wall_seconds();
    for (int step = 0; step < STEPS_A_TURN; step++) {
        for (size_t row = 0; row < BATCH; row++) {
            load_row(&self->model, row, &self->training, lrand48() % TRAINING_IMAGES);
        }
        mlp_forward(&self->model, BATCH);
        mlp_backward(&self->model, BATCH);
        mlp_update(&self->model, BATCH, L2, PEAK_LEARNING_RATE, first_step + step);
    }
    return wall_seconds() - start;
}

int main(void) {
    comparison loop = {
        .name = "the example's step / the same with no library", .unit = "ms", .target = 1.01};
    const char *folder = scratch_folder();
    th_run *run =
        th_open(&TH_OPTIONS(.dir = folder, .batch_size = BATCH, .dataset_size = TRAINING_IMAGES,
                            .checkpoint_every = "10s", .comm = start_ranks(), .quiet = true),
                NULL);
    static job self;
    if (!run || !prepare(run, &self, "/usr/share/datasets/fashion-mnist")) {
        return 2;
    }
    keep_mlp(run, &self.model);
    with_library(run, &self);
    for (int round = 0; round < ROUNDS; round++) {
        double ours = 0;
        double baseline = 0;
        for (int turn = 0; turn < TURNS; turn++) {
            ours += with_library(run, &self);
            baseline += without(&self, th_step(run));
        }
        add_round(&loop, ours * 1000 / TURNS / STEPS_A_TURN,
                  baseline * 1000 / TURNS / STEPS_A_TURN);
    }
    th_finish(run, NULL);
    th_next(run);
    th_close(run, NULL);
    remove_tree(folder);
    print_comparison(&loop);
    return exit_code();
}
