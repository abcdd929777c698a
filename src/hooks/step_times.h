/* The steps after warm-up, in constant memory: for the speed and benchmark hooks. */
#ifndef TH_HOOKS_STEP_TIMES_H
#define TH_HOOKS_STEP_TIMES_H

#include "standard.h"

/* Each doubling of time has 128 buckets, so two times in one bucket differ by less than 0.8%. */
#define TH_FINE_BITS 7
#define TH_TIME_BUCKETS ((64 - TH_FINE_BITS) << TH_FINE_BITS)

/* Totals at one moment. A figure for a stretch of steps is the difference of two. */
typedef struct th_totals {
    int64_t steps;
    int64_t busy_ns;
    int64_t counted_ns;
    double samples;
    double tokens;
} th_totals;

static inline th_totals th_totals_of(const th_progress *progress) {
    return (th_totals){progress->steps_done, progress->busy_ns, progress->counted_ns,
                       progress->samples, progress->tokens};
}

typedef struct th_time_bucket {
    int64_t count;
    int64_t total_ns;
} th_time_bucket;

typedef struct th_step_times {
    const th_progress *progress;
    int64_t warmup_steps;
    th_totals start; /* where timing began, and where counting did */
    bool counting;
    double mfu_a_sample; /* at one a second; positive where the options give it */
    double mfu_a_token;

    /* Squares are summed around the first time, which keeps the variance accurate. */
    int64_t first_ns;
    double squares;
    th_time_bucket buckets[TH_TIME_BUCKETS];
} th_step_times;

/* `times` starts as zeros. */
void th_step_times_init(th_step_times *times, const th_run *run);

void th_follow_warmup(th_step_times *times);

static inline size_t th_bucket_of(int64_t nanoseconds) {
    uint64_t value = nanoseconds > 0 ? (uint64_t)nanoseconds : 0;
    int shift = 63 - TH_FINE_BITS - __builtin_clzll(value | 1U << TH_FINE_BITS);
    return ((size_t)shift << TH_FINE_BITS) + (value >> shift);
}

/* Adds the step that just ended. Returns false if it was warm-up. */
static inline bool th_step_times_add(th_step_times *times) {
    const th_progress *progress = times->progress;
    if (!times->counting) {
        th_follow_warmup(times);
    }
    int64_t timed = progress->steps_done - times->warmup_steps;
    if (timed <= 0) {
        return false;
    }
    times->first_ns = timed == 1 ? progress->step_ns : times->first_ns;
    double offset = (double)(progress->step_ns - times->first_ns);
    times->squares += offset * offset;
    th_time_bucket *bucket = &times->buckets[th_bucket_of(progress->step_ns)];
    bucket->count++;
    bucket->total_ns += progress->step_ns;
    return true;
}

/* Work over time between two moments. */
typedef struct th_rates {
    double samples;
    double tokens;
    double mfu; /* a fraction of the peak */
    bool has_samples;
    bool has_tokens;
    bool has_mfu;
} th_rates;

static inline th_rates th_rates_between(const th_step_times *times, const th_totals *from,
                                        const th_totals *to) {
    double nanoseconds = (double)(to->counted_ns - from->counted_ns);
    th_rates rates = {.has_samples = nanoseconds > 0 && to->samples > 0,
                      .has_tokens = nanoseconds > 0 && to->tokens > 0};
    if (rates.has_samples) {
        rates.samples = (to->samples - from->samples) * 1e9 / nanoseconds;
        rates.has_mfu = times->mfu_a_sample > 0;
        rates.mfu = rates.samples * times->mfu_a_sample;
    }
    if (rates.has_tokens) {
        rates.tokens = (to->tokens - from->tokens) * 1e9 / nanoseconds;
    }
    if (rates.has_tokens && times->mfu_a_token > 0) {
        rates.has_mfu = true;
        rates.mfu = rates.tokens * times->mfu_a_token;
    }
    return rates;
}

/* Puts the figures in the launch's summary as PREFIX/..., and under `heading` on the console
 * unless that is NULL. With no step past warm-up there are none. */
void th_step_times_report(const th_step_times *times, th_run *run, const char *prefix,
                          const char *heading);

#endif
