/* A small deterministic training job for the system tests. Options come from the environment, and
 * its own settings as NAME=VALUE arguments:
 *
 *   size=N        floats in the weights           per_rank=1    keep a random state for each rank
 *   step_us=N     sleep in each step              eval_us=N     sleep in each row of an evaluation
 *   do=X at=N     misbehave in step N             on=R          only on that rank
 *   skew=1        ranks' clocks differ            mean=1        declare the loss as a mean
 *   late=1        ranks' clocks start apart       spans=1       mark spans
 *   load=PATH     load a library after th_open    large=1       keep shards, late and frozen ones
 *
 * It records the variable RATE as a hyperparameter. */
#include <dlfcn.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <trainhooks/hook_support.h>

#include "ranks.h"

static char **arguments;

static const char *text_setting(const char *name) {
    for (char **next = arguments; *next; next++) {
        if (strncmp(*next, name, strlen(name)) == 0 && (*next)[strlen(name)] == '=') {
            return *next + strlen(name) + 1;
        }
    }
    return "";
}

static long setting(const char *name, long otherwise) {
    return *text_setting(name) ? strtol(text_setting(name), NULL, 10) : otherwise;
}

static bool asked_to(const char *action) {
    return strcmp(text_setting("do"), action) == 0 && setting("on", world_rank()) == world_rank();
}

static int64_t skewed_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (now.tv_sec * 1000000000 + now.tv_nsec) * (4 + world_rank()) / 4 +
           5000000000 * world_rank();
}

enum {
    FIXED_SIZE = 1001
};

typedef struct model {
    size_t size;
    float *weights;
    float *momentum; /* appears after the first step */
    uint64_t random;
    float base[FIXED_SIZE];
    float shard[FIXED_SIZE];
} model;

static bool list_momentum(void *user, th_listing *listing, th_error *error) {
    (void)error;
    model *self = user;
    if (self->momentum) {
        th_list(listing, &TH_TENSOR(.name = "momentum", .dtype = TH_F32, .ndim = 1,
                                    .shape = {self->size}, .data = self->momentum));
    }
    return true;
}

static bool restore_momentum(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    model *self = user;
    if (asked_to("refuse")) {
        snprintf(error->message, sizeof error->message, "planted refusal");
        return false;
    }
    if (count > 0) {
        self->momentum =
            memcpy(calloc(self->size, sizeof(float)), tensors[0].data, th_tensor_bytes(tensors));
    }
    return true;
}

static void pause_for(const char *name) {
    if (setting(name, 0) > 0) {
        usleep((useconds_t)setting(name, 0));
    }
}

static void train_step(th_run *run, model *self) {
    int64_t indices[64];
    size_t count = th_batch(run, indices);
    /* A whole number, so that the sum is the same on any number of ranks. */
    double signal = 0;
    for (size_t i = 0; i < count; i++) {
        signal += (double)(indices[i] % 17);
    }
    self->random = self->random * 6364136223846793005U + 1;
    signal = sum_over_ranks(signal + (setting("per_rank", 0) ? (double)(self->random >> 60) : 0));
    self->momentum = self->momentum ? self->momentum : calloc(self->size, sizeof(float));
    for (size_t i = 0; i < self->size; i += 1 + self->size / 256) {
        self->momentum[i] = 0.9F * self->momentum[i] + self->weights[i] - (float)signal / 100;
        self->weights[i] -= 0.05F * self->momentum[i];
    }
    th_fence(run);
    for (size_t i = 0; setting("large", 0) && i < FIXED_SIZE; i += 10) {
        self->shard[i] += self->weights[0] * self->base[i];
    }
    th_log(run, "loss", fabs(self->weights[0] - signal / 100));
    pause_for("step_us");
}

static void train_step_in_spans(th_run *run, model *self) {
    th_span_begin(run, "compute");
    th_span_add(run, "device", "kernel", th_time_ns(run), 10);
    th_span_begin(run, "inner \"x\"");
    train_step(run, self);
    th_span_end(run);
    th_span_end(run);
}

/* Ten rows, which four ranks share as 5, 3, 2 and none. */
static void evaluate(th_run *run, const model *self) {
    static const int64_t borders[] = {0, 5, 8, 10, 10};
    th_range rows = th_shard(run, 10);
    if (th_ranks(run) == 4) {
        rows = (th_range){borders[th_rank(run)], borders[th_rank(run) + 1]};
    }
    printf("rank %d evaluates at %lld\n", world_rank(), (long long)th_step(run));
    th_eval_begin(run);
    if (asked_to("term_in_eval") && th_step(run) == setting("at", 0)) {
        raise(SIGTERM);
    }
    for (int64_t row = rows.begin; row < rows.end && !th_stop_pending(run); row++) {
        th_eval_add(run, "loss", round(fabs(self->weights[0] - 1.0) * 1024) + (double)(row * row),
                    1);
        pause_for("eval_us");
    }
    th_eval_end(run);
}

/* Returns whether to abandon the step. */
static bool misbehave(th_run *run) {
    if (th_step(run) != setting("at", -1)) {
        return false;
    }
    if (asked_to("term") || asked_to("kill")) {
        raise(asked_to("term") ? SIGTERM : SIGKILL);
    } else if (asked_to("fail")) {
        th_fail(run, "planted failure");
    } else if (asked_to("incident")) {
        th_incident(run, "planted incident");
    } else if (asked_to("nan")) {
        th_log(run, "loss", NAN);
    } else if (asked_to("hang")) {
        printf("hanging\n");
        for (long i = 0; i < setting("hang_ms", 600000) / 10; i++) {
            usleep(10000);
        }
    }
    return asked_to("abandon");
}

