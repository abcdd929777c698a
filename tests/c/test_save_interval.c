/* checkpoint_every=auto. */
#include "harness.h"

#include "control/save_interval.h"

static double chosen(double cost, double durable, double run_seconds, int crashes) {
    th_save_facts facts = {(int64_t)(cost * 1e9), (int64_t)(durable * 1e9), run_seconds, crashes};
    return (double)th_best_save_interval(facts) / 1e9;
}

CASE(the_interval_is_young_and_dalys_within_its_bounds) {
    assert_near(chosen(0.5, 2, 7200, 2), 60);
    assert_near(chosen(0.5, 2, 100, 0), sqrt(86400));
    assert_near(chosen(10, 20, 100, 0), 600);
    assert_near(chosen(60, 100, 100, 0), 1200); /* 5% of the time */
    assert_near(chosen(0.5, 90, 7200, 2), 90);
    assert_near(chosen(0.001, 0.01, 5, 3), 10);
    assert_near(chosen(0.001, 0.01, 5, 0), 60);
    assert_near(chosen(0, 5000, 0, 0), 600); /* a guess never lengthens it */
}

static void train_for(int seconds, int code) {
    double weight = 0;
    th_run *run = OPEN(.max_steps = seconds, .keep_last = 100);
    keep_number(run, "weight", &weight);
    while (th_next(run)) {
        pass_ms(1000);
    }
    close_with(run, code);
}

CASE(a_run_saves_by_itself_and_says_how_often) {
    train_for(200, 0);
    assert_true(count_in(checkpoints(), " ") >= 1);
    assert_has(console(), "until a save has been timed");
    assert_in_range(count_in(console(), "saving every"), 1, 3);
}

CASE(a_crash_before_the_first_checkpoint_brings_that_forward) {
    make_folder("run");
    write_text("run/status.json", "{\"state\": \"running\", \"step\": 60, \"crashes\": 1,"
                                  " \"seconds\": {\"useful_steps\": 120}}");
    train_for(15, 0);
    assert_string_equal(checkpoints(), "10 15");
    assert_has(console(), "the run has had 2 crashes in 2 minutes");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_interval_is_young_and_dalys_within_its_bounds),
        TEST(a_run_saves_by_itself_and_says_how_often),
        TEST(a_crash_before_the_first_checkpoint_brings_that_forward),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
