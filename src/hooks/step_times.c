#include "step_times.h"

#include <math.h>
#include <stdio.h>

void th_step_times_init(th_step_times *times, const th_run *run) {
    times->progress = th_get_progress(run);
    times->warmup_steps = th_get_options(run)->warmup_steps;
    times->counting = times->warmup_steps == 0;
    const th_options *options = th_get_options(run);
    times->mfu_a_sample = options->flops_per_sample / fabs(options->peak_flops) / th_ranks(run);
    times->mfu_a_token = options->flops_per_token / fabs(options->peak_flops) / th_ranks(run);
}

void th_follow_warmup(th_step_times *times) {
    const th_progress *progress = times->progress;
    if (progress->steps_done <= times->warmup_steps) {
        times->start = th_totals_of(progress);
    }
    /* Counts can lag, and those of warm-up must not leak in. */
    times->start.counted_ns = progress->counted_ns;
    times->start.samples = progress->samples;
    times->start.tokens = progress->tokens;
    times->counting =
        progress->steps_done >= times->warmup_steps && progress->counted_ns == progress->busy_ns;
}

/* The least time that this share of the steps did not exceed. */
static double percentile_ms(const th_step_times *times, int64_t count, int percent) {
    int64_t rank = (count * percent + 99) / 100;
    const th_time_bucket *bucket = times->buckets;
    for (; bucket->count < rank; bucket++) {
        rank -= bucket->count;
    }
    return (double)bucket->total_ns / (double)bucket->count / 1e6;
}

typedef struct confidence {
    int percent;
    double normal; /* the two-sided quantile, for very many steps */
} confidence;

/* Student's t: exact for one and two degrees of freedom, and within 1% by Fisher's series above. */
static double student_quantile(confidence level, double freedom) {
    double share = level.percent / 100.0;
    if (freedom == 1) {
        return tan(share * acos(0.0));
    }
    if (freedom == 2) {
        return share * sqrt(2 / (1 - share * share));
    }
    double square = level.normal * level.normal;
    double first = (square + 1) / 4;
    double second = ((5 * square + 16) * square + 3) / 96;
    double third = (((3 * square + 19) * square + 17) * square - 15) / 384;
    double fourth =
        ((((79 * square + 776) * square + 1482) * square - 1920) * square - 945) / 92160;
    return level.normal *
           (1 + (first + (second + (third + fourth / freedom) / freedom) / freedom) / freedom);
}

typedef struct summary {
    th_run *run;
    const char *prefix;
} summary;

static void put(summary out, const char *name, const char *unit, double value) {
    char full_name[TH_MAX_NAME];
    snprintf(full_name, sizeof full_name, "%s/%s", out.prefix, name);
    th_value entry = {th_declare(out.run, &TH_METRIC(.name = full_name, .unit = unit)), value};
    if (entry.metric) {
        th_report_summary(out.run, &entry, 1);
    }
}

static void put_spread(summary out, double mean, double deviation, int64_t count) {
    static const confidence levels[] = {{90, 1.644854}, {95, 1.959964}, {99, 2.575829}};
    put(out, "step_ms_std", "ms", deviation);
    for (size_t i = 0; i < sizeof levels / sizeof levels[0]; i++) {
        double margin =
            student_quantile(levels[i], (double)count - 1) * deviation / sqrt((double)count);
        char name[32];
        snprintf(name, sizeof name, "step_ms_mean_ci%d_low", levels[i].percent);
        put(out, name, "ms", fmax(mean - margin, 0));
        snprintf(name, sizeof name, "step_ms_mean_ci%d_high", levels[i].percent);
        put(out, name, "ms", mean + margin);
    }
}

static void put_rate(summary out, const char *heading, const char *noun, double rate) {
    char name[32];
    char unit[32];
    snprintf(name, sizeof name, "%s_per_sec", noun);
    snprintf(unit, sizeof unit, "%s/s", noun);
    put(out, name, unit, rate);
    if (heading) {
        th_print(out.run, "  %s %.*f %s", heading, rate < 100 ? 2 : 0, rate, unit);
    }
}

void th_step_times_report(const th_step_times *times, th_run *run, const char *prefix,
                          const char *heading) {
    static const int percents[] = {50, 90, 95, 99};
    summary out = {run, prefix};
    th_totals end = th_totals_of(times->progress);
    int64_t count = end.steps - times->warmup_steps;
    if (count <= 0) {
        return;
    }
    th_rates rates = th_rates_between(times, &times->start, &end);
    if (rates.has_samples) {
        put_rate(out, heading, "samples", rates.samples);
    }
    if (rates.has_tokens) {
        put_rate(out, heading, "tokens", rates.tokens);
    }
    if (rates.has_mfu) {
        put(out, "mfu", NULL, rates.mfu);
    }
    double mean_ns = (double)(end.busy_ns - times->start.busy_ns) / (double)count;
    double percentiles[4];
    put(out, "timed_steps", NULL, (double)count);
    put(out, "step_ms", "ms", mean_ns / 1e6);
    for (size_t i = 0; i < 4; i++) {
        char name[32];
        snprintf(name, sizeof name, "step_ms_p%d", percents[i]);
        percentiles[i] = percentile_ms(times, count, percents[i]);
        put(out, name, "ms", percentiles[i]);
    }
    if (count > 1) {
        double offset = mean_ns - (double)times->first_ns;
        double variance = (times->squares - (double)count * offset * offset) / (double)(count - 1);
        put_spread(out, mean_ns / 1e6, sqrt(fmax(variance, 0)) / 1e6, count);
    }
    if (heading) {
        th_print(run, "  %s %.4g ms a step over %lld steps; p50 %.4g, p90 %.4g, p95 %.4g, p99 %.4g",
                 heading, mean_ns / 1e6, (long long)count, percentiles[0], percentiles[1],
                 percentiles[2], percentiles[3]);
    }
    if (heading && rates.has_mfu) {
        th_print(run, "  %s %.1f%% MFU", heading, 100 * rates.mfu);
    }
}
