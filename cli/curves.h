/* A folder's scalars, thinned to constant memory. Each bin of steps keeps its lowest and highest
 * value beside its mean, so no spike is lost. */
#ifndef TH_CLI_CURVES_H
#define TH_CLI_CURVES_H

#include "scalars.h"

#define CURVE_BINS 512
#define MOST_CURVES 2048 /* later ones keep only their last value */

/* The distribution of step times has eight bins to each doubling, from a nanosecond. */
#define TIME_BINS 400
#define TIME_BINS_A_DOUBLING 8

typedef struct bin {
    double lowest;
    double highest;
    double total;
    double step_total;
    uint32_t count;
    uint32_t bad_count; /* of values that are not finite */
} bin;

typedef struct curve {
    int64_t first_step;
    int64_t last_step;
    double last_value;
    int shift; /* a bin is 2^shift steps */
    bool is_step_time;
    bin *bins;
} curve;

typedef struct curves {
    scalar_reader reader;
    th_buffer items; /* a curve for each of the reader's series */
    double time_counts[TIME_BINS];
} curves;

/* Gets `self` ready for read_scalars or read_new_lines. It must not move afterwards. */
void start_curves(curves *self, const char *folder);

/* Returns NULL if there is none of that name. */
const curve *find_curve(const curves *self, const char *name);

/* The bin's first step. */
double step_of_bin(const curve *self, size_t index);

/* Puts the values of `part` into `whole`. */
void merge_bin(bin *whole, const bin *part);

/* The metric that the run calls its loss, or else the first that is most clearly named like one. */
const char *loss_name(const curves *self);

void free_curves(curves *self);

#endif
