/* Each part of the core by itself, with no run. */
#include <semaphore.h>
#include <unistd.h>

#include "checkpoint/choice.h"
#include "checkpoint/save.h"
#include "control/deadline.h"
#include "control/timers.h"
#include "harness.h"
#include "metrics/evaluation.h"
#include "observe/spans.h"

/* What the parts take as arguments. */
static struct {
    th_error error;
    th_requests requests;
    th_settings settings;
    th_group group;
    th_lease lease;
    th_incidents incidents;
    th_run_clock clock;
    th_progress progress;
    th_hook_memory memory;
    th_logs logs;
    th_metrics metrics;
} given;

static void set_up(th_options options) {
    memset(&given, 0, sizeof given);
    options.dir = "run";
    assert_true(th_settings_resolve(&given.settings, &options, 0, 1, &given.error));
    assert_true(th_group_init(&given.group, NULL, &given.requests, &given.error));
    assert_true(th_metrics_init(&given.metrics, &given.settings, &given.requests));
    given.clock.read = fake_clock;
    given.incidents = (th_incidents){.folder = "run", .ranks = 1};
    given.logs.progress = &given.progress;
    given.logs.outputs =
        (th_outputs){.folder = "run", .lease = &given.lease, .requests = &given.requests};
    given.logs.writer.outputs = &given.logs.outputs;
    given.logs.writer.clock = &given.clock;
    given.logs.writer.timeout_ns = 60 * TH_SECOND;
    make_folder("run");
}

static void tear_down(void) {
    assert_true(th_writer_finish(&given.logs.writer));
    th_free_logs(&given.logs);
    th_metrics_free(&given.metrics);
    th_memory_free(&given.memory);
    th_settings_free(&given.settings);
}

CASE(votes_become_decisions) {
    set_up(TH_OPTIONS());
    double words[TH_VOTE_WORDS];
    th_votes votes = {.is_busy = true, .timers = th_bit(51) | 1, .samples = 32};
    th_decisions decided = th_agree(&given.group, &votes, words, TH_VOTE_WORDS);
    assert_true(decided.met && decided.ranks_busy == 1 && decided.ranks_with_request == 0);
    assert_int_equal(decided.timers, votes.timers);
    assert_near(decided.samples, 32);
    tear_down();
}

CASE(the_strongest_request_wins_with_its_first_reason) {
    set_up(TH_OPTIONS());
    th_request_ending(&given.requests, TH_STOPPED, TH_BY_SIGNAL, "SIGTERM");
    th_request_ending(&given.requests, TH_FINISHED, TH_BY_PATIENCE, "first");
    th_request_ending(&given.requests, TH_FINISHED, TH_BY_LIMIT, "second");
    th_request_save(&given.requests);
    th_resolution resolution = th_resolve_requests(&given.group, 3);
    assert_true(resolution.ends && resolution.saves);
    assert_int_equal(resolution.ending.cause, TH_BY_PATIENCE);
    assert_string_equal(resolution.ending.reason, "first");
    assert_false(th_resolve_requests(&given.group, 3).saves);
    tear_down();
}

CASE(a_timer_keeps_to_its_steps_after_a_resume) {
    set_up(TH_OPTIONS(.checkpoint_every = "4 steps"));
    static th_timers timers;
    th_timers_init(&timers, &given.settings, 1);
    th_timers_start(&timers, &(th_progress){.step = 6}, 0);
    for (th_progress at = {.step = 7, .last_step = 99}; at.step < 20; at.step++) {
        th_timers_begin_step(&timers, &at);
        assert_int_equal(!!(timers.due & th_bit(TH_TIMER_SAVE)), at.step % 4 == 0);
    }
    tear_down();
}

CASE(the_earliest_deadline_holds) {
    th_deadline_state deadline = {0};
    th_set_deadline(&deadline, 100 * TH_SECOND, "early");
    th_set_deadline(&deadline, 900 * TH_SECOND, "late");
    assert_false(th_misses_deadline(&deadline, 10e9));
    assert_true(th_misses_deadline(&deadline, 101e9));
    assert_string_equal(deadline.reason, "early");
}

CASE(an_evaluation_weighs_its_batches) {
    set_up(TH_OPTIONS());
    th_metric_names *names = &given.metrics.names;
    th_evaluation eval = {0};
    th_evaluation_begin(&eval);
    th_evaluation_add(&eval, names, "accuracy", TH_RATIO, 1, 4);
    th_evaluation_add(&eval, names, "accuracy", TH_RATIO, 1, 1);
    th_evaluation_end(&eval, &given.metrics, &given.group, &given.logs);
    double value = 0;
    assert_true(th_any_value(&given.metrics, th_find_slot(names, "eval/accuracy"), &value));
    assert_near(value, 0.4);
    th_evaluation_free(&eval);
    tear_down();
}

CASE(spans_become_shares_of_the_step) {
    set_up(TH_OPTIONS());
    th_activity activity = {.doing = TH_IN_STEP};
    th_trace trace = {0};
    th_spans spans = {.clock = &given.clock,
                      .activity = &activity,
                      .incidents = &given.incidents,
                      .trace = &trace};
    th_spans_init(&spans);
    th_open_span(&spans, "data");
    pass_ms(3);
    th_close_span(&spans);
    th_spans_report(&spans, &given.metrics, 12 * TH_MILLISECOND);
    double share = 0;
    assert_true(
        th_any_value(&given.metrics, th_find_slot(&given.metrics.names, "span/data"), &share));
    assert_near(share, 0.25);
    th_spans_free(&spans);
    tear_down();
}

