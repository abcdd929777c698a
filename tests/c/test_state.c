/* Kept state, providers, retention, and the ways to start. */
#include <unistd.h>

#include "harness.h"

/* The weight is the sum of the steps so far. */
static void train(th_run *run, double *weight, int code) {
    keep_number(run, "weight", weight);
    while (th_next(run)) {
        *weight += (double)th_step(run);
        th_log(run, "loss", 1);
    }
    close_with(run, code);
}

CASE(retention_keeps_the_last_few_and_every_mth) {
    train(OPEN(.max_steps = 9, .checkpoint_every = "2", .keep_last = 2, .keep_every = 3),
          &(double){0}, 0);
    assert_string_equal(checkpoints(), "6 8 9");
    train(OPEN(.max_steps = 16, .checkpoint_every = "2", .keep_last = 2, .keep_every = 3),
          &(double){0}, 0);
    assert_string_equal(checkpoints(), "6 12 14 16");
}

CASE(retention_keeps_the_newest_that_a_finite_loss_followed) {
    th_run *run =
        OPEN(.max_steps = 10, .checkpoint_every = "2", .keep_last = 1, .on_nonfinite = "ignore");
    while (th_next(run)) {
        th_log(run, "loss", th_step(run) <= 5 ? 1 : NAN);
    }
    close_with(run, 0);
    assert_string_equal(checkpoints(), "4 10");
}

CASE(saves_follow_a_time_cadence_or_never_happen) {
    th_run *run = OPEN(.max_steps = 25, .keep_last = 9, .checkpoint_every = "10m");
    while (th_next(run)) {
        pass_ms(60000);
    }
    close_with(run, 0);
    assert_string_equal(checkpoints(), "10 20 25");
    run = OPEN(.max_steps = 30, .checkpoint_every = "never");
    while (th_next(run)) {
        th_checkpoint(run);
    }
    close_with(run, 0);
    assert_string_equal(checkpoints(), "10 20 25");
    assert_has(console(), "only the step count was restored");
}

CASE(start_from_applies_once) {
    double weight = 0;
    train(OPEN(.max_steps = 6, .checkpoint_every = "2"), &weight, 0);
    train(OPEN(.max_steps = 3, .start_from = "2"), &weight, 0);
    assert_near(weight, 1 + 2 + 3);
    assert_string_equal(checkpoints(), "2 3");
    assert_int_equal(access("run/superseded/0001/step-0000000006/state.safetensors", F_OK), 0);
    train(OPEN(.max_steps = 4, .start_from = "2"), &weight, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "4");
    train(OPEN(.max_steps = 4, .start_from = "run/checkpoints/step-0000000003/"), &weight, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "4");
    th_run *run = OPEN(.start_from = "77");
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "start_from is \"77\", and there is no such checkpoint");
}

CASE(start_from_can_name_another_run) {
    double weight = 0;
    train(th_open(&TH_OPTIONS(.dir = "other", .max_steps = 3), NULL), &weight, 0);
    weight = 0;
    train(OPEN(.max_steps = 4, .start_from = "other"), &weight, 0);
    assert_near(weight, 10);
    assert_string_equal(checkpoints(), "4");
}

static th_run *with_three_tensors(th_run *run, double *numbers) {
    keep_number(run, "body", &numbers[0]);
    keep_number(run, "head/weight", &numbers[1]);
    th_keep(run, &TH_TENSOR(.name = "momentum", .dtype = TH_F64, .data = &numbers[2],
                            .training_only = true));
    return run;
}

CASE(weights_from_takes_only_weights_and_only_on_a_fresh_start) {
    double numbers[3] = {1, 2, 3};
    train(with_three_tensors(th_open(&TH_OPTIONS(.dir = "base", .max_steps = 2), NULL), numbers),
          &(double){0}, 0);
    const char *sources[] = {"base", "base/checkpoints/step-0000000002",
                             "base/checkpoints/step-0000000002/state.safetensors"};
    for (size_t i = 0; i < 3; i++) {
        double fresh[3] = {7, 8, 9};
        th_run *run =
            with_three_tensors(OPEN(.weights_from = sources[i], .weights_skip = "head"), fresh);
        assert_true(th_restore(run) && th_step(run) == 0);
        assert_memory_equal(fresh, ((double[]){1, 8, 9}), sizeof fresh);
        close_with(run, 0);
    }
    double weight = 0;
    train(OPEN(.max_steps = 1, .weights_from = "base"), &weight, 0);
    train(OPEN(.max_steps = 2, .weights_from = "base"), &weight, 0);
    assert_near(weight, 3 + 1 + 2);
}

