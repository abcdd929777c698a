/* The boundary's two halves, the causes of endings, and a resume point in a live run. */
#include "folder/status_file.h"
#include "harness.h"
#include "run/run.h"

CASE(the_halves_do_what_next_does) {
    double weight = 0;
    th_run *run = OPEN(.max_steps = 5, .checkpoint_every = "2", .keep_last = 9);
    keep_number(run, "weight", &weight);
    while (th_begin_step(run)) {
        th_log(run, "loss", ++weight);
        assert_int_equal(th_end_step(run), weight < 5);
    }
    close_with(run, TH_FINISHED);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "1 2 3 4 5");
    assert_string_equal(checkpoints(), "2 4 5");
}

CASE(what_changes_between_the_halves_is_not_in_the_checkpoint) {
    double weight = 1;
    th_run *run = OPEN(.checkpoint_every = "1");
    keep_number(run, "weight", &weight);
    assert_true(th_begin_step(run) && th_end_step(run) && th_end_step(run));
    weight = 2;
    th_log(run, "between", 3);
    assert_true(th_begin_step(run));
    assert_int_equal(th_step(run), 2);
    assert_false(th_begin_step(run));
    assert_has(close_with(run, TH_FAILED), "call th_end_step first");
    assert_near(recorded(TH_RECORD_STEP, 1, "between"), 3);

    run = OPEN();
    keep_number(run, "weight", &weight);
    assert_true(th_restore(run));
    assert_near(weight, 1);
    close_with(run, TH_FINISHED);
}

static void expect_cause(th_run *run, double loss, th_cause cause, const char *name) {
    while (th_next(run)) {
        th_log(run, "loss", loss);
    }
    const th_ending *ending = th_get_ending(run);
    assert_int_equal(ending->size, sizeof *ending);
    assert_int_equal(ending->cause, cause);
    close_with(run, (int)ending->outcome);
    th_status status;
    assert_true(th_read_status("run", &status));
    assert_string_equal(status.run.cause, name);
}

CASE(each_ending_has_its_cause) {
    expect_cause(OPEN(.stop_at = 2), 1, TH_BY_STOP_AT, "stop_at");
    expect_cause(OPEN(), NAN, TH_BY_NONFINITE, "nonfinite");
    expect_cause(OPEN(.max_steps = 4), 1, TH_BY_LIMIT, "limit");
    th_run *run = OPEN();
    th_stop(run, "the file STOP");
    expect_cause(run, 1, TH_BY_PROGRAM, "program");
}

static void take_steps(th_run *run, double *weight, int steps) {
    for (int i = 0; i < steps; i++) {
        assert_true(th_begin_step(run));
        th_log(run, "loss", ++*weight);
        th_end_step(run);
    }
}

CASE(a_resume_point_can_be_applied_in_a_live_run) {
    double weight = 0;
    th_run *run = OPEN(.max_steps = 6, .checkpoint_every = "3");
    keep_number(run, "weight", &weight);
    th_remember(run, "copy", &weight, sizeof weight);
    take_steps(run, &weight, 5);

    th_error error;
    th_checkpoint_reader reader;
    run->launch.own = true;
    th_saver_wait(&run->saver);
    assert_int_equal(th_reader_open(&reader, "run/checkpoints/step-0000000003", 3, &error),
                     TH_SOUND);
    assert_true(th_apply_resume_point(run, &reader.manifest, &error));
    th_reader_close(&reader);
    assert_near(weight, 3);
    take_steps(run, &weight, 3);
    close_with(run, TH_FINISHED);

    th_buffer log = {0};
    assert_true(th_read_file("run/dllogger.json", 1 << 20, &log));
    assert_int_equal(count_in(th_buffer_text(&log), "\"loss\": 4.0"), 1);
    assert_int_equal(count_in(th_buffer_text(&log), "\"step\": [0, "), 6);
    assert_string_equal(checkpoints(), "3 6");
    th_buffer_free(&log);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_halves_do_what_next_does),
        TEST(what_changes_between_the_halves_is_not_in_the_checkpoint),
        TEST(each_ending_has_its_cause),
        TEST(a_resume_point_can_be_applied_in_a_live_run),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