CASE(an_incident_is_read_by_its_code_whatever_its_sentence_says) {
    th_incidents incidents = {.folder = ".", .rank = 2, .ranks = 5};
    th_buffer line = {0};
    long ranks = 0;
    th_log_incident(&incidents, TH_SLOW_RANK, "\trank_left\t9\t");
    assert_true(th_read_file("incidents/rank-00002.log", 1000, &line));
    assert_int_equal(th_read_incident((th_slice){line.data, line.length}, &ranks), TH_SLOW_RANK);
    assert_int_equal(ranks, 5);
    th_buffer_free(&line);
}

static void wait_once(void *gate, const th_record *record) {
    if (record->step == 1) {
        sem_wait(gate);
    }
}

static void count_record(void *count, const th_record *record) {
    (void)record;
    ++*(atomic_int *)count;
}

CASE(a_stuck_sink_holds_up_no_other) {
    set_up(TH_OPTIONS());
    th_writer *writer = &given.logs.writer;
    sem_t gate;
    atomic_int count = 0;
    sem_init(&gate, 0, 0);
    th_any_sink stuck = {.sink = TH_SINK(.user = &gate, .write = wait_once),
                         .role = TH_PROGRAM_SINK};
    th_any_sink lively = {.sink = TH_SINK(.user = &count, .write = count_record),
                          .role = TH_PROGRAM_SINK};
    assert_true(th_writer_start(writer, &given.error) &&
                th_writer_add(writer, stuck, &given.error) &&
                th_writer_add(writer, lively, &given.error));
    th_writer_post(writer, &(th_record){.kind = TH_RECORD_START});
    for (int step = 1; step <= 100; step++) {
        th_writer_post(writer, &(th_record){.kind = TH_RECORD_STEP, .step = step});
    }
    assert_true(th_await_consumer(&writer->consumers[1], writer->put, &(th_pulse){0}));
    assert_int_equal(count, 101);
    sem_post(&gate);
    tear_down();
    assert_int_equal(given.logs.outputs.tallies.dropped, 0);
}

typedef struct slow_sink {
    atomic_bool hurries;
    _Atomic int64_t step;
    bool has_gap;
} slow_sink;

static void write_slowly(void *user, const th_record *record) {
    slow_sink *self = user;
    self->has_gap |= record->step != ++self->step;
    if (!self->hurries) {
        usleep(1000);
    }
}

CASE(a_slow_sink_slows_the_loop_evenly) {
    set_up(TH_OPTIONS());
    th_writer *writer = &given.logs.writer;
    slow_sink slow = {0};
    th_any_sink sink = {.sink = TH_SINK(.user = &slow, .write = write_slowly),
                        .role = TH_PROGRAM_SINK};
    assert_true(th_writer_start(writer, &given.error) && th_writer_add(writer, sink, &given.error));
    int64_t posted = 1;
    th_writer_post(writer, &(th_record){.kind = TH_RECORD_START, .step = posted});
    int64_t longest_wait = 0; /* in records that the sink got meanwhile */
    while (writer->put < (4 << 20) + (260 << 10) || slow.step < 300) {
        int64_t before = slow.step;
        th_writer_post(writer, &(th_record){.kind = TH_RECORD_STEP, .step = ++posted});
        longest_wait = slow.step - before > longest_wait ? slow.step - before : longest_wait;
    }
    slow.hurries = true;
    tear_down();
    assert_in_range(longest_wait, 1, 2000);
    assert_int_equal(slow.step, posted);
    assert_false(slow.has_gap);
}

CASE(a_save_goes_through_its_stages_and_is_read_back) {
    set_up(TH_OPTIONS());
    double weight = 1.5;
    int64_t remembered = 7;
    th_state kept = {0};
    th_saver saver = {.settings = &given.settings,
                      .state = &kept,
                      .incidents = &given.incidents,
                      .memory = &given.memory,
                      .group = &given.group,
                      .logs = &given.logs};
    th_loader loader = {&given.settings, &kept, &given.group, &saver.frozen};
    th_choice choice = {0};
    assert_true(th_state_keep(&kept, &TH_TENSOR(.name = "weight", .data = &weight, .dtype = TH_F64),
                              &given.error));
    assert_true(th_memory_add(&given.memory, "mine", &remembered, sizeof remembered, &given.error));
    assert_true(th_saver_init(&saver, &given.error));
    assert_true(th_choose_and_load(&loader, &saver.catalog, &choice, &given.error) &&
                !choice.resumed);

    th_saver_start(
        &saver, (th_save_order){
                    .step = 4, .score = NAN, .scores = json_object(), .metadata = json_object()});
    weight = -1;
    remembered = -1;
    assert_int_equal(saver.stage, TH_SAVE_COMMITTING);
    th_saver_wait(&saver);
    assert_true(saver.stage == TH_SAVE_IDLE && saver.saved_step == 4);

    assert_true(th_choose_and_load(&loader, &saver.catalog, &choice, &given.error) &&
                choice.resumed);
    th_memory_load(&given.memory, choice.reader.manifest.point.hook_memory, "*");
    assert_near(weight, 1.5);
    assert_int_equal(remembered, 7);
    th_reader_close(&choice.reader);
    assert_true(th_saver_free(&saver));
    th_state_free(&kept);
    tear_down();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(votes_become_decisions),
        TEST(the_strongest_request_wins_with_its_first_reason),
        TEST(a_timer_keeps_to_its_steps_after_a_resume),
        TEST(the_earliest_deadline_holds),
        TEST(an_evaluation_weighs_its_batches),
        TEST(spans_become_shares_of_the_step),
        TEST(an_incident_is_read_by_its_code_whatever_its_sentence_says),
        TEST(a_stuck_sink_holds_up_no_other),
        TEST(a_slow_sink_slows_the_loop_evenly),
        TEST(a_save_goes_through_its_stages_and_is_read_back),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
