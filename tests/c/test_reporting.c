/* What a run says of itself stays true across restarts. */
#include <unistd.h>

#include "harness.h"
#include "logs/outputs.h"

static th_status status(void) {
    th_status found;
    assert_true(th_read_status("run", &found));
    return found;
}

static void take_steps(th_run *run, int code) {
    while (th_next(run)) {
        pass_ms(1000);
    }
    close_with(run, code);
}

static void look(bool restores) {
    th_run *run = OPEN(.max_steps = 5);
    assert_true(!restores || th_restore(run));
    close_with(run, 0);
}

CASE(looking_at_a_run_leaves_its_state) {
    take_steps(OPEN(.max_steps = 5, .stop_at = 2), 75);
    for (int restores = 0; restores < 2; restores++) {
        look(restores);
        assert_string_equal(status().run.state, "stopped");
        assert_int_equal(status().step, 2);
    }
    assert_null(strstr(console(), "finished"));
    take_steps(OPEN(.max_steps = 5), 0);
    for (int restores = 0; restores < 2; restores++) {
        look(restores);
        assert_string_equal(status().run.state, "finished");
    }
}

static void log_late(th_run *run, void *user) {
    (void)user;
    th_log(run, "late", (double)th_step(run));
    th_log(run, "loss", 7);
}

CASE(what_a_reporting_hook_logs_is_written) {
    const char *const lists[] = {"*", "loss, late"};
    for (int i = 0; i < 2; i++) {
        th_run *run = OPEN(.max_steps = 2 + 2 * i, .steps_per_epoch = 2, .log_metrics = lists[i]);
        th_add_hook(run, &TH_HOOK(.after_step = log_late, .reporting = true));
        while (th_next(run)) {
            th_log(run, "loss", 1);
        }
        close_with(run, 0);
        assert_near(recorded(TH_RECORD_STEP, 2 + 2 * i, "late"), 2 + 2 * i);
        assert_near(recorded(TH_RECORD_STEP, 2 + 2 * i, "loss"), (1 + 7) / 2.0);
        assert_near(recorded(TH_RECORD_EPOCH, i, "late"), 1.5 + 2 * i);
    }
}

static void log_name(th_run *run, void *name) {
    th_log(run, name, 1);
}

CASE(hooks_of_one_name_keep_their_own_timers) {
    for (int launch = 0; launch < 2; launch++) {
        th_run *run = OPEN(.max_steps = 12, .stop_at = 7);
        th_add_hook(run, &TH_HOOK(.user = "slow", .every = "10s", .after_step = log_name));
        th_add_hook(run, &TH_HOOK(.user = "quick", .every = "3s", .after_step = log_name));
        take_steps(run, launch ? 0 : 75);
    }
    assert_string_equal(steps_with(TH_RECORD_STEP, "slow"), "11");
    assert_string_equal(steps_with(TH_RECORD_STEP, "quick"), "10");
}

CASE(keep_every_counts_the_saves_that_succeeded) {
    make_folder("run/checkpoints");
    write_text("run/checkpoints/step-0000000002", "in the way");
    th_run *run = OPEN(.max_steps = 8, .checkpoint_every = "1", .keep_last = 1,
                       .disk_timeout = "1s", .keep_every = 3);
    while (th_next(run)) {
    }
    close_with(run, 0);
    assert_has(console(), "the checkpoint of step 2 was not saved");
    assert_string_equal(checkpoints(), "2 4 7 8");
}

/* State that is slow to copy. */
typedef struct slow_state {
    th_run *run;
    size_t bytes_by_step[2]; /* before step 4, and from it on */
    double ms_a_byte;
} slow_state;

static bool list_slow(void *user, th_listing *listing, th_error *error) {
    (void)error;
    const slow_state *self = user;
    th_list(listing, &TH_BLOB("bytes", NULL, self->bytes_by_step[th_step(self->run) >= 4]));
    return true;
}

static bool copy_slow(void *user, const th_tensor *tensor, void *destination, th_error *error) {
    (void)error;
    memset(destination, 0, tensor->shape[0]);
    pass_ms(((slow_state *)user)->ms_a_byte * (double)tensor->shape[0]);
    return true;
}

static bool accept_any(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)user, (void)tensors, (void)count, (void)error;
    return true;
}

/* Returns the seconds that the launch took. */
static double launch_slow(th_run *run, slow_state state, int64_t save_at) {
    int64_t began_ns = fake_clock();
    state.run = run;
    th_provide(run, &TH_PROVIDER(.name = "slow", .user = &state, .list = list_slow,
                                 .copy = copy_slow, .restore = accept_any));
    while (th_next(run)) {
        pass_ms(1000);
        usleep(save_at > 0 && th_step(run) < 20 ? 30000 : 0); /* the saver is on the real clock */
        if (th_step(run) == save_at) {
            th_checkpoint(run);
        }
    }
    close_with(run, 75);
    return (double)(fake_clock() - began_ns) / 1e9;
}

CASE(the_deadline_allows_for_a_save_that_only_ever_came_last) {
    slow_state slow = {.bytes_by_step = {2, 2}, .ms_a_byte = 10000};
    launch_slow(OPEN(.stop_at = 5), slow, 0);
    assert_in_range(launch_slow(OPEN(.max_time = "100s"), slow, 0), 90, 100);
}

