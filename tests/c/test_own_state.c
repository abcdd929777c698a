/* What a trainer that was written without us has: buffers that come late, and its own loader. */
#include "harness.h"

/* Allocates at step 3. Returns the total of the steps since then, or -1. */
static double train_lazily(th_run *run, size_t length, int code) {
    double *total = NULL;
    th_keep_lazy(run, &TH_TENSOR(.name = "total", .dtype = TH_F64, .ndim = 1, .shape = {length}),
                 (void *)&total);
    while (th_next(run)) {
        if (!total && th_step(run) >= 3) {
            total = calloc(length, sizeof *total);
        }
        if (total) {
            total[length - 1] += (double)th_step(run);
        }
    }
    fprintf(stderr, "%s\n", close_with(run, code));
    double result = total ? total[length - 1] : -1;
    free(total);
    return result;
}

CASE(a_lazy_buffer_is_allocated_by_the_restore_once_it_existed) {
    const double expected[] = {-1, -1, 3, 7, 12};
    for (int last = 1; last <= 5; last++) {
        assert_near(train_lazily(OPEN(.max_steps = last), 2, 0), expected[last - 1]);
    }
    assert_near(train_lazily(OPEN(.max_steps = 6), 3, 1), -1);
    assert_has(console(), "another type or shape");
}

CASE(a_lazy_buffer_that_the_checkpoint_lacks_is_named) {
    th_run *run = OPEN(.max_steps = 1);
    assert_true(th_next(run) && !th_next(run));
    close_with(run, 0);
    train_lazily(OPEN(.max_steps = 2), 1, 1);
    assert_has(console(), "no such tensor");
}

CASE(a_lazy_buffer_needs_the_address_of_its_pointer) {
    th_run *run = OPEN(.max_steps = 1);
    th_keep_lazy(run, &TH_BLOB("moments", NULL, 4), NULL);
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "as in &model.moments");
}

/* Returns the batches that were skipped. A stop comes after `stop_after` of them. */
static int64_t train_with_loader(th_run *run, int64_t stop_after, int code) {
    int64_t position = 0;
    while (th_catch_up(run)) {
        pass_ms(4000);
        if (++position == stop_after) {
            th_stop(run, "a test");
        }
    }
    int64_t skipped = position;
    while (th_next(run)) {
        assert_int_equal(++position, th_step(run));
    }
    close_with(run, code);
    return skipped;
}

CASE(a_loader_catches_up_unless_no_step_will_follow) {
    assert_int_equal(train_with_loader(OPEN(.max_steps = 5), 0, 0), 0);
    assert_int_equal(train_with_loader(OPEN(.max_steps = 5), 0, 0), 0);
    assert_int_equal(train_with_loader(OPEN(.max_steps = 8), 2, 75), 2);
    assert_string_equal(checkpoints(), "5");
    assert_int_equal(train_with_loader(OPEN(.max_steps = 8), 0, 0), 5);
    assert_has(console(), "caught up with 3 of 5 steps");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_lazy_buffer_is_allocated_by_the_restore_once_it_existed),
        TEST(a_lazy_buffer_that_the_checkpoint_lacks_is_named),
        TEST(a_lazy_buffer_needs_the_address_of_its_pointer),
        TEST(a_loader_catches_up_unless_no_step_will_follow),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
