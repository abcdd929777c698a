/* Everyday scripts under default options: their metrics' names, accumulation, and secrets. */
#include <unistd.h>

#include "formats/secrets.h"
#include "harness.h"

static double weight;

static th_run *with_weight(th_run *run) {
    keep_number(run, "weight", &weight);
    return run;
}

CASE(a_nan_fails_the_run_under_any_usual_name) {
    const char *const names[] = {"train_loss", "train/loss", "Loss/train",
                                 "trainLoss",  "ce_loss",    "nll"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        th_run *run = OPEN(.max_steps = 9, .checkpoint_every = "never", .perplexity = true);
        while (th_next(run)) {
            th_log(run, "loss_scale", 1024);
            th_log(run, "val_loss", 1);
            th_log(run, names[i], th_step(run) > 2 ? NAN : 0);
        }
        assert_has(close_with(run, TH_FAILED), names[i]);
        assert_near(recorded(TH_RECORD_STEP, 1, "perplexity"), 1);
    }
    assert_has(console(), "taking \"Loss/train\" as the loss");
}

CASE(where_the_loss_is_unclear_a_healthy_checkpoint_is_kept) {
    const char *const options[] = {NULL, "g_los"};
    for (int i = 0; i < 2; i++) {
        th_run *run = with_weight(OPEN(.max_steps = 20, .checkpoint_every = "2", .keep_last = 1,
                                       .loss_metric = options[i]));
        while (th_next(run)) {
            th_log(run, "d_loss", 1);
            th_log(run, "g_loss", th_step(run) > 7 ? NAN : 1);
        }
        close_with(run, TH_FINISHED);
        assert_string_equal(checkpoints(), "6 20");
        assert_int_equal(rename("run", i ? "second" : "first"), 0);
    }
    assert_has(console(), "warning: the loss could be any of \"d_loss\", \"g_loss\"");
    assert_has(console(), "warning: loss_metric names \"g_los\"");
}

/* The first score is least at step 4, and the second at step 8. */
static void evaluate(th_run *run, const char *first, const char *second, int code) {
    for (with_weight(run); th_next(run);) {
        th_log(run, "loss", 1);
        if (th_due(run, TH_EVAL)) {
            th_eval_begin(run);
            th_eval_set(run, first, fabs((double)th_step(run) - 4));
            th_eval_set(run, second, fabs((double)th_step(run) - 8));
            th_eval_end(run);
        }
    }
    close_with(run, code);
}

#define EVALUATED(...) OPEN(.eval_every = "2", .checkpoint_every = "2", .keep_last = 1, __VA_ARGS__)

CASE(the_obvious_score_ranks_and_runs_out_of_patience_across_a_stop) {
    evaluate(EVALUATED(.patience = 4, .stop_at = 8), "val_loss", "accuracy", TH_STOPPED);
    assert_has(console(), "taking min:eval/val_loss as the score");
    evaluate(EVALUATED(.patience = 4), "val_loss", "accuracy", TH_FINISHED);
    assert_string_equal(checkpoints(), "4 10 12");
}

CASE(a_test_loss_ranks_where_there_is_no_other_score) {
    th_run *run = with_weight(OPEN(.max_steps = 9, .keep_last = 1));
    while (th_next(run)) {
        th_log(run, "test_loss", fabs((double)th_step(run) - 4));
        th_log(run, "test_accuracy", (double)th_step(run));
    }
    close_with(run, TH_FINISHED);
    assert_has(console(), "taking min:test_loss as the score");
    assert_int_equal(strncmp(checkpoints(), "4 ", 2), 0);
}

CASE(a_named_score_is_found_in_the_evaluation) {
    evaluate(EVALUATED(.max_steps = 20, .best_metric = "min:wer"), "loss", "wer", TH_FINISHED);
    assert_string_equal(checkpoints(), "8 18 20");
}