CASE(a_reader_can_look_at_a_live_run) {
    double weight = 5;
    double seen = 0;
    train(OPEN(.max_steps = 2), &weight, 0);
    th_run *live = OPEN(.max_steps = 5);
    th_run *reader = th_open(&TH_OPTIONS(.dir = "run", .read_only = true), NULL);
    keep_number(reader, "weight", &seen);
    assert_true(th_restore(reader) && th_step(reader) == 2 && th_due(reader, TH_EVAL));
    assert_near(seen, 8);
    close_with(reader, 0);
    train(live, &weight, 0);
    reader = th_open(&TH_OPTIONS(.dir = "typo", .read_only = true), NULL);
    assert_false(th_restore(reader));
    assert_has(close_with(reader, 1), "has no checkpoint to read");
    assert_int_not_equal(access("typo", F_OK), 0);
}

static const char *failure_with(th_tensor first, const th_tensor *second) {
    th_run *run = OPEN(.max_steps = 9);
    th_keep(run, &first);
    if (second) {
        th_keep(run, second);
    }
    assert_false(th_next(run));
    return close_with(run, 1);
}

CASE(a_changed_model_is_named_and_nothing_is_touched) {
    double data[2] = {0};
    th_tensor same = TH_TENSOR(.name = "weight", .dtype = TH_F64, .data = data);
    train(OPEN(.max_steps = 2, .checkpoint_every = "1"), &(double){0}, 0);
    const char *message = failure_with(
        TH_TENSOR(.name = "weight", .dtype = TH_F64, .ndim = 1, .shape = {2}, .data = data), NULL);
    assert_has(message, "tensor \"weight\" is F64 [] in ");
    assert_has(message, "step-0000000002/state.safetensors, and F64 [2] in the program");
    assert_has(failure_with(TH_TENSOR(.name = "weight", .dtype = TH_I64, .data = data), NULL),
               "I64 [] in the program");
    assert_has(failure_with(same, &TH_BLOB("new", data, 1)), "has no tensor \"new\"");
    assert_has(failure_with(same, &TH_TENSOR(.name = "seed", .dtype = TH_U8, .data = data,
                                             .per_rank = true)),
               "has no tensor \"seed\"");
    th_run *run = OPEN(.max_steps = 9);
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "\"weight\" that the program doesn't keep");
    assert_near(data[0], 0);
    assert_string_equal(checkpoints(), "1 2");
}

CASE(bad_tensors_are_refused) {
    char data[8];
    assert_has(
        failure_with(TH_TENSOR(.name = "w", .dtype = TH_U8, .shape = {8}, .data = data), NULL),
        "set ndim");
    assert_has(failure_with(TH_TENSOR(.name = "w", .data = data), NULL), "no valid dtype");
    assert_has(failure_with(TH_TENSOR(.name = "w", .dtype = TH_U8), NULL), "has no data");
    assert_has(failure_with(TH_TENSOR(.dtype = TH_U8, .data = data), NULL), "has no name");
    assert_has(failure_with(TH_BLOB("w", data, SIZE_MAX), NULL), "larger than the limit");
    assert_has(failure_with(TH_BLOB("__metadata__", data, 1), NULL), "reserves");
    assert_has(failure_with(TH_BLOB("w", data, 1), &TH_BLOB("w", data, 2)),
               "two tensors are named \"w\"");
}

/* Stands in for device memory that appears after the first step, and grows. */
typedef struct history {
    size_t count;
    int32_t *steps;
    bool copy_fails;
} history;

static bool list_history(void *user, th_listing *listing, th_error *error) {
    (void)error;
    history *self = user;
    if (self->count > 0) {
        th_list(listing,
                &TH_TENSOR(.name = "steps", .dtype = TH_I32, .ndim = 1, .shape = {self->count}));
        th_list(listing, &TH_BLOB("odd", NULL, 3));
    }
    return true;
}

static bool copy_history(void *user, const th_tensor *tensor, void *destination, th_error *error) {
    history *self = user;
    memcpy(destination, strcmp(tensor->name, "odd") == 0 ? (void *)"abc" : self->steps,
           th_tensor_bytes(tensor));
    snprintf(error->message, sizeof error->message, "the device is lost");
    return !self->copy_fails;
}

static bool restore_history(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)error;
    history *self = user;
    assert_int_equal(count, 2);
    assert_memory_equal(tensors[0].data, "abc", 3);
    assert_string_equal(tensors[1].name, "steps");
    self->count = tensors[1].shape[0];
    memcpy(self->steps, tensors[1].data, th_tensor_bytes(&tensors[1]));
    return true;
}

enum {
    GROWTH = 200000
};

