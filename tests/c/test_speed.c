/* Speed figures, on the fake clock. */
#include <unistd.h>

#include "harness.h"

static void run_steps(th_run *run, const double *milliseconds, size_t count) {
    for (size_t i = 0; th_next(run); i++) {
        pass_ms(milliseconds[i % count]);
        th_log(run, "loss", 1);
    }
    close_with(run, 0);
}

CASE(throughput_is_work_over_time) {
    run_steps(OPEN(.max_steps = 4, .batch_size = 100, .warmup_steps = TH_NONE, .log_every = "4"),
              (double[]){100, 100, 100, 500}, 4);
    assert_near(recorded(TH_RECORD_STEP, 4, "perf/samples_per_sec"), 500);
    assert_near(summary("perf/samples_per_sec"), 500);
    assert_near(summary("perf/step_ms"), 200);
}

static void wait_for_data(th_run *run, void *user) {
    (void)run, (void)user;
    pass_ms(100);
}

CASE(waiting_for_data_is_step_time) {
    th_run *run = OPEN(.max_steps = 3, .batch_size = 100, .warmup_steps = TH_NONE);
    th_add_hook(run, &TH_HOOK(.before_step = wait_for_data));
    run_steps(run, (double[]){100}, 1);
    assert_near(summary("perf/samples_per_sec"), 500);
}

CASE(the_first_window_is_as_long_as_it_was) {
    run_steps(OPEN(.max_steps = 1, .warmup_steps = TH_NONE, .log_every = "10"), (double[]){1000},
              1);
    assert_near(recorded(TH_RECORD_STEP, 1, "perf/step_ms"), 1000);
    run_steps(OPEN(.max_steps = 20, .console_every = "10"), (double[]){1000}, 1);
    assert_near(recorded_pace(2).step_seconds, 1);
    assert_near(recorded_pace(10).step_seconds, 1);
}

CASE(a_percentile_is_a_percentile) {
    run_steps(OPEN(.max_steps = 100, .warmup_steps = TH_NONE),
              (double[]){10, 10, 10, 10, 110, 10, 10, 10, 10, 10}, 10);
    assert_near(summary("perf/step_ms_p50"), 10);
    assert_near(summary("perf/step_ms_p90"), 10);
    assert_near(summary("perf/step_ms_p95"), 110);
    assert_near(summary("perf/step_ms_p99"), 110);
    double deviation = sqrt(90000 / 99.0);
    assert_near(summary("perf/step_ms_std"), deviation);
    /* Student's t for 99 degrees of freedom, from tables. */
    assert_within(summary("perf/step_ms_mean_ci90_high"), 20 + 1.6604 * deviation / 10, 1e-4);
    assert_within(summary("perf/step_ms_mean_ci95_high"), 20 + 1.9842 * deviation / 10, 1e-4);
    assert_within(summary("perf/step_ms_mean_ci99_low"), 20 - 2.6264 * deviation / 10, 1e-4);
}

CASE(few_steps_give_wide_bounds) {
    static const double quantiles[] = {12.706, 4.303, 3.182, 2.776};
    for (int steps = 2; steps <= 5; steps++) {
        run_steps(OPEN(.max_steps = steps, .warmup_steps = TH_NONE, .checkpoint_every = "never"),
                  (double[]){10, 12}, 2);
        double margin = summary("perf/step_ms_mean_ci95_high") - summary("perf/step_ms");
        assert_within(margin, quantiles[steps - 2] * summary("perf/step_ms_std") / sqrt(steps),
                      0.01);
    }
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

CASE(percentiles_are_within_one_percent_at_any_scale) {
    enum {
        STEPS = 1000
    };
    double times[STEPS];
    uint64_t seed = 4;
    for (int power = -3; power <= 6; power += 3) {
        for (size_t i = 0; i < STEPS; i++) {
            times[i] = pow(10, power + (double)(next_random(&seed) % 1000) / 1000);
        }
        run_steps(OPEN(.max_steps = STEPS, .warmup_steps = TH_NONE, .checkpoint_every = "never",
                       .quiet = true),
                  times, STEPS);
        qsort(times, STEPS, sizeof(double), ascending);
        assert_within(summary("perf/step_ms_p50"), times[499], 0.01);
        assert_within(summary("perf/step_ms_p90"), times[899], 0.01);
        assert_within(summary("perf/step_ms_p99"), times[989], 0.01);
    }
}

CASE(warm_up_is_logged_but_not_timed) {
    run_steps(OPEN(.max_steps = 5, .warmup_steps = 2), (double[]){1, 2, 4, 8, 16}, 5);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "1 2 3 4 5");
    assert_string_equal(steps_with(TH_RECORD_STEP, "perf/step_ms"), "3 4 5");
    assert_near(summary("perf/step_ms"), (4 + 8 + 16) / 3.0);
}

