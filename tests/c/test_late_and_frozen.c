/* What a save copies while the next step runs, and what it doesn't write again. */
#include <fcntl.h>
#include <semaphore.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system/files.h"
#include "thread_ranks.h"

/* A provider whose copy of "slow" waits for the test, so that the copy of "moment" ends late. */
static struct {
    double moment;
    double slow;
    sem_t may_copy;
    pthread_t loop;
    int late_copies;
} given;

static bool list(void *user, th_listing *listing, th_error *error) {
    (void)user;
    (void)error;
    th_list(listing, &TH_TENSOR(.name = "moment", .dtype = TH_F64, .data = &given.moment,
                                .late = true, .on_host = true));
    th_list(listing, &TH_TENSOR(.name = "slow", .dtype = TH_F64, .late = true));
    return true;
}

static bool copy(void *user, const th_tensor *tensor, void *destination, th_error *error) {
    (void)user;
    (void)tensor;
    (void)error;
    if (!pthread_equal(pthread_self(), given.loop)) {
        sem_wait(&given.may_copy);
        given.late_copies++;
    }
    memcpy(destination, &given.slow, sizeof given.slow);
    return true;
}

static bool restore(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)user;
    (void)error;
    for (size_t i = 0; i < count; i++) {
        memcpy(tensors[i].name[0] == 'm' ? &given.moment : &given.slow, tensors[i].data, 8);
    }
    return true;
}

static th_run *open_late(const char *start_from) {
    th_run *run = OPEN(.max_steps = 5, .checkpoint_every = "2", .start_from = start_from);
    given.moment = given.slow = 0;
    given.late_copies = 0;
    given.loop = pthread_self();
    sem_init(&given.may_copy, 0, 0);
    th_provide(run, &TH_PROVIDER(.name = "adam", .list = list, .copy = copy, .restore = restore));
    return run;
}

CASE(a_late_tensor_is_copied_beside_the_step_and_is_that_of_the_boundary) {
    th_run *run = open_late(NULL);
    while (th_next(run)) {
        assert_int_equal(th_needs_fence(run), th_step(run) % 2 == 1 && th_step(run) > 1);
        if (th_needs_fence(run)) {
            sem_post(&given.may_copy); /* so the loop got here without the copy */
        }
        th_fence(run);
        given.moment = given.slow = (double)th_step(run);
    }
    close_with(run, 0);
    assert_int_equal(given.late_copies, 2);
    run = open_late("2");
    assert_true(th_restore(run) && given.moment == 2 && given.slow == 2);
    close_with(run, 0);
}

CASE(a_late_copy_that_was_overtaken_is_never_committed) {
    th_run *run = open_late(NULL);
    while (th_next(run)) {
        given.moment = (double)th_step(run);
        if (th_needs_fence(run)) {
            sem_post(&given.may_copy);
        }
    }
    close_with(run, 0);
    assert_string_equal(checkpoints(), "4 5");
    assert_has(console(),
               "step 2 was not saved: tensor \"adam/moment\" changed while it was being");
    assert_int_equal(given.late_copies, 1);
}

static void drift_apart(void) {
    double moment = 0;
    th_run *run = OPEN(.max_steps = 7, .checkpoint_every = "2", .comm = &comm, .keep_last = 9,
                       .start_from = th_exists("again") ? "6" : NULL);
    th_keep(run, &TH_TENSOR(.name = "moment", .dtype = TH_F64, .data = &moment, .late = true));
    assert_true(th_restore(run) && moment == (th_step(run) > 0 ? 6 + rank : 0));
    while (th_next(run)) {
        th_fence(run);
        moment = (double)(th_step(run) + (th_step(run) > 2 ? rank : 0));
    }
    close_with(run, 0);
}

CASE(a_late_tensor_that_comes_to_differ_between_ranks_is_saved_for_each) {
    on_ranks(2, drift_apart);
    assert_string_equal(checkpoints(), "2 6 7");
    write_text("again", "");
    on_ranks(2, drift_apart);
}

enum {
    BASE_FLOATS = 1 << 18
};

static float base[BASE_FLOATS];
static double adapter;

static void frozen_path(char *path, size_t room, int step) {
    snprintf(path, room, "run/checkpoints/step-%010d/frozen-00000.safetensors", step);
}