static const char *grow_history(th_run *run, bool copy_fails) {
    history self = {0, calloc((size_t)4 * GROWTH, sizeof(int32_t)), copy_fails};
    th_provide(run, &TH_PROVIDER(.name = "history", .user = &self, .list = list_history,
                                 .copy = copy_history, .restore = restore_history));
    while (th_next(run)) {
        for (int i = 0; i < GROWTH; i++) {
            self.steps[self.count] = (int32_t)self.count;
            self.count++;
        }
    }
    size_t right = 0;
    for (size_t i = 0; i < self.count; i++) {
        right += self.steps[i] == (int32_t)i;
    }
    assert_int_equal(right, th_step(run) * GROWTH);
    free(self.steps);
    return close_with(run, copy_fails);
}

CASE(state_that_appears_late_and_grows_is_restored_with_little_memory_too) {
    grow_history(OPEN(.max_steps = 2, .checkpoint_every = "1"), false);
    grow_history(OPEN(.max_steps = 3, .snapshot_mib = 1), false);
    assert_has(grow_history(OPEN(.max_steps = 4), true),
               "can't copy tensor \"history/steps\": the device is lost");
    assert_string_equal(checkpoints(), "1 2 3");
    grow_history(OPEN(.max_steps = 4), false);
}

CASE(memory_may_be_freed_once_the_loop_is_over) {
    double *weight = calloc(1, sizeof *weight);
    th_run *run = OPEN(.max_steps = 1);
    keep_number(run, "weight", weight);
    while (th_next(run)) {
        *weight = 4;
    }
    *weight = 5;
    free(weight);
    th_checkpoint(run);
    close_with(run, 0);
    double restored = 0;
    train(OPEN(.max_steps = 1), &restored, 0);
    assert_near(restored, 4);
}

static bool list_nothing(void *user, th_listing *listing, th_error *error) {
    (void)user, (void)listing, (void)error;
    return true;
}

static bool restore_nothing(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)user, (void)tensors, (void)error;
    return count == 0;
}

static void provide_nothing(th_run *run, const char *name, bool scales_loss) {
    th_provide(run, &TH_PROVIDER(.name = name, .list = list_nothing, .restore = restore_nothing,
                                 .scales_loss = scales_loss));
}

static const char *diverge_under_a_scaler(th_run *run, int code) {
    provide_nothing(run, "scaler", true);
    while (th_next(run)) {
        th_log(run, "loss", th_step(run) == 2 || th_step(run) > 10 ? NAN : 1);
    }
    return close_with(run, code);
}

CASE(divergence_under_a_scaler_fails_across_a_resume_and_leaves_a_good_checkpoint) {
    diverge_under_a_scaler(OPEN(.stop_at = 30, .checkpoint_every = "4", .keep_last = 1), 75);
    th_run *run = OPEN(.max_steps = 99, .checkpoint_every = "4", .keep_last = 1);
    assert_has(diverge_under_a_scaler(run, 1), "NaN at step 42");
    assert_string_equal(checkpoints(), "8 40");
}

CASE(a_run_does_not_finish_in_divergence_under_a_scaler) {
    assert_has(diverge_under_a_scaler(OPEN(.max_steps = 15), 1), "5 times in a row");
}

CASE(a_provider_may_not_lie_below_another) {
    const char *const names[][2] = {{"a", "a/b/c"}, {"a/b/c", "a/b"}, {"a/b", "a/b"}};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        th_run *run = OPEN(.max_steps = 1);
        provide_nothing(run, "ab", false);
        provide_nothing(run, names[i][0], false);
        provide_nothing(run, names[i][1], false);
        assert_false(th_next(run));
        assert_has(close_with(run, 1), "overlap");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(retention_keeps_the_last_few_and_every_mth),
        TEST(retention_keeps_the_newest_that_a_finite_loss_followed),
        TEST(saves_follow_a_time_cadence_or_never_happen),
        TEST(start_from_applies_once),
        TEST(start_from_can_name_another_run),
        TEST(weights_from_takes_only_weights_and_only_on_a_fresh_start),
        TEST(a_reader_can_look_at_a_live_run),
        TEST(a_changed_model_is_named_and_nothing_is_touched),
        TEST(bad_tensors_are_refused),
        TEST(state_that_appears_late_and_grows_is_restored_with_little_memory_too),
        TEST(memory_may_be_freed_once_the_loop_is_over),
        TEST(divergence_under_a_scaler_fails_across_a_resume_and_leaves_a_good_checkpoint),
        TEST(a_run_does_not_finish_in_divergence_under_a_scaler),
        TEST(a_provider_may_not_lie_below_another),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