CASE(with_too_few_steps_the_figures_are_absent) {
    run_steps(OPEN(.max_steps = 20, .batch_size = 1), (double[]){1}, 1);
    assert_near(summary("perf/samples_per_sec"), ABSENT);
    assert_near(summary("perf/step_ms"), ABSENT);
    assert_near(summary("perf/step_ms_p50"), ABSENT);
    run_steps(OPEN(.max_steps = 41), (double[]){1}, 1);
    assert_near(summary("perf/step_ms"), 1);
    assert_near(summary("perf/step_ms_std"), ABSENT);
    assert_near(summary("perf/samples_per_sec"), ABSENT);
}

CASE(a_step_can_report_its_own_counts) {
    th_run *run = OPEN(.max_steps = 2, .batch_size = 10, .warmup_steps = TH_NONE,
                       .flops_per_token = 1e6, .peak_flops = 1e10);
    while (th_next(run)) {
        pass_ms(500);
        th_count(run, th_step(run) == 2 ? 4 : TH_UNSET, 1000 * th_step(run));
    }
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_STEP, 2, "perf/samples_per_sec"), 8);
    assert_near(summary("perf/samples_per_sec"), 14);
    assert_near(summary("perf/tokens_per_sec"), 3000);
    assert_near(summary("perf/mfu"), 0.3);
}

CASE(pauses_are_left_out_of_the_step_time) {
    th_run *run = OPEN(.max_steps = 3, .warmup_steps = TH_NONE);
    const th_progress *progress = th_get_progress(run);
    while (th_next(run)) {
        pass_ms(4);
        th_eval_begin(run);
        pass_ms(1000);
        th_eval_end(run);
        th_samples_begin(run);
        pass_ms(100);
        th_samples_end(run);
        pass_ms(6);
    }
    assert_int_equal(progress->eval_ns, 3000000000);
    assert_int_equal(progress->samples_ns, 300000000);
    close_with(run, 0);
    assert_near(summary("perf/step_ms"), 10);
}

CASE(a_resumed_run_shows_the_same_speed_and_time_left) {
    for (int launch = 0; launch < 2; launch++) {
        th_run *run =
            OPEN(.max_steps = 20000, .batch_size = 32, .log_every = "100", .console_every = "100");
        pass_ms(60000);
        while (th_next(run)) {
            pass_ms(10);
            if (th_step(run) == 10000 + 200 * launch) {
                th_stop(run, NULL);
            }
        }
        close_with(run, 75);
        int64_t step = 10000 + 100 * launch;
        assert_near(recorded(TH_RECORD_STEP, step, "perf/samples_per_sec"), 3200);
        assert_near(recorded_pace(step).samples_per_second, 3200);
        assert_near(recorded_pace(step).seconds_left, (double)(20000 - step) / 100);
    }
}

CASE(a_benchmark_reports_under_its_mode_and_spares_the_training_run) {
    run_steps(OPEN(.max_steps = 3), (double[]){1}, 1);
    th_run *run =
        OPEN(.batch_size = 8, .eval_every = "1", .benchmark = "Inference", .benchmark_steps = 50);
    while (th_next(run)) {
        assert_false(th_due(run, TH_EVAL));
        pass_ms(th_step(run) <= 20 ? 100 : 4);
    }
    close_with(run, 0);
    assert_near(summary("inference/timed_steps"), 50);
    assert_near(summary("inference/samples_per_sec"), 2000);
    assert_near(summary("inference/step_ms_p99"), 4);
    assert_string_equal(checkpoints(), "3");
    assert_int_equal(access("run/benchmark-inference/dllogger.json", F_OK), 0);
    run_steps(OPEN(.benchmark = "train"), (double[]){5}, 1);
    assert_near(summary("train/step_ms"), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(throughput_is_work_over_time),
        TEST(waiting_for_data_is_step_time),
        TEST(the_first_window_is_as_long_as_it_was),
        TEST(a_percentile_is_a_percentile),
        TEST(few_steps_give_wide_bounds),
        TEST(percentiles_are_within_one_percent_at_any_scale),
        TEST(warm_up_is_logged_but_not_timed),
        TEST(with_too_few_steps_the_figures_are_absent),
        TEST(a_step_can_report_its_own_counts),
        TEST(pauses_are_left_out_of_the_step_time),
        TEST(a_resumed_run_shows_the_same_speed_and_time_left),
        TEST(a_benchmark_reports_under_its_mode_and_spares_the_training_run),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
