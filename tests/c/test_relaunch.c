/* What a launch may do to a folder that holds an earlier one. */
#include <unistd.h>

#include "folder/status_file.h"
#include "harness.h"
#include "system/files.h"

static double weight;

typedef struct launch {
    th_options options;
    double rate;
    const char *command;
} launch;

#define LAUNCH(rate, command, ...)                                                                 \
    ((launch){TH_OPTIONS(.dir = "run", .clock = fake_clock, __VA_ARGS__), rate, command})

static th_run *start(launch given) {
    th_run *run = open_recorded(given.options);
    th_set_command(run, given.command, strlen(given.command) + 1);
    th_parameter(run, "lr", given.rate);
    th_parameter(run, "steps", (double)given.options.max_steps);
    weight = 0;
    keep_number(run, "weight", &weight);
    return run;
}

/* The score is best at step 4. */
static const char *train(launch given, int code) {
    th_run *run = start(given);
    while (th_next(run)) {
        weight += given.rate;
        th_log(run, "loss", weight);
        if (th_step(run) % 2 == 0) {
            th_log(run, "val_loss", fabs((double)th_step(run) - 4));
        }
    }
    return close_with(run, code);
}

static th_status status(void) {
    th_status found;
    assert_true(th_read_status("run", &found));
    return found;
}

CASE(another_seed_is_refused_even_under_the_same_command) {
    train(LAUNCH(1, "a", .max_steps = 9, .seed = 1, .stop_at = 3), TH_STOPPED);
    const char *refusal = train(LAUNCH(1, "a", .max_steps = 9, .seed = 2), TH_FAILED);
    assert_has(refusal, "seed was 1 and is 2");
    assert_has(refusal,
               "use another dir, or go on with the changes by setting allow_changes to \"seed\"");
    assert_string_equal(status().run.state, "stopped");
    assert_string_equal(status().launch.cause, "other_experiment");
    train(LAUNCH(1, "a", .max_steps = 9, .seed = 2, .allow_changes = "seed"), TH_FINISHED);
}

CASE(a_hyperparameter_is_refused_once_finished_or_under_another_command) {
    train(LAUNCH(0.1, "a", .max_steps = 9, .stop_at = 3), TH_STOPPED);
    assert_has(train(LAUNCH(0.3, "b", .max_steps = 9), TH_FAILED), "lr was 0.1 and is 0.3");
    train(LAUNCH(0.1, "b", .max_steps = 9), TH_FINISHED);
    assert_has(train(LAUNCH(0.3, "b", .max_steps = 9), TH_FAILED), "lr was 0.1 and is 0.3");
    assert_string_equal(status().run.state, "finished");
    /* "steps" is max_steps by another name. */
    train(LAUNCH(0.1, "c", .max_steps = 12), TH_FINISHED);
    assert_int_equal(status().step, 12);
}

CASE(a_change_that_goes_through_is_announced_and_keeps_what_came_before) {
    train(LAUNCH(1, "a", .max_steps = 30, .stop_at = 7, .checkpoint_every = "1", .keep_last = 1),
          TH_STOPPED);
    train(LAUNCH(2, "a", .max_steps = 30, .stop_at = 15, .checkpoint_every = "1",
                 .keep_best = TH_NONE),
          TH_STOPPED);
    assert_has(console(), "changed: from step 8 on, lr was 1.0 and is 2.0");
    train(LAUNCH(3, "a", .max_steps = 30, .checkpoint_every = "1"), TH_FINISHED);
    assert_near(weight, 7 + 2 * 8 + 3 * 15);
    assert_string_equal(checkpoints(), "4 7 29 30");
}

/* Takes one step as a script that records all of its arguments, and was given this one. */
static const char *step_with(launch given, const char *name, const char *value, int code) {
    th_run *run = open_recorded(given.options);
    char *end = NULL;
    double number = strtod(value, &end);
    th_set_command(run, value, strlen(value) + 1);
    if (*end) {
        th_parameter_text(run, name, value);
    } else {
        th_parameter(run, name, number);
    }
    keep_number(run, "weight", &weight);
    while (th_next(run)) {
        th_stop(run, "one step is enough");
    }
    return close_with(run, code);
}

