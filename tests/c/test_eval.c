/* Evaluation, the best checkpoint and early stopping. */
#include "harness.h"

static void evaluate(th_run *run, double loss) {
    th_eval_begin(run);
    th_eval_add(run, "loss", loss, 1);
    th_eval_end(run);
}

/* Step N scores scores[N]. */
static int64_t train(th_run *run, const double *scores, int64_t stop_at) {
    while (th_next(run)) {
        if (th_due(run, TH_EVAL)) {
            evaluate(run, scores[th_step(run)]);
        }
        if (th_step(run) == stop_at) {
            th_stop(run, NULL);
        }
    }
    int64_t last = th_step(run);
    close_with(run, last == stop_at ? 75 : 0);
    return last;
}

CASE(figures_of_every_kind) {
    th_run *run = OPEN(.max_steps = 1, .log_every = "never", .perplexity = true);
    while (th_next(run)) {
        th_eval_begin(run);
        th_eval_add(run, "loss", 1, 2);
        th_eval_add(run, "loss", 4, 1); /* a real row and a padded one */
        th_eval_add(run, "loss", NAN, 0);
        th_eval_sum(run, "errors", 2);
        th_eval_sum(run, "errors", 3);
        th_eval_ratio(run, "wer", 1, 10);
        th_eval_ratio(run, "wer", 9, 30);
        th_eval_ratio(run, "undefined", 0, 0);
        th_eval_set(run, "bleu", 27.5);
        th_eval_end(run);
        double loss = 0;
        assert_true(th_get(run, "eval/loss", &loss) && loss == 2);
    }
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_STEP, 1, "eval/loss"), 2);
    assert_within(recorded(TH_RECORD_STEP, 1, "eval/perplexity"), 7.389, 1e-3);
    assert_within(recorded(TH_RECORD_STEP, 1, "eval/bits_per_token"), 2.885, 1e-3);
    assert_near(recorded(TH_RECORD_STEP, 1, "eval/errors"), 5);
    assert_near(recorded(TH_RECORD_STEP, 1, "eval/wer"), 0.25);
    assert_near(recorded(TH_RECORD_STEP, 1, "eval/undefined"), ABSENT);
    assert_near(recorded(TH_RECORD_STEP, 1, "eval/bleu"), 27.5);
    assert_has(console(), "evaluation at step 1:  eval/loss 2  eval/perplexity 7.389");
}

CASE(on_the_cadence_the_last_step_and_before_the_first) {
    static const double scores[8] = {0};
    train(OPEN(.max_steps = 7, .eval_every = "3", .eval_first = true), scores, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), "1 3 6 7");
    th_run *run = th_open(&TH_OPTIONS(.dir = "other", .eval_first = true), NULL);
    assert_true(th_restore(run) && th_due(run, TH_EVAL));
    evaluate(run, 1);
    assert_false(th_due(run, TH_EVAL) || (th_next(run) && th_due(run, TH_EVAL)));
    th_end_of_input(run);
    close_with(run, 0);
    assert_has(console(), "best:   other/checkpoints/step-0000000000");
}

CASE(the_best_score_outlives_a_restart) {
    static const double scores[] = {0, 0.5, 0.9, 0.7, 0.5, 0.6};
    train(OPEN(.max_steps = 5, .eval_every = "1", .keep_last = 1), scores, 1);
    train(OPEN(.max_steps = 5, .eval_every = "1", .keep_last = 1), scores, 0);
    assert_string_equal(checkpoints(), "1 5");
    assert_int_equal(count_in(console(), "best:   run/checkpoints/step-0000000001 (eval/loss 0.5)"),
                     2);
}

CASE(the_best_few_are_kept_and_a_non_finite_score_never_ranks) {
    static const double scores[] = {0, 3, INFINITY, 1, NAN, 5, 2, 4, 0};
    train(OPEN(.max_steps = 8, .eval_every = "1", .checkpoint_every = "end", .keep_last = 1,
               .best_metric = "max:eval/loss", .keep_best = 2),
          scores, 0);
    assert_string_equal(checkpoints(), "5 7 8");
}

