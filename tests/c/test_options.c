/* Options, the environment, and the limits on names. */
#include <unistd.h>

#include "harness.h"

CASE(refusals_name_the_option_the_value_and_an_example) {
    assert_has(REFUSAL(.log_every = "often"), "option log_every is \"often\"");
    assert_has(REFUSAL(.log_every = "often"), "100 steps");
    assert_has(REFUSAL(.max_time = "90"), "option max_time is \"90\": 90 needs a unit");
    assert_has(REFUSAL(.max_steps = -1), "option max_steps is \"-1\"");
    assert_has(REFUSAL(.keep_last = TH_NONE), "at least 1");
    assert_has(REFUSAL(.best_metric = "eval/loss"), "min:eval/loss");
    assert_has(REFUSAL(.on_nonfinite = "explode"), "`fail`, `warn` or `ignore`");
    assert_has(REFUSAL(.agree_every = "5s"), "in steps");
    assert_has(REFUSAL(.min_delta = NAN), "option min_delta is \"NaN\"");
    assert_has(REFUSAL(.eval_every = "auto"), "option eval_every is \"auto\"");
    assert_has(REFUSAL(.flops_per_sample = 1e9), "peak_flops");
    assert_has(REFUSAL(.batch_size = 20, .dataset_size = 10, .drop_last = true), "leaves nothing");
    assert_has(REFUSAL(.broadcast_root = 1), "from 0 to 0");
    assert_has(refusal_of(&TH_OPTIONS(.dir = " ")), "option dir is missing");
    assert_has(refusal_of(NULL), "NULL");
    assert_int_not_equal(access("run", F_OK), 0);
}

CASE(without_an_error_struct_the_message_goes_to_stderr) {
    write_text("file", "");
    assert_null(th_open(&TH_OPTIONS(.dir = "file/run"), NULL));
    assert_has(console(), "trainhooks: error: can't make the run folder (option dir)");
}

CASE(zero_is_the_default_and_none_is_zero) {
    th_run *run =
        OPEN(.warmup_steps = TH_NONE, .best_metric = " MAX : eval/top 1 ", .benchmark = "Off");
    const th_options *options = th_get_options(run);
    assert_int_equal(options->warmup_steps, 0);
    assert_int_equal(options->keep_last, 3);
    assert_int_equal(options->max_steps, TH_UNSET);
    assert_string_equal(options->benchmark, "off");
    assert_string_equal(th_get_goal(run)->metric, "eval/top 1");
    assert_true(th_get_goal(run)->maximize);
    close_with(run, 0);
}

CASE(the_environment_overrides_the_program_and_says_so) {
    setenv("TRAINHOOKS_MAX_STEPS", " 3 ", 1);
    setenv("TRAINHOOKS_WARMUP_STEPS", "0", 1);
    setenv("TRAINHOOKS_SEED", "9007199254740993", 1);
    setenv("TRAINHOOKS_QUIET", "No", 1);
    setenv("TRAINHOOKS_LOG_EVERY", "", 1);
    setenv("TRAINHOOKS_MAX_EPOCS", "1", 1);
    th_run *run = OPEN(.max_steps = 100, .log_every = "2", .quiet = true);
    assert_int_equal(th_get_options(run)->warmup_steps, 0);
    assert_int_equal(th_get_options(run)->seed, 9007199254740993);
    while (th_next(run)) {
        th_log(run, "loss", 1);
    }
    close_with(run, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "2 3");
    assert_has(console(), "from the environment: TRAINHOOKS_MAX_STEPS= 3 ");
    assert_has(console(), "TRAINHOOKS_MAX_EPOCS is not an option, and is ignored; did you mean "
                          "TRAINHOOKS_MAX_EPOCHS?");
    setenv("TRAINHOOKS_MAX_STEPS", "1,5", 1);
    assert_has(REFUSAL(.seed = 1), "option max_steps (from TRAINHOOKS_MAX_STEPS) is \"1,5\"");
    clearenv();
}

CASE(a_struct_from_an_older_header_works_and_a_newer_one_is_refused) {
    th_options older = TH_OPTIONS(.dir = "run", .max_steps = 1, .keep_last = -5);
    older.size = offsetof(th_options, max_epochs);
    close_with(open_recorded(older), 0);
    struct {
        th_options known;
        int64_t added;
    } newer = {{.size = sizeof newer, .dir = "run"}, 1};
    assert_has(refusal_of(&newer.known), "matches the header");
}

CASE(a_folder_has_one_live_run) {
    th_run *run = OPEN(.max_steps = 1);
    assert_has(REFUSAL(.max_steps = 1), "is in use by process");
    close_with(run, 0);
    close_with(OPEN(.max_steps = 1), 0);
}

static const char *failure_after_logging(const char *name) {
    th_run *run = OPEN(.max_steps = 5);
    while (th_next(run)) {
        th_log(run, name, 1);
    }
    assert_int_equal(th_step(run), 1);
    return close_with(run, 1);
}

CASE(names_past_the_limits_fail_the_run) {
    char name[TH_MAX_NAME + 2] = "";
    memset(name, 'x', TH_MAX_NAME + 1);
    assert_has(failure_after_logging(name), "longer than 256 bytes");
    assert_has(failure_after_logging("caf\xe9"), "not UTF-8");
    assert_has(failure_after_logging(""), "empty");
    assert_has(failure_after_logging(NULL), "empty");
    th_run *run = OPEN(.log_every = "never");
    for (int i = 0; th_next(run); i++) {
        snprintf(name, sizeof name, "loss at %d", i);
        th_log(run, name, 1);
    }
    assert_has(close_with(run, 1), "limit of 16384 names");
}

CASE(calls_that_come_too_late_say_so) {
    double number = 0;
    th_run *run = OPEN(.max_steps = 5);
    while (th_next(run)) {
        keep_number(run, "late", &number);
    }
    assert_has(close_with(run, 1), "th_keep comes too late");
    run = OPEN(.max_steps = 5);
    th_add_hook(run, &TH_HOOK(.name = "mine", .every = "sometimes"));
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "hook \"mine\" is \"sometimes\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(refusals_name_the_option_the_value_and_an_example),
        TEST(without_an_error_struct_the_message_goes_to_stderr),
        TEST(zero_is_the_default_and_none_is_zero),
        TEST(the_environment_overrides_the_program_and_says_so),
        TEST(a_struct_from_an_older_header_works_and_a_newer_one_is_refused),
        TEST(a_folder_has_one_live_run),
        TEST(names_past_the_limits_fail_the_run),
        TEST(calls_that_come_too_late_say_so),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
