/* Spans, gauges, and the account of wall time. */
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "harness.h"

static void spend(th_run *run, const char *name, double milliseconds) {
    th_span_begin(run, name);
    pass_ms(milliseconds);
    th_span_end(run);
}

static void *prefetch(void *run) {
    spend(run, "data", 40);
    return NULL;
}

CASE(shares_of_the_step_time) {
    char inner[] = "attention"; /* no constant */
    th_run *run = OPEN(.max_steps = 4, .log_every = "2");
    while (th_next(run)) {
        pthread_t thread;
        pthread_create(&thread, NULL, prefetch, run);
        pthread_join(thread, NULL);
        spend(run, "data", th_step(run) == 4 ? 110 : 10);
        th_span_begin(run, "forward");
        spend(run, inner, 20);
        spend(run, inner, 10);
        pass_ms(20);
        th_span_end(run);
        th_span_add(run, "gpu", "forward", th_time_ns(run), 80000000);
        th_eval_begin(run);
        spend(run, "forward", 1000);
        th_eval_end(run);
        pass_ms(40);
    }
    close_with(run, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "span/data"), "2 4");
    assert_near(recorded(TH_RECORD_STEP, 2, "span/data"), 0.1);
    assert_near(recorded(TH_RECORD_STEP, 4, "span/data"), 0.4);
    assert_near(recorded(TH_RECORD_STEP, 2, "span/forward"), 0.5);
    assert_near(recorded(TH_RECORD_STEP, 2, "span/forward/attention"), 0.3);
    assert_near(recorded(TH_RECORD_STEP, 2, "span/other_threads/data"), 0.4);
    assert_near(recorded(TH_RECORD_STEP, 2, "span/gpu/forward"), 0.8);
    assert_near(summary("time/data_wait"), 0.14);
    assert_null(strstr(console(), "warning"));
}

static void *mark_busily(void *run) {
    for (int i = 0; i < 20000; i++) {
        spend(run, i % 2 ? "odd" : "even", 1);
    }
    return NULL;
}

CASE(threads_can_mark_spans_while_the_loop_logs_and_traces) {
    pthread_t threads[3];
    th_run *run = OPEN(.max_steps = 200, .trace_every = "20");
    assert_true(th_next(run));
    for (size_t i = 0; i < 3; i++) {
        pthread_create(&threads[i], NULL, mark_busily, run);
    }
    while (th_step(run) < 200 && th_next(run)) {
        spend(run, "own", 1);
    }
    for (size_t i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
    }
    assert_false(th_next(run));
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_STEP, 200, "span/own"), 1);
}

CASE(unbalanced_and_excess_spans_get_one_warning_each) {
    th_run *run = OPEN(.max_steps = 3);
    while (th_next(run)) {
        for (int depth = 0; depth < 40; depth++) {
            th_span_begin(run, "x");
        }
        for (int depth = 0; depth < 41; depth++) {
            th_span_end(run);
        }
        spend(run, NULL, 1);
        spend(run, "fine", 1);
        th_span_begin(run, "never ended");
    }
    close_with(run, 0);
    assert_int_equal(count_in(console(), "unbalanced"), 1);
    assert_int_equal(count_in(console(), "is dropped"), 1);
    assert_near(recorded(TH_RECORD_STEP, 3, "span/fine"), 0.5);
}

static int64_t account_launch(int64_t fail_at) {
    th_run *run = OPEN(.max_steps = 20, .eval_every = "10", .checkpoint_every = "10");
    pass_ms(3000);
    while (th_next(run)) {
        spend(run, "Data loading", 750);
        pass_ms(250);
        if (th_due(run, TH_EVAL)) {
            th_eval_begin(run);
            pass_ms(2000);
            th_eval_end(run);
        }
        if (th_step(run) == fail_at) {
            th_fail(run, "planted");
        }
    }
    return th_close(run, NULL);
}

CASE(the_account_covers_all_launches) {
    assert_int_equal(account_launch(4), 1);
    assert_int_equal(account_launch(17), 1);
    assert_int_equal(account_launch(0), 0);
    assert_near(summary("time/useful_steps"), 5);
    assert_near(summary("time/data_wait"), 15);
    assert_near(summary("time/evaluation"), 4);
    assert_near(summary("time/startup"), 9);
    assert_near(summary("time/redone"), 4 + 7);
    assert_near(summary("time/useful_share"), 5 / 44.0);
    assert_has(console(), "Waiting for data took 34% of the time (15.0 s)");
}