CASE(any_logged_metric_can_rank) {
    th_run *run = OPEN(.max_steps = 50, .keep_last = 1, .best_metric = "max:reward");
    while (th_next(run)) {
        if (th_step(run) % 10 == 3) {
            th_log(run, "reward", -fabs((double)th_step(run) - 23));
        }
    }
    close_with(run, 0);
    assert_string_equal(checkpoints(), "23 50");
}

CASE(a_misspelt_goal_gets_a_warning) {
    train(OPEN(.max_steps = 2, .eval_every = "1", .best_metric = "min:eval/los"), (double[3]){0},
          0);
    assert_int_equal(count_in(console(), "best_metric names \"eval/los\""), 1);
}

CASE(patience_outlives_a_restart) {
    static const double scores[] = {0, 5, 4, 3.95, NAN, 4.5, 1, 1, 1, 1, 1};
    th_options options = TH_OPTIONS(.dir = "run", .max_steps = 10, .eval_every = "1", .patience = 3,
                                    .min_delta = 0.1);
    assert_int_equal(train(open_recorded(options), scores, 4), 4);
    assert_int_equal(train(open_recorded(options), scores, 0), 5);
    assert_has(console(), "early stopping, after 3 scores with no better eval/loss");
    assert_int_equal(train(open_recorded(options), scores, 0), 5);
    options.patience = 4;
    assert_int_equal(train(open_recorded(options), scores, 0), 10);
}

static void stop_inside_evaluation(th_run *run) {
    while (th_next(run)) {
        int batches = 0;
        if (th_due(run, TH_EVAL)) {
            th_eval_begin(run);
            for (; batches < 60 && !th_stop_pending(run); batches++) {
                th_eval_add(run, "loss", 0.001, 1);
                th_stop(run, NULL);
            }
            th_eval_end(run);
            assert_int_equal(batches, 1);
        }
    }
    close_with(run, 75);
    assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), "");
    assert_null(strstr(console(), "best:"));
}

CASE(an_abandoned_evaluation_never_ranks_and_stays_due) {
    stop_inside_evaluation(OPEN(.max_steps = 6, .eval_every = "3", .keep_last = 1));
    th_run *run = OPEN(.max_steps = 6, .eval_every = "3", .keep_last = 1);
    assert_true(th_restore(run) && th_due(run, TH_EVAL));
    evaluate(run, 1);
    train(run, (double[]){0, 0, 0, 0, 0, 0, 2}, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), "3 6");
    assert_string_equal(checkpoints(), "3 6");
}

CASE(without_an_explicit_restore_it_is_due_on_the_next_step) {
    stop_inside_evaluation(OPEN(.max_steps = 6, .eval_every = "3"));
    train(OPEN(.max_steps = 6, .eval_every = "3"), (double[7]){0}, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), "4 6");
}

CASE(a_last_evaluation_can_follow_the_loop_and_shows_once) {
    for (int launch = 0; launch < 2; launch++) {
        th_run *run = OPEN(.eval_every = "100");
        while (th_next(run)) {
            th_finish(run, NULL);
        }
        assert_int_equal(th_due(run, TH_EVAL), launch == 0);
        evaluate(run, 0.25);
        th_log(run, "test_accuracy", 0.9);
        close_with(run, 0);
        assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), launch == 0 ? "1" : "");
        assert_string_equal(steps_with(TH_RECORD_STEP, "test_accuracy"), launch == 0 ? "1" : "");
        assert_int_equal(count_in(console(), "(eval/loss 0.25)"), launch + 1);
    }
    assert_null(strstr(console(), "superseded"));
}

CASE(an_evaluation_sees_a_deadline) {
    th_run *run = OPEN(.max_time = "10s", .eval_every = "1");
    while (th_next(run)) {
        th_eval_begin(run);
        for (int batch = 0; batch < 60 && !th_stop_pending(run); batch++) {
            pass_ms(1000);
        }
        th_eval_end(run);
    }
    close_with(run, 75);
    assert_int_equal(fake_clock(), 10000000000);
}

