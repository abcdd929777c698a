#include "measure.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static bool missed;

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

double wall_seconds(void) {
    return seconds_on(CLOCK_MONOTONIC);
}

double thread_seconds(void) {
    return seconds_on(CLOCK_THREAD_CPUTIME_ID);
}

double process_seconds(void) {
    return seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

double memory_mib(const char *key) {
    char line[256];
    double kibibytes = 0;
    FILE *file = fopen("/proc/self/status", "r");
    while (file && fgets(line, sizeof line, file)) {
        if (strncmp(line, key, strlen(key)) == 0) {
            kibibytes = strtod(line + strlen(key), NULL);
        }
    }
    if (file) {
        fclose(file);
    }
    return kibibytes / 1024;
}

const char *scratch_folder(void) {
    static char path[32];
    snprintf(path, sizeof path, "bench-XXXXXX");
    if (!mkdtemp(path)) {
        perror("can't make a folder here");
        exit(2);
    }
    return path;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void remove_tree(const char *path) {
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

void add_round(comparison *figures, double ours, double baseline) {
    figures->ours[figures->rounds] = ours;
    figures->baseline[figures->rounds++] = baseline;
}

static int ascending(const void *left, const void *right) {
    double first = *(const double *)left;
    double second = *(const double *)right;
    return (first > second) - (first < second);
}

static double sort_for_median(double *values, size_t count) {
    qsort(values, count, sizeof(double), ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void print_comparison(const comparison *figures) {
    comparison sorted = *figures;
    size_t rounds = figures->rounds;
    double ratios[MOST_ROUNDS] = {0};
    for (size_t i = 0; i < rounds; i++) {
        ratios[i] = figures->ours[i] / figures->baseline[i];
    }
    double ratio = sort_for_median(ratios, rounds);
    printf("%-62s %8.4g / %-8.4g %-3s %7.3gx (%.3g to %.3g)", figures->name,
           sort_for_median(sorted.ours, rounds), sort_for_median(sorted.baseline, rounds),
           figures->unit, ratio, ratios[0], ratios[rounds - 1]);
    if (figures->target > 0) {
        printf("  target %g: %s", figures->target, ratio <= figures->target ? "met" : "MISSED");
        missed |= !(ratio <= figures->target);
    }
    printf("\n");
    fflush(stdout);
}

int exit_code(void) {
    return missed;
}