/* Reads 10, then 90 for ever. */
static void read_level(void *user, th_readings *readings) {
    static _Thread_local int reads;
    double level = reads++ == 0 ? 10 : 90;
    th_add_reading(readings,
                   &TH_READING(.name = "level", .value = level, .unit = "%", .label = "Tank"));
    th_add_reading(readings, &TH_READING(.name = "total", .value = level, .is_total = true));
    sem_post(user);
}

static double last_level(int64_t window) {
    sem_t was_read;
    sem_init(&was_read, 0, 0);
    th_run *run = OPEN(.max_steps = 1, .checkpoint_every = "never");
    th_add_gauge(run, &TH_GAUGE(.prefix = "tank", .user = &was_read, .query_every = "1h",
                                .window = window, .on_console = true, .read = read_level));
    sem_wait(&was_read);
    while (th_next(run)) {
    }
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_STEP, 1, "tank/total"), 90);
    return recorded(TH_RECORD_STEP, 1, "tank/level");
}

CASE(a_window_of_n_holds_n) {
    assert_near(last_level(1), 90);
    assert_near(last_level(2), 50);
    assert_near(last_level(5), 50);
    assert_has(console(), "tank (Tank):  level 90 %  total 90");
}

static void read_for_ever(void *user, th_readings *readings) {
    (void)user, (void)readings;
    sleep(1000);
}

CASE(the_host_is_logged_on_its_cadence_and_the_last_step_beside_a_gauge_that_blocks) {
    th_run *run = OPEN(.max_steps = 25, .log_every = "never");
    th_add_gauge(run, &TH_GAUGE(.prefix = "stuck", .read = read_for_ever));
    while (th_next(run)) {
        pass_ms(1000);
        usleep(20000);
    }
    close_with(run, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "host/mem_resident"), "11 21 25");
    assert_true(recorded(TH_RECORD_STEP, 25, "host/cpu") > 0);
    assert_true(recorded(TH_RECORD_STEP, 25, "host/mem_left") > 1);
    assert_true(recorded(TH_RECORD_STEP, 25, "host/disk_write") >= 0);
}

CASE(bad_gpu_options_are_refused_without_a_driver_too) {
    assert_has(REFUSAL(.gpu_stats = "Util, fan"),
               "\"fan\", which is no statistic; choose from all, mem_used, mem_free");
    assert_has(REFUSAL(.gpu_devices = "0"), "GPU-8932f937");
    assert_has(REFUSAL(.gpu_window = 5000), "at most 1000");
}

CASE(a_span_around_an_evaluation_leaves_it_out) {
    th_run *run = OPEN(.max_steps = 1);
    while (th_next(run)) {
        th_span_begin(run, "iteration");
        pass_ms(10);
        th_eval_begin(run);
        pass_ms(200);
        th_eval_end(run);
        th_span_end(run);
    }
    close_with(run, 0);
    assert_near(recorded(TH_RECORD_STEP, 1, "span/iteration"), 1);
}

CASE(gauges_are_logged_when_the_input_ends_too) {
    th_run *run = OPEN(.quiet = true);
    while (th_next(run) && th_step(run) < 4) {
    }
    th_end_of_input(run);
    close_with(run, 0);
    assert_string_equal(steps_with(TH_RECORD_STEP, "host/mem_resident"), "3");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(shares_of_the_step_time),
        TEST(threads_can_mark_spans_while_the_loop_logs_and_traces),
        TEST(unbalanced_and_excess_spans_get_one_warning_each),
        TEST(the_account_covers_all_launches),
        TEST(a_window_of_n_holds_n),
        TEST(the_host_is_logged_on_its_cadence_and_the_last_step_beside_a_gauge_that_blocks),
        TEST(bad_gpu_options_are_refused_without_a_driver_too),
        TEST(a_span_around_an_evaluation_leaves_it_out),
        TEST(gauges_are_logged_when_the_input_ends_too),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