CASE(an_argument_that_only_sets_an_option_of_the_job_may_change) {
    step_with(LAUNCH(1, "", .checkpoint_every = "2"), "interval", "2", TH_STOPPED);
    step_with(LAUNCH(1, "", .checkpoint_every = "5"), "interval", "5", TH_STOPPED);
    step_with(LAUNCH(1, "", .checkpoint_every = "7"), "interval", "6", TH_FAILED);
    assert_int_equal(rename("run", "intervals"), 0);
    step_with(LAUNCH(1, "", .max_steps = 50), "until", "None", TH_STOPPED);
    step_with(LAUNCH(1, "", .max_steps = 50, .stop_at = 40), "until", "40", TH_STOPPED);
    step_with(LAUNCH(1, "", .max_steps = 50), "until", "None", TH_STOPPED);
    step_with(LAUNCH(1, "", .max_steps = 50), "until", "40", TH_FAILED);
    assert_int_equal(rename("run", "stops"), 0);
    step_with(LAUNCH(1, "", .max_steps = 50), "num_epochs", "2", TH_STOPPED);
    step_with(LAUNCH(1, "", .max_steps = 75), "num_epochs", "3", TH_STOPPED);
    assert_int_equal(rename("run", "epochs"), 0);
    step_with(LAUNCH(1, "", .max_steps = 75), "warmup_epochs", "3", TH_STOPPED);
    step_with(LAUNCH(1, "", .max_steps = 100), "warmup_epochs", "4", TH_FAILED);
    assert_int_equal(count_in(console(), "changed: "), 0);
}

CASE(a_schedules_setting_is_not_taken_for_the_option_of_its_name) {
    step_with(LAUNCH(1, "", .max_steps = 50), "warmup_steps", "100", TH_STOPPED);
    assert_has(step_with(LAUNCH(1, "", .max_steps = 50), "warmup_steps", "500", TH_FAILED),
               "warmup_steps was 100");
    assert_int_equal(rename("run", "warmups"), 0);
    step_with(LAUNCH(1, "", .patience = 2), "patience", "2", TH_STOPPED);
    step_with(LAUNCH(1, "", .patience = 3), "patience", "3", TH_STOPPED);
    step_with(LAUNCH(1, "", .patience = 3), "patience", "4", TH_FAILED);
}

CASE(an_argument_that_is_a_path_is_compared_as_a_place) {
    launch given = LAUNCH(1, "", .max_steps = 50);
    make_folder("data");
    make_folder("other");
    step_with(given, "data", "data", TH_STOPPED);
    step_with(given, "data", "./data/", TH_STOPPED);
    step_with(given, "data", "other", TH_FAILED);
    step_with(given, "out", "run", TH_STOPPED);
    assert_int_equal(rename("run", "moved"), 0);
    given.options.dir = "moved";
    step_with(given, "out", "moved/", TH_STOPPED);
}

CASE(a_run_from_scratch_is_not_one_from_other_weights) {
    train(LAUNCH(1, "a", .max_steps = 2), TH_FINISHED);
    assert_int_equal(rename("run", "base"), 0);
    train(LAUNCH(1, "a", .max_steps = 2), TH_FINISHED);
    train(LAUNCH(1, "a", .max_steps = 3), TH_FINISHED);
    assert_has(train(LAUNCH(1, "b", .max_steps = 3, .weights_from = "base"), TH_FAILED),
               "weights_from was \"none\"");
    assert_int_equal(rename("run", "scratch"), 0);
    train(LAUNCH(1, "b", .max_steps = 2, .weights_from = "base"), TH_FINISHED);
    train(LAUNCH(1, "a", .max_steps = 3), TH_FINISHED);
    train(LAUNCH(1, "b", .max_steps = 4, .weights_from = "base"), TH_FINISHED);
    assert_near(weight, 6);
}

CASE(a_hyperparameter_that_is_new_is_a_change) {
    train(LAUNCH(1, "a", .max_steps = 3), TH_FINISHED);
    th_run *run = start(LAUNCH(1, "a", .max_steps = 3));
    th_parameter(run, "dropout", 0.5);
    assert_false(th_next(run));
    assert_has(close_with(run, TH_FAILED), "dropout was not recorded and is 0.5");
}