CASE(and_for_state_that_has_grown_since_a_save_was_measured) {
    slow_state slow = {.bytes_by_step = {1, 3}, .ms_a_byte = 10000};
    assert_in_range(launch_slow(OPEN(.max_time = "150s"), slow, 1), 130, 150);
}

static bool list_huge(void *run, th_listing *listing, th_error *error) {
    (void)error;
    th_list(listing, &TH_BLOB("moments", NULL, th_step(run) > 0 ? 2500000000 : 0));
    return true;
}

CASE(and_for_state_that_appears_in_the_first_step) {
    th_run *run = OPEN(.max_time = "20s");
    th_provide(run, &TH_PROVIDER(.name = "optimizer", .user = run, .list = list_huge,
                                 .copy = copy_slow, .restore = accept_any));
    assert_true(th_next(run) && th_next(run));
    pass_ms(9000);
    assert_false(th_stop_pending(run));
    pass_ms(2000);
    assert_true(th_stop_pending(run));
    close_with(run, 1);
}

/* From step `from` on, the loss is off by `share`; from `jump` on, by a tenth. */
typedef struct change {
    int64_t from;
    double share;
    int64_t jump;
} change;

static void attempt(int64_t dies_at, change off) {
    th_run *run = OPEN(.max_steps = 30, .checkpoint_every = "10");
    keep_number(run, "weight", &(double){0});
    while (th_next(run) && th_step(run) != dies_at) {
        int64_t step = th_step(run);
        double share = off.jump && step >= off.jump ? 0.1 : step >= off.from ? off.share : 0;
        th_log(run, "loss", 2.3 * (1 + share));
    }
    close_with(run, dies_at > 0);
}

CASE(an_exact_replay_is_counted_and_silent) {
    attempt(17, (change){0});
    attempt(0, (change){0});
    assert_int_equal(status().replayed_steps, 6);
    assert_int_equal(status().first_difference, TH_UNSET);
    assert_null(strstr(console(), "before the restart"));
}

CASE(a_jump_gets_one_warning_however_many_restarts_came_between) {
    attempt(17, (change){0});
    attempt(12, (change){.jump = 13});
    attempt(11, (change){.jump = 13});
    attempt(0, (change){.jump = 13});
    assert_int_equal(status().first_difference, 13);
    assert_int_equal(count_in(console(), "before the restart"), 1);
    assert_has(console(), "warning: this resume is not exact: the loss of step 13 was 2.3 before "
                          "the restart, and is 2.53 now. The steps before it agree");
    attempt(0, (change){0});
    assert_int_equal(status().first_difference, 13);
}

CASE(noise_gets_a_calm_line) {
    attempt(17, (change){0});
    attempt(0, (change){.from = 11, .share = 2e-7});
    assert_int_equal(status().first_difference, 11);
    assert_int_equal(count_in(console(), "as small as rounding noise"), 1);
    assert_null(strstr(console(), "warning"));
}

CASE(and_hides_no_jump) {
    attempt(17, (change){0});
    attempt(0, (change){.from = 11, .share = 2e-7, .jump = 12});
    assert_int_equal(count_in(console(), "before the restart"), 1);
    assert_has(console(), "warning: this resume is not exact: the loss of step 12");
}

CASE(going_back_on_purpose_is_no_replay) {
    attempt(27, (change){0});
    th_run *run = OPEN(.stop_at = 12, .start_from = "10");
    keep_number(run, "weight", &(double){0});
    while (th_next(run)) {
        th_log(run, "loss", 5);
    }
    close_with(run, 75);
    attempt(0, (change){.jump = 1});
    assert_int_equal(status().replayed_steps, 0);
}

CASE(an_unknown_address_is_no_folder) {
    const char *const addresses[] = {"'hdfs://a/b'", "file:/a", "https://me:secret@host/run"};
    for (size_t i = 0; i < sizeof addresses / sizeof addresses[0]; i++) {
        const char *message = refusal_of(&TH_OPTIONS(.dir = addresses[i]));
        assert_has(message, "is not supported");
        assert_null(strstr(message, "secret"));
    }
    assert_has(REFUSAL(.weights_from = "hf://org/model"), "weights_from: the address \"hf://");
    assert_int_not_equal(access("file:", F_OK), 0);
    close_with(th_open(&TH_OPTIONS(.dir = "12:30/run"), NULL), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(looking_at_a_run_leaves_its_state),
        TEST(what_a_reporting_hook_logs_is_written),
        TEST(hooks_of_one_name_keep_their_own_timers),
        TEST(keep_every_counts_the_saves_that_succeeded),
        TEST(the_deadline_allows_for_a_save_that_only_ever_came_last),
        TEST(and_for_state_that_has_grown_since_a_save_was_measured),
        TEST(and_for_state_that_appears_in_the_first_step),
        TEST(an_exact_replay_is_counted_and_silent),
        TEST(a_jump_gets_one_warning_however_many_restarts_came_between),
        TEST(noise_gets_a_calm_line),
        TEST(and_hides_no_jump),
        TEST(going_back_on_purpose_is_no_replay),
        TEST(an_unknown_address_is_no_folder),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
