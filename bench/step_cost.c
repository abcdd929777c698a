/* What a step costs, with every default hook and both log files on. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <trainhooks.h>

#include "measure.h"

enum {
    ROUNDS = 9,
    VALUES = 5,
    TABLE = 4096
};

static const char *const names[VALUES] = {"loss", "accuracy", "learning_rate", "gradient_norm",
                                          "l2"};

/* Doubles that need all their digits, as real losses do. */
static double table[TABLE + VALUES];

static th_run *open_run(const char *folder, const char *log_every) {
    th_run *run = th_open(&TH_OPTIONS(.dir = folder, .batch_size = 128, .dataset_size = 1280000,
                                      .log_every = log_every, .quiet = true),
                          NULL);
    if (!run || !th_next(run)) {
        exit(2);
    }
    return run;
}

static void close_run(th_run *run, const char *folder) {
    th_finish(run, NULL);
    th_next(run);
    if (th_close(run, NULL) != TH_FINISHED) {
        exit(2);
    }
    remove_tree(folder);
}

static void log_steps(th_run *run, long steps) {
    for (long step = 0; step < steps; step++) {
        for (long i = 0; i < VALUES; i++) {
            th_log(run, names[i], table[step % TABLE + i]);
        }
        th_next(run);
    }
}

static void print_steps(FILE *file, long steps) {
    for (long step = 0; step < steps; step++) {
        const double *values = &table[step % TABLE];
        fprintf(file, "%.17g %.17g %.17g %.17g %.17g\n", values[0], values[1], values[2], values[3],
                values[4]);
    }
}

static FILE *open_baseline(void) {
    FILE *file = fopen("bench-baseline.txt", "w");
    if (!file) {
        exit(2);
    }
    unlink("bench-baseline.txt");
    return file;
}

static double clock_read_ns(long reads) {
    struct timespec now;
    double start = thread_seconds();
    for (long i = 0; i < reads; i++) {
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
    return (thread_seconds() - start) * 1e9 / (double)reads;
}

static void measure_idle(void) {
    const long steps = 2000000;
    comparison idle = {.name = "idle step / clock_gettime", .unit = "ns", .target = 5};
    const char *folder = scratch_folder();
    th_run *run = open_run(folder, "1000000 steps");
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_seconds();
        for (long step = 0; step < steps; step++) {
            th_next(run);
        }
        double ours = (thread_seconds() - start) * 1e9 / (double)steps;
        add_round(&idle, ours, clock_read_ns(steps));
    }
    close_run(run, folder);
    print_comparison(&idle);
}

static void measure_span(void) {
    const long spans = 2000000;
    comparison span = {.name = "span / clock_gettime", .unit = "ns", .target = 3};
    const char *folder = scratch_folder();
    th_run *run = open_run(folder, NULL);
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_seconds();
        for (long i = 0; i < spans; i++) {
            th_span_begin(run, names[i % 4]);
            th_span_end(run);
        }
        double ours = (thread_seconds() - start) * 1e9 / (double)spans;
        add_round(&span, ours, clock_read_ns(spans));
    }
    close_run(run, folder);
    print_comparison(&span);
}

/* All that the library's threads do while one long step runs: the gauges, and their own polling. */
static void measure_background(void) {
    comparison background = {
        .name = "all background threads / one core", .unit = "s", .target = 0.002};
    const char *folder = scratch_folder();
    th_run *run = open_run(folder, NULL);
    sleep(1);
    for (int round = 0; round < 3; round++) {
        double wall_start = wall_seconds();
        double start = process_seconds();
        sleep(10);
        add_round(&background, process_seconds() - start, wall_seconds() - wall_start);
    }
    close_run(run, folder);
    print_comparison(&background);
}

typedef struct cost {
    double thread_ns;
    double wall_ns;
} cost;

/* Times steps of ours or, with a file, of the baseline. */
static cost time_steps(th_run *run, FILE *file, long steps) {
    double wall_start = wall_seconds();
    double thread_start = thread_seconds();
    if (file) {
        print_steps(file, steps);
    } else {
        log_steps(run, steps);
    }
    return (cost){(thread_seconds() - thread_start) * 1e9 / (double)steps,
                  (wall_seconds() - wall_start) * 1e9 / (double)steps};
}

/* Lets the writer catch up. A core is slow for a millisecond after a sleep, which is all of our
 * burst and little of the baseline's, so it is kept busy before either. */
