/* Trains an MLP on Fashion-MNIST. Stop it or kill it at any moment, and run it again.
 *
 *     fashion_mnist [DATA_FOLDER]
 *     mpirun -n 2 fashion_mnist_mpi [DATA_FOLDER]
 *
 * Any option can be changed from outside, as in TRAINHOOKS_MAX_EPOCHS=3. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <trainhooks.h>

#include "../keep_mlp.h"
#include "images.h"
#include "parallel.h"

#define PEAK_LEARNING_RATE 0.002
#define L2 5e-5F
#define HIDDEN 256

typedef struct job {
    mlp model;
    images training;
    images test;
    int64_t *indices;
} job;

static double learning_rate(const th_run *run) {
    int64_t last_step = th_get_progress(run)->last_step;
    double done = last_step > 0 ? (double)(th_step(run) - 1) / (double)last_step : 0;
    return PEAK_LEARNING_RATE * (1 + cos(M_PI * done)) / 2;
}

static void train_step(th_run *run, job *self) {
    mlp *model = &self->model;
    th_work_begin(run);
    th_span_begin(run, "data");
    size_t rows = th_batch(run, self->indices);
    for (size_t row = 0; row < rows; row++) {
        load_row(model, row, &self->training, self->indices[row]);
    }
    th_span_end(run);
    th_span_begin(run, "forward");
    float totals[2] = {(float)mlp_forward(model, rows).cross_entropy, (float)rows};
    th_span_end(run);
    th_span_begin(run, "backward");
    mlp_backward(model, rows);
    th_span_end(run);
    th_work_end(run);

    th_span_begin(run, "exchange");
    sum_over_ranks(model->gradients, model->count);
    sum_over_ranks(totals, 2);
    th_span_end(run);
    th_span_begin(run, "update");
    double rate = learning_rate(run);
    double cross_entropy = totals[0] / totals[1];
    double l2_loss = mlp_update(model, totals[1], L2, rate, th_step(run));
    th_span_end(run);

    th_log(run, "loss", cross_entropy + l2_loss);
    th_log(run, "cross_entropy", cross_entropy);
    th_log(run, "l2_loss", l2_loss);
    th_log(run, "learning_rate", rate);
}

static void evaluate(th_run *run, job *self) {
    int64_t batch = th_get_options(run)->batch_size;
    th_range shard = th_shard(run, TEST_IMAGES);
    th_eval_begin(run);
    for (int64_t first = shard.begin; first < shard.end && !th_stop_pending(run); first += batch) {
        size_t rows = (size_t)(shard.end - first < batch ? shard.end - first : batch);
        for (size_t row = 0; row < rows; row++) {
            load_row(&self->model, row, &self->test, first + (int64_t)row);
        }
        mlp_score score = mlp_forward(&self->model, rows);
        th_eval_add(run, "loss", score.cross_entropy / (double)rows, (double)rows);
        th_eval_ratio(run, "accuracy", score.correct, (double)rows);
    }
    th_eval_end(run);
}

static void show_samples(th_run *run, job *self) {
    int64_t index = th_step(run) % TEST_IMAGES;
    char input[32];
    snprintf(input, sizeof input, "test image %d", (int)index);
    th_samples_begin(run);
    load_row(&self->model, 0, &self->test, index);
    mlp_forward(&self->model, 1);
    th_sample(run, input, class_names[self->model.labels[0]],
              class_names[mlp_prediction(&self->model, 0)]);
    th_histogram(run, "hidden.weights", self->model.hidden.weights, (size_t)PIXELS * HIDDEN);
    th_samples_end(run);
}

static void train(th_run *run, job *self) {
    keep_mlp(run, &self->model);
    th_declare(run, &TH_METRIC(.name = "loss", .format = ".4f"));
    th_declare(run, &TH_METRIC(.name = "cross_entropy", .unit = "nat", .format = ".4f"));
    th_declare(run, &TH_METRIC(.name = "eval/accuracy", .format = ".2%"));
    th_parameter(run, "peak_learning_rate", PEAK_LEARNING_RATE);
    th_parameter(run, "hidden_units", HIDDEN);

    /* The evaluation before the first step, or one that a stop cut short. */
    if (th_restore(run) && th_due(run, TH_EVAL)) {
        evaluate(run, self);
    }
    while (th_next(run)) {
        train_step(run, self);
        if (th_due(run, TH_EVAL)) {
            evaluate(run, self);
        }
        if (th_due(run, TH_SAMPLES)) {
            show_samples(run, self);
        }
    }
}

static bool prepare(th_run *run, job *self, const char *folder) {
    const th_options *options = th_get_options(run);
    size_t batch = (size_t)options->batch_size;
    if (options->batch_size < 1 || options->dataset_size > TRAINING_IMAGES) {
        th_fail(run, "give a batch_size, and a dataset_size of at most %d", TRAINING_IMAGES);
    } else if (!read_images(&self->training, folder, "train", TRAINING_IMAGES) ||
               !read_images(&self->test, folder, "t10k", TEST_IMAGES)) {
        th_fail(run,
                "can't read Fashion-MNIST in %s; install Debian's dataset-fashion-mnist, or "
                "name the folder that has its four .gz files",
                folder);
    } else if (!mlp_create(&self->model, (mlp_shape){PIXELS, HIDDEN, CLASSES, batch},
                           (uint64_t)options->seed) ||
               !(self->indices = calloc(batch, sizeof(int64_t)))) {
        th_fail(run, "no memory for the model");
    } else {
        return true;
    }
    return false;
}

int main(int count, char **arguments) {
    th_run *run = th_open(&TH_OPTIONS(.dir = "runs/fashion-mnist", .max_epochs = 12,
                                      .batch_size = 128, .dataset_size = TRAINING_IMAGES,
                                      .eval_every = "1 epoch", .samples_every = "4 epochs",
                                      .checkpoint_every = "10s", .best_metric = "max:eval/accuracy",
                                      .comm = start_ranks(), .eval_first = true, .patience = 6),
                          NULL);
    if (!run) {
        return end_ranks(TH_FAILED);
    }
    job self = {0};
    if (prepare(run, &self, count > 1 ? arguments[1] : "/usr/share/datasets/fashion-mnist")) {
        train(run, &self);
    }
    int code = th_close(run, NULL);
    mlp_free(&self.model);
    free_images(&self.training);
    free_images(&self.test);
    free(self.indices);
    return end_ranks(code);
}
