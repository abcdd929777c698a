/* Every way that a run ends. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

/* Returns how many steps were taken. */
static int steps_until(th_run *run, int code, int64_t stop_at) {
    int steps = 0;
    for (; th_next(run); steps++) {
        pass_ms(1000);
        if (th_step(run) == stop_at) {
            th_stop(run, NULL);
        }
    }
    assert_false(th_next(run));
    close_with(run, code);
    return steps;
}

CASE(a_finished_run_takes_no_step_unless_its_limit_is_raised) {
    assert_int_equal(steps_until(OPEN(.max_steps = 5), 0, 0), 5);
    assert_int_equal(steps_until(OPEN(.max_steps = 5), 0, 0), 0);
    assert_int_equal(steps_until(OPEN(.max_steps = 2), 0, 0), 0);
    assert_int_equal(
        steps_until(OPEN(.max_steps = 50, .max_epochs = 2, .steps_per_epoch = 4), 0, 0), 3);
}

CASE(so_does_one_that_the_program_finished) {
    th_run *run = OPEN(.max_steps = 10);
    while (th_next(run)) {
        th_finish(run, "good enough");
    }
    close_with(run, 0);
    assert_int_equal(steps_until(OPEN(.max_steps = 10), 0, 0), 0);
    assert_int_equal(count_in(console(), "good enough"), 3);
    assert_has(console(), "warning: this run has finished already, at step 1 (good enough)");
    assert_has(console(), "set more_steps, like 9");
    assert_int_equal(steps_until(OPEN(.max_steps = 11), 0, 0), 10);
}

CASE(a_limit_can_be_zero) {
    assert_int_equal(steps_until(OPEN(.max_steps = TH_NONE), 0, 0), 0);
}

CASE(more_steps_keeps_its_target_across_a_stop) {
    assert_int_equal(steps_until(OPEN(.max_steps = 5), 0, 0), 5);
    assert_int_equal(steps_until(OPEN(.more_steps = 10), 75, 8), 3);
    assert_int_equal(steps_until(OPEN(.more_steps = 10), 0, 0), 7);
    assert_int_equal(steps_until(OPEN(.more_steps = 10), 0, 0), 0);
    assert_int_equal(steps_until(OPEN(.more_steps = 4), 0, 0), 4);
}

CASE(a_stop_on_the_last_step_is_a_finish) {
    assert_int_equal(steps_until(OPEN(.max_steps = 3), 0, 3), 3);
}

static void assert_stopped_at_step_2(void) {
    char status[4096] = "";
    FILE *file = fopen("run/status.json", "r");
    assert_true(file && fread(status, 1, sizeof status - 1, file) > 0 && fclose(file) == 0);
    assert_has(status, "\"state\": \"stopped\",");
    assert_has(status, "\"step\": 2,");
    assert_string_equal(checkpoints(), "2");
}

CASE(looking_at_a_stopped_run_does_not_finish_it) {
    assert_int_equal(steps_until(OPEN(.max_steps = 5), 75, 2), 2);
    close_with(OPEN(.max_steps = 5), 0);
    assert_stopped_at_step_2();
    th_run *run = OPEN(.max_steps = 5);
    assert_true(th_restore(run));
    assert_int_equal(th_step(run), 2);
    close_with(run, 0);
    assert_stopped_at_step_2();
    assert_int_equal(steps_until(OPEN(.max_steps = 5), 0, 0), 3);
}

CASE(max_time_leaves_room_for_the_next_step_in_each_launch) {
    assert_int_equal(steps_until(OPEN(.max_time = "10.5s"), 75, 0), 10);
    assert_int_equal(steps_until(OPEN(.max_time = "10s", .checkpoint_every = "never"), 75, 0), 10);
    assert_int_equal(steps_until(OPEN(.max_time = "1ms"), 75, 0), 1);
}

static bool list_one(void *user, th_listing *listing, th_error *error) {
    (void)error;
    th_list(listing, &TH_BLOB("byte", user, 1));
    return true;
}

static bool copy_slowly(void *user, const th_tensor *tensor, void *destination, th_error *error) {
    (void)user, (void)tensor, (void)error;
    pass_ms(20000);
    *(char *)destination = 0;
    return true;
}

static bool accept_any(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)user, (void)tensors, (void)count, (void)error;
    return true;
}

CASE(max_time_leaves_room_for_the_save_and_the_evaluation_as_measured) {
    th_run *run = OPEN(.max_time = "150s", .eval_every = "10", .checkpoint_every = "end");
    th_provide(run, &TH_PROVIDER(.name = "slow", .list = list_one, .copy = copy_slowly,
                                 .restore = accept_any));
    while (th_next(run)) {
        pass_ms(1000);
        usleep(th_step(run) < 10 ? 50000 : 0); /* time for the saver, which is on the real clock */
        if (th_step(run) == 1) {
            th_checkpoint(run);
        }
        if (th_due(run, TH_EVAL)) {
            th_eval_begin(run);
            pass_ms(30000);
            th_eval_end(run);
        }
    }
    close_with(run, 75);
    assert_in_range(fake_clock() / 1000000000, 100, 149);
}

CASE(a_non_finite_loss_fails_and_saves_nothing) {
    const double losses[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < 3; i++) {
        th_run *run = OPEN(.max_steps = 9, .log_every = "100", .checkpoint_every = "3",
                           .loss_metric = "train/loss");
        while (th_next(run)) {
            th_log(run, "loss", NAN);
            th_log(run, "train/loss", th_step(run) == 6 ? losses[i] : 1);
        }
        assert_has(close_with(run, 1),
                   i == 0 ? "train/loss is NaN at step 6" : "infinite at step 6");
        assert_string_equal(steps_with(TH_RECORD_STEP, "train/loss"), "6");
        assert_string_equal(checkpoints(), "3");
    }
}