CASE(an_unclear_score_costs_no_candidate) {
    evaluate(EVALUATED(.max_steps = 20), "wiki_loss", "code_loss", TH_FINISHED);
    assert_has(
        console(),
        "warning: the best checkpoint could be that of \"eval/wiki_loss\", \"eval/code_loss\"");
    assert_string_equal(checkpoints(), "4 8 18 20");
}

CASE(nor_does_a_misspelt_one) {
    evaluate(EVALUATED(.max_steps = 20, .best_metric = "min:eval/los"), "loss", "wer", TH_FINISHED);
    assert_int_equal(count_in(console(), "warning: best_metric names \"eval/los\""), 1);
    assert_string_equal(checkpoints(), "4 8 18 20");
}

CASE(nor_one_that_is_logged_under_a_plain_name) {
    th_run *run = with_weight(EVALUATED(.max_steps = 20, .best_metric = "max:acuracy"));
    while (th_next(run)) {
        th_log(run, "loss", 1);
        th_log(run, "accuracy", -fabs((double)th_step(run) - 8));
    }
    close_with(run, TH_FINISHED);
    assert_string_equal(checkpoints(), "8 18 20");
}

CASE(a_second_loss_that_comes_later_is_pointed_out) {
    th_run *run = OPEN(.max_steps = 4);
    while (th_next(run)) {
        th_log(run, th_step(run) < 3 ? "d_loss" : "g_loss", 1);
        th_log(run, "vloss", 1);
    }
    close_with(run, TH_FINISHED);
    assert_int_equal(count_in(console(), "only a NaN in \"d_loss\" stops the run"), 1);
    assert_has(console(), "taking min:vloss as the score");
}

CASE(a_list_that_matches_nothing_is_pointed_out) {
    evaluate(EVALUATED(.max_steps = 1, .log_metrics = "los"), "loss", "wer", TH_FINISHED);
    assert_has(console(), "warning: log_metrics is \"los\"");
}

CASE(micro_batches_give_means_and_add_up) {
    int64_t indices[4];
    th_run *run = OPEN(.max_steps = 2, .batch_size = 4, .dataset_size = 100);
    th_declare(run, &TH_METRIC(.name = "sum", .reduction = TH_SUM));
    th_declare(run, &TH_METRIC(.name = "most", .reduction = TH_MAX));
    const th_progress *progress = th_get_progress(run);
    while (th_next(run)) {
        th_batch(run, indices);
        for (int i = 0; i < 3; i++) {
            const double values[] = {1, 6, 2};
            th_log(run, "loss", values[i]);
            th_log(run, "sum", values[i]);
            th_log(run, "most", values[i]);
            th_log(run, "lr", 0.1);
            th_count(run, 1, 10);
        }
    }
    assert_true(progress->samples == 6 && progress->tokens == 60);
    close_with(run, TH_FINISHED);
    assert_near(recorded(TH_RECORD_STEP, 2, "loss"), 3);
    assert_near(recorded(TH_RECORD_STEP, 2, "sum"), 9);
    assert_near(recorded(TH_RECORD_STEP, 2, "most"), 6);
    assert_true(recorded(TH_RECORD_STEP, 2, "lr") == 0.1);
}

CASE(so_do_iterations_that_are_no_step) {
    th_run *run = OPEN(.max_steps = 2);
    const th_progress *progress = th_get_progress(run);
    for (int iteration = 1; th_next(run); iteration++) {
        th_log(run, "loss", iteration);
        th_count(run, 5, TH_UNSET);
        th_set_step(run, iteration / 3);
    }
    assert_near(progress->samples, 30);
    close_with(run, TH_FINISHED);
    assert_near(recorded(TH_RECORD_STEP, 1, "loss"), 2);
    assert_near(recorded(TH_RECORD_STEP, 2, "loss"), 5);
}

