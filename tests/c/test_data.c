/* The order of the data. */
#include "harness.h"

static void check_pass(th_sampler sampler, int64_t pass) {
    int64_t step_size = sampler.batch_size * sampler.ranks;
    int64_t steps = (sampler.dataset_size + (sampler.drop_last ? 0 : step_size - 1)) / step_size;
    char seen[1000] = {0};
    int64_t total = 0;
    for (int64_t i = 0; i < steps * sampler.ranks; i++) {
        int64_t indices[32];
        sampler.rank = (int)(i % sampler.ranks);
        size_t count = th_sampler_batch(&sampler, pass * steps + i / sampler.ranks + 1, indices);
        for (size_t j = 0; j < count; j++, total++) {
            assert_in_range(indices[j], 0, sampler.dataset_size - 1);
            assert_int_equal(seen[indices[j]]++, 0);
        }
    }
    assert_int_equal(total, sampler.drop_last ? steps * step_size : sampler.dataset_size);
}

CASE(each_pass_holds_every_sample_once) {
    uint64_t seed = 5;
    for (int i = 0; i < 200; i++) {
        check_pass(TH_SAMPLER(.dataset_size = 1 + (int64_t)(next_random(&seed) % 1000),
                              .batch_size = 1 + (int64_t)(next_random(&seed) % 32), .seed = i,
                              .ranks = 1 + i % 5, .drop_last = i % 3 == 0),
                   i % 7);
    }
}

CASE(the_order_never_changes) {
    int64_t indices[4];
    th_sampler sampler = TH_SAMPLER(.dataset_size = 1000000000000, .batch_size = 4, .seed = 42);
    assert_int_equal(th_sampler_batch(&sampler, 300000000000, indices), 4);
    char text[100];
    snprintf(text, sizeof text, "%lld %lld", (long long)indices[0], (long long)indices[3]);
    assert_string_equal(text, "616267112699 183691444216");
}

CASE(every_sample_is_as_likely_at_every_place) {
    enum {
        SIZE = 7,
        PASSES = 7000
    };
    int counts[SIZE][SIZE] = {{0}};
    for (int pass = 1; pass <= PASSES; pass++) {
        int64_t indices[SIZE];
        th_sampler_batch(&TH_SAMPLER(.dataset_size = SIZE, .batch_size = SIZE), pass, indices);
        for (int place = 0; place < SIZE; place++) {
            counts[place][indices[place]]++;
        }
    }
    for (int i = 0; i < SIZE * SIZE; i++) {
        assert_in_range(counts[i / SIZE][i % SIZE], 880, 1120); /* four standard deviations */
    }
}

CASE(ranks_split_the_batch_that_one_process_would_take) {
    int64_t whole[12];
    int64_t parts[12];
    th_sampler_batch(&TH_SAMPLER(.dataset_size = 100, .batch_size = 12), 3, whole);
    for (int64_t rank = 0; rank < 3; rank++) {
        th_sampler_batch(
            &TH_SAMPLER(.dataset_size = 100, .batch_size = 4, .rank = (int)rank, .ranks = 3), 3,
            parts + 4 * rank);
    }
    assert_memory_equal(whole, parts, sizeof whole);
    assert_int_equal(th_sampler_batch(&TH_SAMPLER(.dataset_size = 100), 1, whole), 0);
}

CASE(a_short_last_batch_is_counted_as_short) {
    int64_t indices[4];
    th_run *run =
        OPEN(.max_epochs = 1, .batch_size = 4, .dataset_size = 10, .warmup_steps = TH_NONE);
    while (th_next(run)) {
        int64_t ahead[4];
        size_t count = th_sampler_batch(th_get_sampler(run), th_step(run), ahead);
        assert_int_equal(count, th_step(run) < 3 ? 4 : 2);
        assert_int_equal(th_batch(run, indices), count);
        assert_memory_equal(indices, ahead, count * sizeof *ahead);
        pass_ms(1000);
    }
    close_with(run, 0);
    assert_near(summary("perf/samples_per_sec"), 10 / 3.0);
}

/* Takes the steps of one launch, and counts each sample's uses by epoch. */
static void use_samples(th_run *run, int uses[][50], int code) {
    double weight = 0;
    keep_number(run, "weight", &weight);
    while (th_next(run)) {
        int64_t indices[16];
        size_t count = th_batch(run, indices);
        for (size_t i = 0; i < count; i++) {
            uses[th_get_progress(run)->epoch][indices[i]]++;
        }
        th_log(run, "loss", 1);
    }
    close_with(run, code);
}

