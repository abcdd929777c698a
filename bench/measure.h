/* What the benchmarks share: clocks, medians, scratch folders and the table of results. */
#ifndef MEASURE_H
#define MEASURE_H

#include <stdbool.h>
#include <stddef.h>

double wall_seconds(void);
double thread_seconds(void);
double process_seconds(void);

/* A figure of /proc/self/status, such as "VmRSS:", in MiB. */
double memory_mib(const char *key);

/* A new folder under the working directory, so that the disk to measure can be chosen. */
const char *scratch_folder(void);
void remove_tree(const char *path);

/* One figure of ours and its baseline, measured in turn in each round. */
enum {
    MOST_ROUNDS = 64
};

typedef struct comparison {
    const char *name;
    const char *unit;
    double target; /* the most that the ratio may be, or 0 for none */
    size_t rounds;
    double ours[MOST_ROUNDS];
    double baseline[MOST_ROUNDS];
} comparison;

void add_round(comparison *figures, double ours, double baseline);

/* Prints the medians, and the median and range of the rounds' ratios. */
void print_comparison(const comparison *figures);

/* 1 if any target was missed. */
int exit_code(void);

#endif
