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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_pass_holds_every_sample_once),
        TEST(the_order_never_changes),
        TEST(every_sample_is_as_likely_at_every_place),
        TEST(ranks_split_the_batch_that_one_process_would_take),
        TEST(a_short_last_batch_is_counted_as_short),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