CASE(or_only_warns) {
    th_run *run = OPEN(.max_steps = 3, .on_nonfinite = "warn");
    while (th_next(run)) {
        th_log(run, "loss", NAN);
    }
    close_with(run, 0);
    assert_int_equal(count_in(console(), "warning: loss is NaN"), 1);
}

CASE(closing_inside_a_step_fails_and_saves_nothing) {
    th_run *run = OPEN(.max_steps = 9);
    while (th_next(run) && th_step(run) < 3) {
    }
    th_log(run, "loss", 5);
    assert_has(close_with(run, 1), "step 3 still open");
    assert_near(recorded(TH_RECORD_STEP, 3, "loss"), 5);
    assert_string_equal(checkpoints(), "");
}

CASE(the_end_of_input_can_break_out_of_the_loop) {
    th_run *run = OPEN(.quiet = true);
    while (th_next(run) && th_step(run) < 4) {
    }
    th_end_of_input(run);
    close_with(run, 0);
    assert_string_equal(checkpoints(), "3");
    assert_string_equal(console(), "");
}

static volatile sig_atomic_t earlier_calls;

static void earlier_handler(int number) {
    (void)number;
    earlier_calls++;
}

CASE(signals_stop_the_run_and_earlier_handlers_come_back) {
    static const int numbers[] = {SIGTERM, SIGUSR1, SIGINT};
    for (int i = 0; i < 3; i++) {
        sigaction(numbers[i], &(struct sigaction){.sa_handler = earlier_handler}, NULL);
        th_run *run = OPEN(.max_steps = 100);
        while (th_next(run)) {
            raise(numbers[i]);
            raise(SIGTERM);
            assert_true(th_stop_pending(run));
        }
        assert_int_equal(th_step(run), i + 1);
        close_with(run, 75);
        assert_int_equal(earlier_calls, i);
        raise(numbers[i]);
        assert_int_equal(earlier_calls, i + 1);
        assert_int_equal(count_in(console(), "stopping:"), i + 1);
    }
    for (int i = 0; i < 3; i++) {
        signal(numbers[i], SIG_DFL);
    }
}

CASE(one_signal_stops_every_open_run) {
    th_run *first = OPEN(.max_steps = 100);
    th_run *second = th_open(&TH_OPTIONS(.dir = "other"), NULL);
    close_with(th_open(&TH_OPTIONS(.dir = "third"), NULL), 0);
    raise(SIGUSR1);
    assert_int_equal(steps_until(first, 75, 0), 0);
    assert_int_equal(steps_until(second, 75, 0), 0);
}

CASE(a_forked_child_is_inert_and_holds_no_lock) {
    int ends[2] = {-1, -1};
    char report = 0;
    th_run *run = OPEN(.max_steps = 50);
    assert_true(th_next(run) && th_next(run) && pipe(ends) == 0);
    pid_t child = fork();
    if (child == 0) {
        th_log(run, "from child", 1);
        report = (char)(!th_next(run) && !th_due(run, TH_LOG) && th_close(run, NULL) == 0);
        sleep(write(ends[1], &report, 1) == 1 ? 60 : 0);
        _exit(0);
    }
    assert_true(read(ends[0], &report, 1) == 1 && report);
    assert_int_equal(steps_until(run, 0, 0), 48);
    assert_string_equal(steps_with(TH_RECORD_STEP, "from child"), "");
    close_with(OPEN(.max_steps = 50), 0);
    int status = 0;
    assert_true(kill(child, SIGTERM) == 0 && waitpid(child, &status, 0) == child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGTERM);
}

CASE(request_files_save_and_stop_but_stale_ones_do_nothing) {
    make_folder("run");
    write_text("run/STOP", "");
    th_run *run = OPEN(.max_steps = 20000);
    assert_int_not_equal(access("run/STOP", F_OK), 0);
    write_text("run/SAVE", "");
    bool asked = false;
    while (th_next(run)) {
        usleep(1000);
        if (!asked && checkpoints()[0]) {
            write_text("run/STOP", "");
            asked = true;
        }
    }
    close_with(run, 75);
    assert_int_equal(count_in(checkpoints(), " "), 1);
    assert_has(console(), "stopping: the file STOP");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_finished_run_takes_no_step_unless_its_limit_is_raised),
        TEST(so_does_one_that_the_program_finished),
        TEST(a_limit_can_be_zero),
        TEST(more_steps_keeps_its_target_across_a_stop),
        TEST(a_stop_on_the_last_step_is_a_finish),
        TEST(looking_at_a_stopped_run_does_not_finish_it),
        TEST(max_time_leaves_room_for_the_next_step_in_each_launch),
        TEST(max_time_leaves_room_for_the_save_and_the_evaluation_as_measured),
        TEST(a_non_finite_loss_fails_and_saves_nothing),
        TEST(or_only_warns),
        TEST(closing_inside_a_step_fails_and_saves_nothing),
        TEST(the_end_of_input_can_break_out_of_the_loop),
        TEST(signals_stop_the_run_and_earlier_handlers_come_back),
        TEST(one_signal_stops_every_open_run),
        TEST(a_forked_child_is_inert_and_holds_no_lock),
        TEST(request_files_save_and_stop_but_stale_ones_do_nothing),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