CASE(a_changed_batch_size_neither_repeats_nor_skips_a_sample) {
    int uses[3][50] = {{0}};
#define COMMON .dataset_size = 50, .max_epochs = 3, .allow_changes = "*", .log_every = "1 epoch"
    use_samples(OPEN(COMMON, .batch_size = 4, .stop_at = 3), uses, 75);
    use_samples(OPEN(COMMON, .batch_size = 16, .stop_at = 7), uses, 75);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "6");
    use_samples(OPEN(COMMON, .global_batch_size = 7, .stop_at = 9), uses, 75);
    use_samples(OPEN(COMMON, .global_batch_size = 7), uses, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "loss"), "12 20");
    assert_string_equal(steps_with(TH_RECORD_EPOCH, "loss"), "1 2");
    for (int i = 0; i < 3 * 50; i++) {
        assert_int_equal(uses[i / 50][i % 50], 1);
    }
}

CASE(a_global_batch_is_divided_among_any_number_of_ranks) {
    int64_t whole[11];
    th_sampler_batch(&TH_SAMPLER(.dataset_size = 100, .batch_size = 11), 13, whole);
    for (int ranks = 1; ranks <= 5; ranks++) {
        int64_t parts[11];
        size_t count = 0;
        for (int rank = 0; rank < ranks; rank++) {
            count += th_sampler_batch(&TH_SAMPLER(.dataset_size = 100, .rank = rank, .ranks = ranks,
                                                  .global_batch_size = 11),
                                      13, parts + count);
        }
        assert_int_equal(count, 11);
        assert_memory_equal(whole, parts, sizeof whole);
    }
    assert_has(REFUSAL(.batch_size = 4, .global_batch_size = 8), "leave one out");
}

/* Epoch e has 2 + e steps. Returns the steps on which an evaluation was due at their start. */
static const char *take_own_epochs(th_run *run, bool announces, int code) {
    static char due[64];
    double taken = 0;
    due[0] = '\0';
    keep_number(run, "taken", &taken);
    th_own_epochs(run);
    while (th_goes_on(run)) {
        int64_t length = 2 + th_get_progress(run)->epochs_done;
        if (announces) {
            th_expect_epoch_end(run, th_step(run) + length - (int64_t)taken);
        }
        th_begin_step(run);
        if (th_due(run, TH_EVAL)) {
            snprintf(due + strlen(due), sizeof due - strlen(due), "%d ", (int)th_step(run));
        }
        th_log(run, "loss", (double)th_step(run));
        if (++taken == (double)length) {
            taken = 0;
            th_end_epoch(run);
        }
        th_end_step(run);
    }
    close_with(run, code);
    return due;
}

CASE(the_program_can_end_its_epochs_itself) {
    assert_string_equal(
        take_own_epochs(OPEN(.max_epochs = 3, .eval_every = "1 epoch", .stop_at = 3), true, 75),
        "2 ");
    assert_string_equal(take_own_epochs(OPEN(.max_epochs = 3, .eval_every = "1 epoch"), true, 0),
                        "5 9 ");
    assert_near(recorded(TH_RECORD_EPOCH, 1, "loss"), 4);
    assert_string_equal(take_own_epochs(OPEN(.max_epochs = 3, .eval_every = "1 epoch"), true, 0),
                        "");
    assert_string_equal(take_own_epochs(OPEN(.max_epochs = 4, .eval_every = "1 epoch"), true, 0),
                        "14 ");
}

CASE(an_evaluation_that_an_unannounced_end_brings_is_due_in_the_next_step) {
    assert_string_equal(take_own_epochs(OPEN(.max_epochs = 3, .eval_every = "1 epoch"), false, 0),
                        "3 6 ");
    assert_string_equal(checkpoints(), "9");
}

CASE(work_before_the_first_step_is_start_up) {
    th_run *run = OPEN(.max_steps = 1);
    assert_true(th_goes_on(run));
    pass_ms(5000);
    while (th_next(run)) {
        pass_ms(1000);
    }
    close_with(run, 0);
    assert_near(summary("time/startup"), 5);
    assert_near(summary("time/useful_steps"), 1);
}

CASE(what_counts_epochs_is_refused_without_them) {
    th_run *run = OPEN(.max_epochs = 3);
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "max_epochs is \"3\", but the length of an epoch is unknown");
    run = OPEN(.eval_every = "2 epochs");
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "the cadence of eval counts epochs");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_pass_holds_every_sample_once),
        TEST(the_order_never_changes),
        TEST(every_sample_is_as_likely_at_every_place),
        TEST(ranks_split_the_batch_that_one_process_would_take),
        TEST(a_short_last_batch_is_counted_as_short),
        TEST(a_changed_batch_size_neither_repeats_nor_skips_a_sample),
        TEST(a_global_batch_is_divided_among_any_number_of_ranks),
        TEST(the_program_can_end_its_epochs_itself),
        TEST(an_evaluation_that_an_unannounced_end_brings_is_due_in_the_next_step),
        TEST(work_before_the_first_step_is_start_up),
        TEST(what_counts_epochs_is_refused_without_them),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