CASE(a_limit_below_a_stopped_run_is_pointed_out_and_finishes_nothing) {
    train(LAUNCH(1, "a", .max_steps = 9, .stop_at = 5), TH_STOPPED);
    train(LAUNCH(1, "a", .max_steps = 2, .quiet = true), TH_FINISHED);
    assert_has(console(), "warning: this run is past its limit, at step 5");
    assert_string_equal(status().run.state, "stopped");
    train(LAUNCH(1, "a", .max_steps = 9), TH_FINISHED);
    assert_near(weight, 9);
}

CASE(the_id_of_the_job_is_no_part_of_the_command) {
    setenv("SLURM_JOB_ID", "41", 1);
    train(LAUNCH(41, "--name=run-41", .max_steps = 9, .stop_at = 3), TH_STOPPED);
    setenv("SLURM_JOB_ID", "42", 1);
    train(LAUNCH(42, "--name=run-42", .max_steps = 9), TH_FINISHED);
    unsetenv("SLURM_JOB_ID");
}

CASE(a_launch_without_a_step_supersedes_nothing) {
    train(LAUNCH(1, "a", .max_steps = 9), TH_FINISHED);
    th_run *run = start(LAUNCH(1, "a", .start_from = "best"));
    assert_true(th_restore(run));
    assert_near(weight, 4);
    close_with(run, TH_FINISHED);
    train(LAUNCH(1, "a", .start_from = "best", .max_steps = 4, .keep_last = 1), TH_FINISHED);
    assert_string_equal(checkpoints(), "2 4 9");
    assert_false(th_exists("run/superseded"));
    assert_true(status().step == 9 && strcmp(status().run.state, "finished") == 0);
}

CASE(a_launch_that_takes_no_step_says_how_to_go_on) {
    train(LAUNCH(1, "a", .max_steps = 3), TH_FINISHED);
    train(LAUNCH(1, "a", .max_steps = 3, .more_steps = 5, .quiet = true), TH_FINISHED);
    assert_has(console(), "(reached max_steps), so no step is taken; to go on, raise that option");
}

CASE(retention_lasts_until_it_is_set_anew) {
    train(LAUNCH(1, "a", .max_steps = 5, .checkpoint_every = "1", .keep_last = 9), TH_FINISHED);
    train(LAUNCH(1, "a", .max_steps = 6, .checkpoint_every = "1"), TH_FINISHED);
    assert_string_equal(checkpoints(), "1 2 3 4 5 6");
    assert_has(console(), "as in the last launch: keep_last=9");
    train(LAUNCH(1, "a", .max_steps = 7, .checkpoint_every = "1", .keep_last = 2), TH_FINISHED);
    assert_string_equal(checkpoints(), "4 6 7");
}

CASE(weights_without_a_manifest_are_superseded_and_an_unfinished_save_is_cleared) {
    train(LAUNCH(1, "a", .max_steps = 3, .checkpoint_every = "1"), TH_FINISHED);
    assert_true(unlink("run/checkpoints/step-0000000001/manifest.json") == 0 &&
                unlink("run/checkpoints/step-0000000003/manifest.json") == 0);
    make_folder("run/checkpoints/step-0000000004");
    write_text("run/checkpoints/step-0000000004/state.safetensors", "cut short");
    write_text("run/checkpoints/step-0000000004/manifest.json.tmp", "");
    train(LAUNCH(1, "a", .max_steps = 3), TH_FINISHED);
    assert_true(th_exists("run/checkpoints/step-0000000001/state.safetensors"));
    assert_true(th_exists("run/superseded/0001/step-0000000003/state.safetensors"));
    assert_false(th_exists("run/checkpoints/step-0000000004") ||
                 th_exists("run/superseded/0001/step-0000000004"));
    assert_has(console(), "step-0000000003 has no manifest.json");
}

