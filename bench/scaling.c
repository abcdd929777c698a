/* Each cost at ten times the size, for each item. A ratio of 1 is linear. */
#include <stdio.h>
#include <stdlib.h>

#include <trainhooks.h>

#include "measure.h"

enum {
    ROUNDS = 5,
    MOST_NAMES = 10000,
    TENSOR_FLOATS = 256
};

static char names[MOST_NAMES][24];
static float tensors[MOST_NAMES][TENSOR_FLOATS];

typedef struct workload {
    long metrics;
    long tensors;
    long steps;
} workload;

/* From th_open to th_close, so all that the library's threads do is in it. */
static double launch_us(const char *folder, workload size) {
    double start = wall_seconds();
    th_run *run = th_open(&TH_OPTIONS(.dir = folder, .batch_size = 1, .quiet = true), NULL);
    for (long i = 0; run && i < size.tensors; i++) {
        th_keep(run, &TH_TENSOR(.name = names[i], .dtype = TH_F32, .ndim = 1,
                                .shape = {TENSOR_FLOATS}, .data = tensors[i]));
    }
    for (long step = 1; run && th_next(run); step++) {
        for (long i = 0; i < size.metrics; i++) {
            th_log(run, names[i], drand48());
        }
        if (step == size.steps) {
            th_stop(run, NULL);
        }
    }
    if (th_close(run, NULL) != TH_STOPPED) {
        exit(2);
    }
    return (wall_seconds() - start) * 1e6;
}

/* Two launches, so that both a save and a restore count. */
static double two_launches_us(workload size) {
    const char *folder = scratch_folder();
    double total = launch_us(folder, size) + launch_us(folder, size);
    remove_tree(folder);
    return total;
}

/* Less the cost of an empty launch, which would flatter the larger size. */
static double us_an_item(workload size) {
    return (two_launches_us(size) - two_launches_us((workload){1, 1, 1})) /
           (double)(2 * size.metrics * size.tensors * size.steps);
}

static void measure(const char *name, workload large, workload usual) {
    comparison cost = {.name = name, .unit = "us", .target = 1.25};
    for (int round = 0; round < ROUNDS; round++) {
        add_round(&cost, us_an_item(large), us_an_item(usual));
    }
    print_comparison(&cost);
}

static void measure_resume(void) {
    comparison resume = {
        .name = "a resume after 2 million steps / after 2,000", .unit = "ms", .target = 1.25};
    char folders[2][32];
    for (int i = 0; i < 2; i++) {
        snprintf(folders[i], sizeof folders[i], "%s", scratch_folder());
        launch_us(folders[i], (workload){5, 1, i == 0 ? 2000000 : 2000});
    }
    const workload one_step = {5, 1, 1};
    for (int round = 0; round < 3 * ROUNDS; round++) {
        add_round(&resume, launch_us(folders[0], one_step) / 1000,
                  launch_us(folders[1], one_step) / 1000);
    }
    remove_tree(folders[0]);
    remove_tree(folders[1]);
    print_comparison(&resume);
}

int main(void) {
    for (int i = 0; i < MOST_NAMES; i++) {
        snprintf(names[i], sizeof names[i], "layer%d/norm", i);
    }
    measure("a value, with 1,000 metrics / with 100", (workload){1000, 1, 2000},
            (workload){100, 1, 2000});
    measure("a tensor, of 10,000 / of 1,000", (workload){1, 10000, 1}, (workload){1, 1000, 1});
    measure("a value, in 1 million steps / in 100,000", (workload){5, 1, 500000},
            (workload){5, 1, 50000});
    measure_resume();
    return exit_code();
}
