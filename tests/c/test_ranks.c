/* What ranks agree on. */
#include <pthread.h>
#include <unistd.h>

#include "harness.h"
#include "thread_ranks.h"

enum {
    RANKS = 4
};

static void on_all_ranks(void (*body)(void)) {
    on_ranks(RANKS, body);
}

static void count_epochs(void) {
    for (int drop = 0; drop < 2; drop++) {
        th_run *run =
            OPEN(.batch_size = 96, .dataset_size = 1000, .comm = &comm, .drop_last = drop);
        assert_int_equal(th_get_progress(run)->steps_per_epoch, drop ? 2 : 3);
        th_range shard = th_shard(run, 10);
        assert_int_equal(shard.begin, ((int[]){0, 3, 6, 8})[rank]);
        assert_int_equal(shard.end, ((int[]){3, 6, 8, 10})[rank]);
        close_with(run, 0);
    }
}

CASE(steps_per_epoch_are_whole) {
    on_all_ranks(count_epochs);
}

static void log_by_rank(void) {
    th_run *run = OPEN(.max_steps = 20, .batch_size = 10, .warmup_steps = 2, .log_every = "10",
                       .agree_every = "4", .comm = &comm);
    th_declare(run, &TH_METRIC(.name = "mean", .reduction = TH_MEAN));
    th_declare(run, &TH_METRIC(.name = "sum", .reduction = TH_SUM));
    th_declare(run, &TH_METRIC(.name = "max", .reduction = TH_MAX));
    while (th_next(run)) {
        pass_ms(100);
        th_count(run, 10 * (int64_t)(rank + 1), 7);
        th_log(run, "own", 5 + rank);
        th_log(run, "sum", rank);
        if (rank > 0) {
            th_log(run, "mean", rank);
            th_log(run, "max", th_step(run) == 20 && rank == 2 ? NAN : -(double)rank);
        }
    }
    close_with(run, 0);
}

CASE(figures_across_ranks) {
    on_all_ranks(log_by_rank);
    assert_near(recorded(TH_RECORD_STEP, 10, "own"), 5);
    assert_near(recorded(TH_RECORD_STEP, 10, "mean"), 2);
    assert_near(recorded(TH_RECORD_STEP, 10, "sum"), 6);
    assert_near(recorded(TH_RECORD_STEP, 10, "max"), -1);
    assert_true(isnan(recorded(TH_RECORD_STEP, 20, "max")));
    assert_near(recorded(TH_RECORD_STEP, 10, "perf/samples_per_sec"), 1000);
    assert_near(summary("perf/samples_per_sec"), 1000);
    assert_near(summary("perf/tokens_per_sec"), 280);
    assert_int_equal(count_in(console(), "finished at step"), 1);
}

static void plain_steps(void) {
    th_run *run = OPEN(.max_steps = 6, .batch_size = 10, .warmup_steps = 1, .agree_every = "4",
                       .comm = &comm);
    while (th_next(run)) {
        pass_ms(100);
    }
    close_with(run, 0);
}

CASE(throughput_is_of_whole_agreed_stretches_past_warm_up) {
    on_all_ranks(plain_steps);
    assert_string_equal(steps_with(TH_RECORD_STEP, "perf/samples_per_sec"), "6");
    assert_near(recorded(TH_RECORD_STEP, 6, "perf/samples_per_sec"), 400);
}

static void gather_words(void) {
    static const char *const words[RANKS] = {"one", "", "three", "x"};
    th_run *run = OPEN(.comm = &comm);
    th_eval_begin(run);
    const th_part *parts = th_eval_gather(run, words[rank], strlen(words[rank]));
    assert_int_equal(parts != NULL, rank == 0);
    for (int i = 0; parts && i < RANKS; i++) {
        assert_int_equal(parts[i].bytes, strlen(words[i]));
        assert_memory_equal(parts[i].data, words[i], parts[i].bytes);
    }
    th_eval_set(run, "wer", rank + 0.5);
    th_eval_end(run);
    double score = 0;
    assert_true(th_get(run, "eval/wer", &score) && score == 0.5);
    close_with(run, 0);
}

CASE(results_are_gathered_to_rank_zero) {
    on_all_ranks(gather_words);
}

static void skip_evaluation(void) {
    th_run *run = OPEN(.max_steps = 9, .eval_every = "2", .agree_every = "5", .comm = &comm);
    while (th_next(run)) {
        if (th_due(run, TH_EVAL) && rank != 3) {
            th_eval_begin(run);
            th_eval_end(run);
        }
    }
    assert_has(close_with(run, 1), "rank 3: this rank took no part in an evaluation at step 2");
}

CASE(a_rank_that_skips_an_evaluation_hangs_nobody) {
    on_all_ranks(skip_evaluation);
}

static void run_out_of_input(void) {
    th_run *run = OPEN(.comm = &comm);
    while (th_next(run)) {
        if (th_step(run) == 3 && rank == 1) {
            th_end_of_input(run);
        }
    }
    assert_has(close_with(run, 1), "the ranks are at steps 2 to 3");
}

CASE(input_that_ends_on_one_rank_fails_all) {
    on_all_ranks(run_out_of_input);
    assert_string_equal(checkpoints(), "");
}

static int slow_rank;

static void work_unevenly(void) {
    th_run *run = OPEN(.max_steps = 60, .checkpoint_every = "never", .comm = &comm);
    while (th_next(run)) {
        double work =
            rank == slow_rank || (rank == 1 && th_step(run) == 30) ? 900 : 600 + 10 * rank;
        th_work_begin(run);
        pass_ms(work);
        th_work_end(run);
        pass_ms(1000 - work); /* the exchange makes all steps equal */
    }
    close_with(run, 0);
}