CASE(secrets_are_known_by_their_names) {
    const char *const secret[] = {"hf_token",
                                  "HF_TOKEN",
                                  "wandb.api_key",
                                  "apiKey",
                                  "token",
                                  "db-password",
                                  "aws_access_key_id",
                                  "client_secret",
                                  "Authorization",
                                  "api_keys",
                                  "token.hf",
                                  "hf_token_write",
                                  "wandb_api_key_2",
                                  "slack_webhook_url",
                                  "db_pw"};
    const char *const plain[] = {"max_tokens", "tokenizer", "pad_token", "eos_token_id",
                                 "text_key",   "key_dim",   "author",    "num_passes"};
    for (size_t i = 0; i < sizeof secret / sizeof secret[0]; i++) {
        assert_true(th_names_secret(secret[i], strlen(secret[i]), false));
    }
    for (size_t i = 0; i < sizeof plain / sizeof plain[0]; i++) {
        assert_false(th_names_secret(plain[i], strlen(plain[i]), false));
    }
    assert_true(th_names_secret("api_key", 7, true));
    assert_false(th_names_secret("api_token_limit", 15, true));
}

CASE(and_inside_texts) {
    const char *const pairs[][2] = {
        {"postgres://me:pw@db:5432/runs", "postgres://***@db:5432/runs"},
        {"s3://id:a/b@bucket/x", "s3://***@bucket/x"},
        {"https://host:80/a@b?sig=x%2B&page=2", "https://host:80/a@b?sig=***&page=2"},
        {"{'api_key': 'a b', 'lr': 1}", "{'api_key': '***', 'lr': 1}"},
        {"train --hf-token abc --max-tokens 5", "train --hf-token *** --max-tokens 5"},
        {"['--token', 'abc', '--lr', '1']", "['--token', '***', '--lr', '1']"},
        {"['key', 'value']", "['key', 'value']"},
        {"me:pw@db:5432/runs", "***@db:5432/runs"},
        {"torch:2@sha256:ab", "torch:2@sha256:ab"},
        {"Authorization: Bearer abc", "Authorization: ***"},
        {"use hf_abcdefghijklmnopqrstuv here", "use *** here"},
        {"hf_wikitext_103_baseline, the key idea", "hf_wikitext_103_baseline, the key idea"}};
    for (size_t i = 0; i < sizeof pairs / sizeof pairs[0]; i++) {
        th_buffer masked = {0};
        th_add_masked(&masked, pairs[i][0]);
        assert_string_equal(th_buffer_text(&masked), pairs[i][1]);
        th_buffer_free(&masked);
    }
}

CASE(and_in_the_addresses_of_a_failure) {
    th_run *run = OPEN(.max_steps = 1);
    th_next(run);
    th_fail(run, "no key: x at https://me:pw@host/a?token=abc today");
    assert_has(close_with(run, TH_FAILED), "no key: x at https://***@host/a?token=*** today");
}

CASE(console_text_stays_out_of_our_files_when_standard_error_is_closed) {
    close(STDERR_FILENO);
    th_run *run = OPEN(.max_steps = 1);
    while (th_next(run)) {
        th_warn(run, "for the console");
    }
    char target[32] = "";
    assert_true(readlink("/proc/self/fd/2", target, sizeof target - 1) > 0);
    assert_string_equal(target, "/dev/null");
    close_with(run, TH_FINISHED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_nan_fails_the_run_under_any_usual_name),
        TEST(where_the_loss_is_unclear_a_healthy_checkpoint_is_kept),
        TEST(the_obvious_score_ranks_and_runs_out_of_patience_across_a_stop),
        TEST(a_test_loss_ranks_where_there_is_no_other_score),
        TEST(a_named_score_is_found_in_the_evaluation),
        TEST(an_unclear_score_costs_no_candidate),
        TEST(nor_does_a_misspelt_one),
        TEST(nor_one_that_is_logged_under_a_plain_name),
        TEST(a_second_loss_that_comes_later_is_pointed_out),
        TEST(a_list_that_matches_nothing_is_pointed_out),
        TEST(micro_batches_give_means_and_add_up),
        TEST(so_do_iterations_that_are_no_step),
        TEST(secrets_are_known_by_their_names),
        TEST(and_inside_texts),
        TEST(and_in_the_addresses_of_a_failure),
        TEST(console_text_stays_out_of_our_files_when_standard_error_is_closed),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