CASE(a_job_whose_folder_was_moved_makes_no_other) {
    th_run *run =
        start(LAUNCH(1, "a", .max_steps = 999, .checkpoint_every = "1", .trace_every = "1"));
    while (th_next(run)) {
        if (th_step(run) == 3) {
            assert_int_equal(rename("run", "moved"), 0);
            th_incident(run, "something to log");
        }
    }
    assert_has(close_with(run, TH_FAILED), "was moved or deleted");
    assert_false(th_exists("run"));
}

CASE(start_from_is_spent_however_its_path_is_spelt) {
    const char *const spellings[] = {
        "run/checkpoints/step-0000000004", "run/../run/checkpoints/step-0000000004",
        "./run//checkpoints/step-0000000004/", "checkpoints/step-0000000004"};
    train(LAUNCH(1, "a", .max_steps = 6), TH_FINISHED);
    for (int i = 0; i < 4; i++) {
        train(LAUNCH(1, "a", .max_steps = 7 + i, .start_from = spellings[i]), TH_FINISHED);
        assert_int_equal(count_in(console(), "took effect in an earlier launch"), i);
    }
}

static const char *folder_of(const char *dir) {
    static th_path folder;
    th_run *run = th_open(&TH_OPTIONS(.dir = dir), NULL);
    assert_non_null(run);
    folder = th_absolute(th_folder(run));
    close_with(run, TH_FINISHED);
    return folder.text + strlen(th_absolute("").text);
}

CASE(a_folder_is_taken_as_it_was_meant) {
    setenv("HOME", th_absolute("home").text, 1);
    assert_string_equal(folder_of("~/a"), "home/a");
    assert_string_equal(folder_of(" \"~/b c/\" "), "home/b c");
    assert_string_equal(folder_of("'d'"), "d");
    assert_has(refusal_of(&TH_OPTIONS(.dir = "\"e")), "stray quote");
    assert_has(refusal_of(&TH_OPTIONS(.dir = "$SCRATCH/f")), "no shell has replaced");
    make_folder("./~/old");
    assert_has(refusal_of(&TH_OPTIONS(.dir = "~/old")), "a folder has that very name");
    unsetenv("HOME");
}

CASE(the_variable_gives_its_folder_to_one_run) {
    setenv("TRAINHOOKS_DIR", "given", 1);
    assert_string_equal(folder_of("first"), "given");
    assert_string_equal(folder_of("./first/"), "given");
    assert_has(refusal_of(&TH_OPTIONS(.dir = "second")), "an earlier run of this process has used");
    unsetenv("TRAINHOOKS_DIR");
}

CASE(a_rehearsal_never_finishes) {
    train(LAUNCH(1, "a", .max_steps = 3, .rehearsal = true), TH_STOPPED);
    assert_string_equal(status().run.cause, "limit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(another_seed_is_refused_even_under_the_same_command),
        TEST(a_hyperparameter_is_refused_once_finished_or_under_another_command),
        TEST(a_change_that_goes_through_is_announced_and_keeps_what_came_before),
        TEST(an_argument_that_only_sets_an_option_of_the_job_may_change),
        TEST(a_schedules_setting_is_not_taken_for_the_option_of_its_name),
        TEST(an_argument_that_is_a_path_is_compared_as_a_place),
        TEST(a_run_from_scratch_is_not_one_from_other_weights),
        TEST(a_hyperparameter_that_is_new_is_a_change),
        TEST(a_limit_below_a_stopped_run_is_pointed_out_and_finishes_nothing),
        TEST(the_id_of_the_job_is_no_part_of_the_command),
        TEST(a_launch_without_a_step_supersedes_nothing),
        TEST(a_launch_that_takes_no_step_says_how_to_go_on),
        TEST(retention_lasts_until_it_is_set_anew),
        TEST(weights_without_a_manifest_are_superseded_and_an_unfinished_save_is_cleared),
        TEST(a_job_whose_folder_was_moved_makes_no_other),
        TEST(start_from_is_spent_however_its_path_is_spelt),
        TEST(a_folder_is_taken_as_it_was_meant),
        TEST(the_variable_gives_its_folder_to_one_run),
        TEST(a_rehearsal_never_finishes),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