CASE(only_a_persistently_slow_rank_is_named) {
    slow_rank = -1;
    on_all_ranks(work_unevenly);
    assert_null(strstr(console(), "is slow"));
    slow_rank = 2;
    on_all_ranks(work_unevenly);
    assert_int_equal(count_in(console(), "is slow"), 1);
    assert_has(console(), "rank 2 on ");
    assert_has(console(), "takes 900 ms a step, against 610 ms");
}

static bool list_number(void *user, th_listing *listing, th_error *error) {
    (void)error;
    th_list(listing, &TH_TENSOR(.name = "number", .dtype = TH_F64, .data = user));
    return true;
}

static bool restore_number(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)error;
    memcpy(user, tensors[0].data, sizeof(double));
    return count == 1;
}

static bool own_broadcast(void *user, int root, th_error *error) {
    (void)error;
    *(double *)user += 100;
    return broadcast(NULL, user, sizeof(double), root);
}

static void start_with_providers(void) {
    double numbers[3] = {rank, rank, rank};
    th_run *run = OPEN(.max_steps = 1, .comm = &comm, .broadcast_root = 2);
    th_provider provider = TH_PROVIDER(.name = "host", .user = &numbers[0], .list = list_number,
                                       .restore = restore_number);
    th_provide(run, &provider);
    th_provide(run, &TH_PROVIDER(.name = "device", .user = &numbers[1], .list = list_number,
                                 .restore = restore_number, .broadcast = own_broadcast));
    provider.name = "own";
    provider.user = &numbers[2];
    provider.per_rank = true;
    th_provide(run, &provider);
    while (th_next(run)) {
        numbers[2] += 10;
    }
    assert_memory_equal(numbers, ((double[]){2, 102, rank + 10}), sizeof numbers);
    close_with(run, 0);
}

CASE(providers_are_broadcast_and_then_restored) {
    on_all_ranks(start_with_providers);
    on_all_ranks(start_with_providers);
    assert_int_equal(access("run/checkpoints/step-0000000001/rank-00003.safetensors", F_OK), 0);
}

static void meet_in_hook(th_run *run, void *user) {
    (void)run, (void)user;
    all_reduce(NULL, &(double){0}, 1, TH_SUM);
}

static void fail_beside_a_hook_with_a_collective(void) {
    th_run *run = OPEN(.max_steps = 9, .comm = &comm);
    th_add_hook(run, &TH_HOOK(.after_step = meet_in_hook));
    while (th_next(run)) {
        th_log(run, "loss", rank == 1 && th_step(run) == 5 ? NAN : 1);
    }
    assert_has(close_with(run, 1), "rank 1: loss is NaN");
}

CASE(a_hook_may_hold_a_collective) {
    on_all_ranks(fail_beside_a_hook_with_a_collective);
}

static void differ_in_a_cadence(void) {
    th_run *run = OPEN(.max_steps = 9, .comm = &comm, .console_every = rank ? "never" : "2");
    th_add_hook(run, &TH_HOOK(.name = "mine", .every = rank == 2 ? "7" : "5"));
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "rank 2: this rank has a cadence for hook \"mine\" of 7 steps");
}

CASE(cadences_must_match) {
    on_all_ranks(differ_in_a_cadence);
}

static void differ_in_limits_and_stops(void) {
    th_run *run = OPEN(.agree_every = "10", .comm = &comm);
    th_limit(run, 17 - rank, NULL);
    while (th_next(run)) {
        th_span_begin(run, "data");
        pass_ms(rank == 1 ? 900 : 0);
        th_span_end(run);
        pass_ms(rank == 1 ? 100 : 1000);
        if (rank == 1 && th_step(run) == 12) {
            th_stop(run, NULL);
        }
        assert_false(th_stop_pending(run));
    }
    assert_int_equal(th_step(run), 14);
    close_with(run, 0);
}

CASE(the_earliest_limit_and_the_longest_data_wait_are_those_of_all) {
    on_all_ranks(differ_in_limits_and_stops);
    assert_near(summary("time/data_wait"), 14 * 0.9);
}

static void fail_on_rank_one(th_run *run, void *user) {
    (void)user;
    if (rank == 1) {
        th_fail(run, "planted");
    }
}

static void fail_in_the_last_report(void) {
    th_run *run = OPEN(.max_steps = 1, .comm = &comm);
    th_add_hook(run, &TH_HOOK(.after_step = fail_on_rank_one, .reporting = true));
    while (th_next(run)) {
    }
    close_with(run, 1);
}

CASE(a_failure_after_the_last_agreement_saves_nothing) {
    on_all_ranks(fail_in_the_last_report);
    assert_string_equal(checkpoints(), "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(steps_per_epoch_are_whole),
        TEST(figures_across_ranks),
        TEST(throughput_is_of_whole_agreed_stretches_past_warm_up),
        TEST(results_are_gathered_to_rank_zero),
        TEST(a_rank_that_skips_an_evaluation_hangs_nobody),
        TEST(input_that_ends_on_one_rank_fails_all),
        TEST(only_a_persistently_slow_rank_is_named),
        TEST(providers_are_broadcast_and_then_restored),
        TEST(a_hook_may_hold_a_collective),
        TEST(cadences_must_match),
        TEST(the_earliest_limit_and_the_longest_data_wait_are_those_of_all),
        TEST(a_failure_after_the_last_agreement_saves_nothing),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