CASE(misuse_is_named) {
    th_run *run = OPEN(.max_steps = 5);
    while (th_next(run)) {
        th_eval_begin(run);
    }
    assert_has(close_with(run, 1), "call th_eval_end");
    run = OPEN(.max_steps = 5);
    while (th_next(run)) {
        th_eval_add(run, "loss", 1, 1);
    }
    assert_has(close_with(run, 1), "before th_eval_begin");
    run = OPEN(.max_steps = 5);
    th_eval_begin(run);
    th_eval_add(run, "loss", 1, -1);
    th_eval_end(run);
    assert_has(close_with(run, 1), "weight of \"loss\" is -1");
}

CASE(a_changed_goal_never_costs_the_best_model) {
    static const double scores[] = {0, 3, 1, 2, 4, 5, 6};
    train(OPEN(.max_steps = 3, .eval_every = "1", .keep_last = 1), scores, 0);
    train(OPEN(.max_steps = 6, .eval_every = "1", .keep_last = 1, .best_metric = "max:eval/loss"),
          scores, 0);
    assert_string_equal(checkpoints(), "2 6");
}

CASE(patience_with_nothing_to_watch_gets_a_warning) {
    train(OPEN(.max_steps = 2, .patience = 1), (double[4]){0}, 0);
    assert_has(console(), "check the name, and eval_every");
}

CASE(an_evaluation_with_no_step_left_is_not_lost_in_silence) {
    stop_inside_evaluation(OPEN(.max_steps = 3, .eval_every = "3"));
    train(OPEN(.max_steps = 3, .eval_every = "3"), (double[4]){0}, 0);
    assert_has(console(), "the evaluation at step 3 is still due");
    th_run *run = OPEN(.max_steps = 3, .eval_every = "3");
    assert_true(!th_next(run) && th_due(run, TH_EVAL));
    th_stop(run, NULL);
    th_eval_begin(run);
    assert_true(th_stop_pending(run));
    th_eval_end(run);
    close_with(run, 75);
}

CASE(an_evaluation_that_fits_in_no_launch_fails_the_run) {
    stop_inside_evaluation(OPEN(.eval_every = "3"));
    th_run *run = OPEN(.max_time = "10s");
    th_eval_begin(run);
    while (!th_stop_pending(run)) {
        pass_ms(1000);
    }
    th_eval_end(run);
    assert_has(close_with(run, 1), "does not fit in a whole launch");
}

CASE(a_second_value_for_the_last_step_is_refused_aloud) {
    th_run *run = OPEN(.max_steps = 1, .eval_every = "1");
    while (th_next(run)) {
        evaluate(run, 1);
    }
    evaluate(run, 877);
    close_with(run, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), "1");
    assert_has(console(), "877 is not logged");
}

CASE(a_supplied_step_that_jumps_misses_no_evaluation) {
    th_run *run = OPEN(.max_steps = 26, .eval_every = "10");
    while (th_next(run)) {
        th_set_step(run, th_step(run) + 3);
        if (th_due(run, TH_EVAL)) {
            evaluate(run, 1);
        }
    }
    close_with(run, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "eval/loss"), "12 20 28");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(figures_of_every_kind),
        TEST(on_the_cadence_the_last_step_and_before_the_first),
        TEST(the_best_score_outlives_a_restart),
        TEST(the_best_few_are_kept_and_a_non_finite_score_never_ranks),
        TEST(any_logged_metric_can_rank),
        TEST(a_misspelt_goal_gets_a_warning),
        TEST(patience_outlives_a_restart),
        TEST(an_abandoned_evaluation_never_ranks_and_stays_due),
        TEST(without_an_explicit_restore_it_is_due_on_the_next_step),
        TEST(a_last_evaluation_can_follow_the_loop_and_shows_once),
        TEST(an_evaluation_sees_a_deadline),
        TEST(misuse_is_named),
        TEST(a_changed_goal_never_costs_the_best_model),
        TEST(patience_with_nothing_to_watch_gets_a_warning),
        TEST(an_evaluation_with_no_step_left_is_not_lost_in_silence),
        TEST(an_evaluation_that_fits_in_no_launch_fails_the_run),
        TEST(a_second_value_for_the_last_step_is_refused_aloud),
        TEST(a_supplied_step_that_jumps_misses_no_evaluation),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
