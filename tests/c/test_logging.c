/* Which values are written when, and the figures made from them. */
#include "harness.h"

static void log_steps(th_run *run, double milliseconds) {
    while (th_next(run)) {
        pass_ms(milliseconds);
        th_log(run, "loss", (double)th_step(run));
    }
    close_with(run, 0);
}

CASE(step_cadences_fire_on_multiples_and_on_the_last_step) {
    log_steps(OPEN(.max_steps = 7, .log_every = "3 steps"), 1);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "3 6 7");
    log_steps(OPEN(.max_steps = 13, .log_every = "3 steps"), 1);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "9 12 13");
    log_steps(OPEN(.max_epochs = 5, .log_every = "2 epochs", .steps_per_epoch = 4), 1);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "16 20");
}

CASE(time_cadences_fire_once_the_interval_has_passed) {
    log_steps(OPEN(.max_steps = 11, .log_every = "2.5s"), 1000);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "4 7 10 11");
}

CASE(a_time_cadence_carries_its_wait_across_a_restart) {
    for (int launch = 0; launch < 2; launch++) {
        th_run *run = OPEN(.log_every = "10s");
        for (int steps = 1; th_next(run); steps++) {
            pass_ms(1000);
            th_log(run, "loss", 1);
            if (steps == 7) {
                th_stop(run, NULL);
            }
        }
        close_with(run, 75);
    }
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "11");
}

CASE(values_in_any_order_land_under_their_own_names) {
    enum {
        NAMES = 6,
        STEPS = 300
    };
    static double expected[STEPS + 1][NAMES];
    uint64_t seed = 3;
    char name[8]; /* one buffer for all, as a loop that formats its names has */
    th_run *run = OPEN(.max_steps = STEPS);
    while (th_next(run)) {
        for (int i = 0; i < NAMES; i++) {
            expected[th_step(run)][i] = ABSENT;
        }
        double totals[NAMES] = {0};
        int counts[NAMES] = {0};
        for (uint64_t left = next_random(&seed) % 9; left > 0; left--) {
            uint64_t which = next_random(&seed) % NAMES;
            snprintf(name, sizeof name, "m%d", (int)which);
            double value = (double)(next_random(&seed) % 1000);
            totals[which] += value;
            expected[th_step(run)][which] = totals[which] / ++counts[which];
            th_log(run, which == 0 ? "m0" : name, value);
        }
    }
    close_with(run, 0);
    for (int i = 0; i < NAMES * STEPS; i++) {
        snprintf(name, sizeof name, "m%d", i % NAMES);
        assert_near(recorded(TH_RECORD_STEP, i / NAMES + 1, name),
                    expected[i / NAMES + 1][i % NAMES]);
    }
}

CASE(chosen_values_and_vectors) {
    th_run *run = OPEN(.max_steps = 1, .log_metrics = "loss, norms");
    while (th_next(run)) {
        th_log(run, "other", 1);
        th_log(run, "loss", 2);
        th_log_vector(run, "norms", (double[]){3, 4}, 2);
    }
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_STEP, 1, "other"), ABSENT);
    assert_near(recorded(TH_RECORD_STEP, 1, "loss"), 2);
    assert_near(recorded(TH_RECORD_STEP, 1, "norms/1"), 4);
}

CASE(an_epochs_loss_is_its_mean_even_where_steps_are_not_written) {
    static const double losses[] = {4, 2, 1, 7};
    th_run *run = OPEN(.max_epochs = 2, .batch_size = 3, .dataset_size = 6, .log_every = "never",
                       .perplexity = true);
    while (th_next(run)) {
        th_log(run, "loss", losses[th_step(run) - 1]);
        assert_int_equal(th_get_progress(run)->epoch, (th_step(run) - 1) / 2);
        th_count(run, th_step(run) == 4 ? 1 : 3, TH_UNSET);
    }
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_EPOCH, 0, "loss"), 3);
    assert_near(recorded(TH_RECORD_EPOCH, 0, "perplexity"), exp(3));
    assert_near(recorded(TH_RECORD_EPOCH, 1, "loss"), (3 * 1 + 7) / 4.0);
}

CASE(an_epochs_mean_outlives_a_restart) {
    log_steps(OPEN(.max_steps = 3, .steps_per_epoch = 5), 1);
    assert_string_equal(steps_with(TH_RECORD_EPOCH, "loss"), "");
    log_steps(OPEN(.max_steps = 5, .steps_per_epoch = 5), 1);
    assert_near(recorded(TH_RECORD_EPOCH, 0, "loss"), 3);
}

CASE(perplexity_and_bits_per_token) {
    th_run *run = OPEN(.max_steps = 2, .perplexity = true);
    while (th_next(run)) {
        th_log(run, "loss", th_step(run) == 1 ? 2 : 800);
    }
    close_with(run, 0);
    assert_within(recorded(TH_RECORD_STEP, 1, "bits_per_token"), 2.885, 1e-3);
    assert_within(recorded(TH_RECORD_STEP, 1, "perplexity"), 7.389, 1e-3);
    assert_true(recorded(TH_RECORD_STEP, 2, "perplexity") == INFINITY);
}

CASE(a_supplied_step_drives_the_run_and_is_watched) {
    int iterations = 0;
    th_run *run = OPEN(.max_steps = 3, .warmup_steps = TH_NONE);
    while (th_next(run)) {
        iterations++;
        pass_ms(1);
        th_log(run, "loss", iterations);
        th_set_step(run, iterations <= 20 ? 1 : iterations <= 45 ? 2 : 3);
        assert_int_equal(count_in(console(), "stood still"), iterations > 41);
    }
    close_with(run, 0);
    assert_has(console(), "stood still at 2 for 20 iterations");
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "1 2 3");
    assert_near(recorded(TH_RECORD_STEP, 2, "perf/step_ms"), 20);
}

CASE(a_supplied_step_must_not_go_backwards) {
    th_run *run = OPEN(.max_steps = 30);
    while (th_next(run)) {
        th_set_step(run, th_step(run) == 1 ? 10 : 5);
    }
    assert_has(close_with(run, 1), "given 5 after step 10");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(step_cadences_fire_on_multiples_and_on_the_last_step),
        TEST(time_cadences_fire_once_the_interval_has_passed),
        TEST(a_time_cadence_carries_its_wait_across_a_restart),
        TEST(values_in_any_order_land_under_their_own_names),
        TEST(chosen_values_and_vectors),
        TEST(an_epochs_loss_is_its_mean_even_where_steps_are_not_written),
        TEST(an_epochs_mean_outlives_a_restart),
        TEST(perplexity_and_bits_per_token),
        TEST(a_supplied_step_drives_the_run_and_is_watched),
        TEST(a_supplied_step_must_not_go_backwards),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