static ino_t file_of(int step) {
    char path[100];
    struct stat status;
    frozen_path(path, sizeof path, step);
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* Returns the step that it started from. */
static int64_t tune(th_run *run, int code, int64_t changes_at) {
    adapter = 0;
    th_keep(run, &TH_TENSOR(.name = "base", .dtype = TH_F32, .ndim = 1, .shape = {BASE_FLOATS},
                            .data = base, .frozen = true));
    keep_number(run, "adapter", &adapter);
    int64_t first = th_restore(run) ? th_step(run) : TH_UNSET;
    while (th_next(run)) {
        assert_near(++adapter, (double)th_step(run));
        base[BASE_FLOATS / 3] += th_step(run) == changes_at ? 1.0F : 0.0F;
    }
    assert_has(close_with(run, code), code == TH_FAILED ? "another base model" : "");
    return first;
}

#define TUNE(code, changes_at, ...)                                                                \
    tune(OPEN(.max_steps = 20, .checkpoint_every = "1", __VA_ARGS__), code, changes_at)

CASE(frozen_files_are_linked_but_never_by_two_checkpoints_in_a_row) {
    base[0] = 5;
    TUNE(TH_STOPPED, 0, .keep_last = 20, .stop_at = 4);
    base[0] = 0;
    TUNE(TH_STOPPED, 7, .stop_at = 8);
    assert_true(base[0] == 5 && file_of(1) != file_of(2));
    for (int step = 3; step <= 6; step++) {
        assert_true(file_of(step) != 0 && file_of(step) == file_of(step - 2));
    }
    assert_true(file_of(7) == 0 && file_of(8) == 0);
    float changed = base[BASE_FLOATS / 3]--;
    TUNE(TH_STOPPED, 0, .stop_at = 9);
    assert_true(base[BASE_FLOATS / 3] == changed && file_of(9) != 0 && file_of(9) != file_of(5));
}

CASE(a_flipped_bit_in_a_linked_file_costs_one_checkpoint_and_is_not_linked_again) {
    TUNE(TH_STOPPED, 0, .keep_last = 20, .stop_at = 5);
    char path[100];
    frozen_path(path, sizeof path, 1);
    int file = open(path, O_WRONLY);
    assert_true(pwrite(file, "\x40", 1, 50000) == 1 && close(file) == 0);
    assert_int_equal(TUNE(TH_STOPPED, 0, .stop_at = 7), 4);
    assert_true(file_of(5) != file_of(1) && file_of(7) == file_of(5) && file_of(6) == file_of(4));
    assert_int_equal(TUNE(TH_STOPPED, 0, .stop_at = 8), 7);
}

CASE(a_twin_that_is_gone_is_no_loss) {
    TUNE(TH_STOPPED, 0, .stop_at = 2);
    char path[100];
    frozen_path(path, sizeof path, 1);
    assert_int_equal(unlink(path), 0);
    TUNE(TH_STOPPED, 0, .stop_at = 3);
    assert_true(file_of(3) != 0 && file_of(3) != file_of(2));
    assert_int_equal(TUNE(TH_STOPPED, 0, .stop_at = 4, .keep_last = 1), 3);
    ino_t alone = file_of(4);
    TUNE(TH_STOPPED, 0, .stop_at = 6);
    assert_true(file_of(6) == alone);
    assert_null(strstr(console(), "warning"));
}

CASE(frozen_tensors_that_are_not_kept_must_be_the_same_at_a_resume) {
    TUNE(TH_STOPPED, 0, .keep_frozen = TH_NONE, .stop_at = 2);
    assert_true(file_of(2) == 0);
    base[9]++;
    TUNE(TH_FAILED, 0, .keep_frozen = TH_NONE, .stop_at = 3);
    assert_near(adapter, 0);
    base[9]--;
    assert_int_equal(TUNE(TH_STOPPED, 4, .keep_frozen = TH_NONE, .stop_at = 5), 2);
    float changed = base[BASE_FLOATS / 3]--; /* it was stored, once it had changed */
    assert_int_equal(TUNE(TH_STOPPED, 0, .keep_frozen = TH_NONE, .stop_at = 6), 5);
    assert_true(base[BASE_FLOATS / 3] == changed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_late_tensor_is_copied_beside_the_step_and_is_that_of_the_boundary),
        TEST(a_late_copy_that_was_overtaken_is_never_committed),
        TEST(a_late_tensor_that_comes_to_differ_between_ranks_is_saved_for_each),
        TEST(frozen_files_are_linked_but_never_by_two_checkpoints_in_a_row),
        TEST(a_flipped_bit_in_a_linked_file_costs_one_checkpoint_and_is_not_linked_again),
        TEST(a_twin_that_is_gone_is_no_loss),
        TEST(frozen_tensors_that_are_not_kept_must_be_the_same_at_a_resume),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