static void fail_in_hook(th_run *run, void *user) {
    if (asked_to(user)) {
        th_fail(run, "planted failure in %s", (const char *)user);
    }
}

static void write_summary(th_run *run, void *user, th_outcome outcome) {
    (void)user;
    char path[4200];
    snprintf(path, sizeof path, "%s/summary.txt", th_folder(run));
    FILE *file = fopen(path, "w");
    if (file) {
        fprintf(file, "%d\n", (int)outcome);
        fclose(file);
    }
}

static void keep_as_large_models_do(th_run *run, model *self) {
    th_range own = th_shard(run, FIXED_SIZE);
    for (size_t i = 0; i < FIXED_SIZE; i++) {
        self->base[i] = (float)(i + 1) / FIXED_SIZE;
    }
    th_keep(run, &TH_TENSOR(.name = "base", .dtype = TH_F32, .ndim = 1, .shape = {FIXED_SIZE},
                            .data = self->base, .frozen = true));
    th_keep(run,
            &TH_TENSOR(.name = "shard", .dtype = TH_F32, .ndim = 1,
                       .shape = {(size_t)(own.end - own.begin)}, .data = self->shard + own.begin,
                       .global_shape = {FIXED_SIZE}, .offset = {(size_t)own.begin}, .late = true));
}

static void prepare(th_run *run, model *self) {
    self->size = (size_t)setting("size", 4) + asked_to("other_shape");
    self->weights = calloc(self->size, sizeof(float));
    self->weights[0] = (float)(1 + world_rank());
    self->random = (uint64_t)world_rank();
    th_keep(run, &TH_TENSOR(.name = "weights", .dtype = TH_F32, .ndim = 1, .shape = {self->size},
                            .data = self->weights));
    if (setting("per_rank", 0)) {
        th_keep(run, &TH_TENSOR(.name = "random", .dtype = TH_U64, .data = &self->random,
                                .per_rank = true));
    }
    if (setting("large", 0)) {
        keep_as_large_models_do(run, self);
    }
    th_provide(run, &TH_PROVIDER(.name = "optimizer", .user = self, .list = list_momentum,
                                 .restore = restore_momentum));
    if (strstr(text_setting("do"), "hook")) {
        th_add_hook(run, &TH_HOOK(.user = "begin_hook", .begin = fail_in_hook));
        th_add_hook(run, &TH_HOOK(.user = "ready_hook", .ready = fail_in_hook));
        th_add_hook(run, &TH_HOOK(.user = "before_hook", .before_step = fail_in_hook));
        th_add_hook(run, &TH_HOOK(.user = "after_hook", .after_step = fail_in_hook));
    }
    if (asked_to("end_file")) {
        th_add_hook(run, &TH_HOOK(.end = write_summary));
    }
    th_declare(
        run, &TH_METRIC(.name = "loss", .reduction = setting("mean", 0) ? TH_MEAN : TH_RANK_ZERO));
}

static void train(th_run *run, model *self) {
    if (th_restore(run) && th_due(run, TH_EVAL)) {
        evaluate(run, self);
    }
    printf("rank %d is process %ld\n", world_rank(), (long)getpid());
    while (th_next(run)) {
        count_collectives(th_step(run));
        (setting("spans", 0) ? train_step_in_spans : train_step)(run, self);
        if (misbehave(run)) {
            return;
        }
        if (th_due(run, TH_EVAL)) {
            evaluate(run, self);
        }
    }
}

int main(int count, char **given) {
    (void)count;
    arguments = given;
    setlocale(LC_ALL, "");
    setvbuf(stdout, NULL, _IOLBF, 0);
    const th_comm *comm = start_ranks();
    printf("rank %d starts as %ld\n", world_rank(), (long)getpid());
    usleep((useconds_t)(setting("late", 0) * world_rank() * 500000));

    th_run *run =
        th_open(&TH_OPTIONS(.batch_size = 8, .dataset_size = 200, .seed = asked_to("other_seed"),
                            .log_every = asked_to("bad_option") ? "often" : NULL,
                            .comm = setting("comm", 1) ? comm : NULL,
                            .clock = setting("skew", 0) ? skewed_clock : NULL),
                NULL);
    model self = {0};
    int64_t step = 0;
    int code = TH_FAILED;
    if (run) {
        prepare(run, &self);
        if (*text_setting("load") && !dlopen(text_setting("load"), RTLD_NOW)) {
            th_fail(run, "no such library");
        }
        if (getenv("RATE")) {
            th_parameter_text(run, "rate", getenv("RATE"));
        }
        if (asked_to("no_data")) {
            th_fail(run, "planted lack of data");
        } else if (asked_to("look")) {
            th_restore(run);
        } else {
            train(run, &self);
        }
        step = th_step(run);
        code = th_close(run, NULL);
    }
    printf("rank %d ends at %lld with %d\n", world_rank(), (long long)step, code);
    free(self.weights);
    free(self.momentum);
    return end_ranks(code, asked_to("abandon"));
}
