/* Counts, durations and cadences, as people type them. A parser's message says what is wrong and
 * gives a valid example; the caller adds the option's name and value. */
#ifndef TH_FORMATS_CADENCE_H
#define TH_FORMATS_CADENCE_H

#include <trainhooks/base.h>

/* The most that a count can be: sums of a few stay exact in a double. */
#define TH_MAX_COUNT INT64_C(1000000000000000)

/* "never", "none", "off" and the like. */
bool th_means_never(const char *text);

bool th_means_auto(const char *text);

/* A finite number of at least 0: "0.5", "3.1e14", "1_000". */
bool th_read_real(const char *text, double *value, th_error *error);

/* A whole number from 0 to `most`: "5000", "5_000", "5e3", "5k". */
bool th_read_count(const char *text, int64_t most, int64_t *count, th_error *error);

/* More than nothing and at most 100 years: "90s", "1.5h", "1 day, 2 hours", "1-00:30:00". */
bool th_read_duration(const char *text, int64_t *nanoseconds, th_error *error);

typedef enum th_cadence_unit {
    TH_CADENCE_NEVER,
    TH_CADENCE_END,
    TH_CADENCE_STEPS,
    TH_CADENCE_EPOCHS,
    TH_CADENCE_TIME,
    TH_CADENCE_AUTO /* only the option checkpoint_every can be */
} th_cadence_unit;

typedef struct th_cadence {
    th_cadence_unit unit;
    int64_t amount; /* nanoseconds, for time */
} th_cadence;

/* "100", "100 steps", "every epoch", a duration, "end" or "never". */
bool th_read_cadence(const char *text, th_cadence *cadence, th_error *error);

#endif