static void settle(void) {
    usleep(50000);
    for (double start = wall_seconds(); wall_seconds() - start < 0.01;) {
    }
}

/* Bursts that the queue absorbs, as it does the steps of any real loop. */
static void measure_bursts(void) {
    const long steps = 5000;
    comparison burst = {
        .name = "five values, loop's thread / fprintf", .unit = "ns", .target = 0.25};
    const char *folder = scratch_folder();
    th_run *run = open_run(folder, NULL);
    FILE *file = open_baseline();
    for (int round = 0; round < MOST_ROUNDS; round++) {
        settle();
        double baseline = time_steps(NULL, file, steps).thread_ns;
        settle();
        add_round(&burst, time_steps(run, NULL, steps).thread_ns, baseline);
    }
    fclose(file);
    close_run(run, folder);
    print_comparison(&burst);
}

static void measure_saturation(void) {
    const long steps = 500000;
    comparison loop = {.name = "five values, loop's thread, writer saturated / fprintf",
                       .unit = "ns",
                       .target = 0.25};
    comparison sustained = {.name = "five values, sustained / fprintf", .unit = "ns", .target = 1};
    for (int round = 0; round < ROUNDS; round++) {
        FILE *file = open_baseline();
        cost baseline = time_steps(NULL, file, steps);
        fclose(file);
        /* The first batch fills the queue, so the second runs at the writer's pace throughout. */
        const char *folder = scratch_folder();
        th_run *run = open_run(folder, NULL);
        log_steps(run, steps / 5);
        cost ours = time_steps(run, NULL, steps);
        close_run(run, folder);
        add_round(&loop, ours.thread_ns, baseline.thread_ns);
        add_round(&sustained, ours.wall_ns, baseline.wall_ns);
    }
    print_comparison(&loop);
    print_comparison(&sustained);
}

/* As a real loop pays it: 5 ms between steps, after which the caches are cold. */
static void measure_paced(void) {
    enum {
        STEPS = 60
    };
    comparison paced = {.name = "five values, 5 ms apart / fprintf", .unit = "us", .target = 1};
    const char *folder = scratch_folder();
    th_run *run = open_run(folder, NULL);
    FILE *file = open_baseline();
    log_steps(run, 100);
    for (int round = 0; round < ROUNDS; round++) {
        double totals[2] = {0, 0};
        for (int turn = 0; turn < 2 * STEPS; turn++) {
            usleep(5000);
            wall_seconds(); /* the timer's own code is not part of either */
            double start = wall_seconds();
            if (turn % 2 == 0) {
                log_steps(run, 1);
            } else {
                print_steps(file, 1);
            }
            totals[turn % 2] += wall_seconds() - start;
        }
        add_round(&paced, totals[0] * 1e6 / STEPS, totals[1] * 1e6 / STEPS);
    }
    fclose(file);
    close_run(run, folder);
    print_comparison(&paced);
}

/* In a process of its own, whose peak is not that of an earlier measurement. */
static double library_memory_mib(long steps) {
    int ends[2];
    double mebibytes = 0;
    if (pipe(ends) != 0) {
        exit(2);
    }
    if (fork() == 0) {
        double before = memory_mib("VmRSS:");
        const char *folder = scratch_folder();
        th_run *run = open_run(folder, NULL);
        log_steps(run, steps);
        mebibytes = memory_mib("VmHWM:") - before;
        close_run(run, folder);
        _exit(write(ends[1], &mebibytes, sizeof mebibytes) < 0);
    }
    close(ends[1]);
    if (read(ends[0], &mebibytes, sizeof mebibytes) != sizeof mebibytes) {
        exit(2);
    }
    close(ends[0]);
    wait(NULL);
    return mebibytes;
}

static void measure_memory(void) {
    comparison size = {
        .name = "memory after 10 million steps / 16 MiB", .unit = "MiB", .target = 1};
    comparison growth = {
        .name = "memory after 10 million steps / after 1 million", .unit = "MiB", .target = 1.05};
    double early = library_memory_mib(1000000);
    double late = library_memory_mib(10000000);
    add_round(&size, late, 16);
    add_round(&growth, late, early);
    print_comparison(&size);
    print_comparison(&growth);
}

int main(void) {
    for (size_t i = 0; i < TABLE + VALUES; i++) {
        table[i] = 3 * drand48();
    }
    measure_memory();
    measure_idle();
    measure_bursts();
    measure_saturation();
    measure_paced();
    measure_span();
    measure_background();
    return exit_code();
}
