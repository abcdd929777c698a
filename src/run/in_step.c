/* The calls that a loop or a hook makes within a step. Each goes to one part. */
#include "metrics/media.h"
#include "run/run.h"
#include "system/sized_structs.h"

int64_t th_step(const th_run *run) {
    return run->progress.step;
}

bool th_in_step(const th_run *run) {
    return run->phase == TH_STEPPING;
}

const th_progress *th_get_progress(const th_run *run) {
    return &run->progress;
}

bool th_due(const th_run *run, th_task task) {
    if (run->phase == TH_STEPPING) {
        return task <= TH_TRACE && (run->timers.due & th_bit((int)task));
    }
    return task == TH_EVAL && run->phase != TH_INERT && run->interludes.due_outside_step;
}

void th_end_of_input(th_run *run) {
    if (run->phase == TH_STEPPING) {
        run->loop.iteration = TH_FINDS_NO_INPUT;
    }
    th_end(run, TH_FINISHED, TH_BY_END_OF_INPUT, "the input ended");
}

void th_withdraw_step(th_run *run) {
    if (run->phase == TH_STEPPING && run->loop.iteration != TH_FINDS_NO_INPUT) {
        run->loop.iteration = TH_IS_WITHDRAWN;
    }
}

void th_set_step(th_run *run, int64_t step) {
    th_loop *loop = &run->loop;
    if (run->phase != TH_STEPPING || step < loop->done_step || step > TH_MAX_COUNT) {
        th_request_failure(
            &run->requests,
            "th_set_step was given %lld after step %lld; call it inside a step, with a "
            "count that never goes backwards",
            (long long)step, (long long)loop->done_step);
    } else if (loop->iteration != TH_FINDS_NO_INPUT) {
        loop->iteration = step == loop->done_step ? TH_STANDS_STILL : TH_ADVANCES;
        th_move_to_step(run, step == loop->done_step ? step + 1 : step);
        th_timers_move_step(&run->timers, &run->progress);
    }
}

static void add_count(int64_t *total, int64_t count) {
    if (count >= 0) {
        *total = (*total > 0 ? *total : 0) + (count < TH_MAX_COUNT ? count : TH_MAX_COUNT);
    }
}

void th_count(th_run *run, int64_t samples, int64_t tokens) {
    if (samples < TH_UNSET || tokens < TH_UNSET) {
        th_request_failure(
            &run->requests,
            "th_count was given %lld samples and %lld tokens; pass 0 or more, or TH_UNSET",
            (long long)samples, (long long)tokens);
        return;
    }
    add_count(&run->loop.samples, samples);
    add_count(&run->loop.tokens, tokens);
}

const th_metric *th_declare(th_run *run, const th_metric *given) {
    th_metric wanted;
    th_error error;
    if (!th_check(run, th_copy_sized(&wanted, sizeof wanted, given, "th_metric", &error), &error)) {
        return NULL;
    }
    const th_slot *slot = th_find_slot(&run->metrics.names, wanted.name);
    bool reduces_anew = wanted.reduction && (!slot || slot->metric->reduction != wanted.reduction);
    if (reduces_anew && !th_require_unstarted(run, "th_declare with a reduction")) {
        return NULL;
    }
    return th_describe_metric(&run->metrics.names, &wanted);
}

void th_derive(th_run *run, const th_metric *source, const th_metric *derived,
               double (*function)(double)) {
    if (source && derived) { /* or else th_declare has failed the run */
        th_add_derivation(&run->metrics.names, source, derived, function);
    }
}

void th_log(th_run *run, const char *name, double value) {
    th_log_value(&run->metrics, name, value);
}

void th_log_vector(th_run *run, const char *name, const double *values, size_t count) {
    th_log_values(&run->metrics, name, values, count);
}

bool th_get(th_run *run, const char *name, double *value) {
    const th_slot *slot = th_find_slot(&run->metrics.names, name);
    return slot && th_any_value(&run->metrics, slot, value);
}

size_t th_get_all(const th_run *run, const th_value **values) {
    *values = run->metrics.logged;
    return run->metrics.logged_count;
}

size_t th_get_latest(const th_run *run, const char *list, th_value *values, size_t capacity) {
    return th_latest_values(&run->metrics, list, values, capacity);
}

void th_want(th_run *run, const char *name) {
    th_slot *slot = th_slot_for(&run->metrics.names, name);
    if (slot) {
        slot->wanted_stamp = run->metrics.stamp;
    }
}

bool th_wanted(th_run *run, const char *name) {
    const th_slot *slot = th_slot_for(&run->metrics.names, name);
    return slot &&
           (slot->wanted_stamp == run->metrics.stamp || (slot->chosen && th_due(run, TH_LOG)));
}

void th_report(th_run *run, const th_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        th_report_value(&run->metrics, values[i]);
    }
}

void th_report_epoch(th_run *run, int64_t epoch, const th_value *values, size_t count) {
    th_post_means(&run->metrics, &run->logs);
    for (size_t i = 0; i < count; i++) {
        th_add_with_derived(&run->metrics.names, &run->metrics.means, values[i]);
    }
    run->metrics.means_epoch = epoch;
}

void th_report_summary(th_run *run, const th_value *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        th_add_with_derived(&run->metrics.names, &run->metrics.summary, values[i]);
    }
}

void th_report_pace(th_run *run, th_record_kind kind, const th_pace *given, const th_value *values,
                    size_t count) {
    th_pace pace;
    th_error error = {"th_report_pace takes TH_RECORD_PROGRESS or TH_RECORD_STATUS"};
    bool is_known = kind == TH_RECORD_PROGRESS || kind == TH_RECORD_STATUS;
    if (th_check(run, is_known && th_copy_sized(&pace, sizeof pace, given, "th_pace", &error),
                 &error)) {
        th_post(&run->logs, &(th_record){.kind = kind,
                                         .values = values,
                                         .count = count,
                                         .data = &pace,
                                         .bytes = sizeof pace});
    }
}

/* A program that logs a text after its loop does so again each time that it is launched. */
static bool should_post(th_run *run, const char *name) {
    if (!th_check_name(&run->metrics.names, name) || run->group.rank != 0) {
        return false;
    }
    bool is_outside_step = run->started && run->phase != TH_STEPPING;
    th_slot *slot = is_outside_step ? th_slot_for(&run->metrics.names, name) : NULL;
    if (slot && slot->written_earlier && run->progress.steps_done == 0) {
        return false;
    }
    if (slot) {
        slot->written_step = run->progress.step;
        run->loop.logs_grew = true;
    }
    return true;
}

void th_text(th_run *run, const char *name, const char *text) {
    th_error warning;
    if (should_post(run, name) && !th_post_text(&run->logs, name, text ? text : "", &warning)) {
        th_warn(run, "%s", warning.message);
    }
}

void th_image(th_run *run, const char *name, const void *png, size_t bytes) {
    th_error warning;
    if (should_post(run, name) && !th_post_image(&run->logs, name, png, bytes, &warning)) {
        th_warn(run, "%s", warning.message);
    }
}

void th_histogram(th_run *run, const char *name, const float *values, size_t count) {
    if (should_post(run, name)) {
        th_post_histogram(&run->logs, name, values, count);
    }
}

/* Declares `text`, a buffer with the caller's formatted arguments. */
#define FORMAT_TEXT(format)                                                                        \
    th_buffer text = {0};                                                                          \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    th_buffer_print_list(&text, format, arguments);                                                \
    va_end(arguments)

void th_print(th_run *run, const char *format, ...) {
    FORMAT_TEXT(format);
    th_post_line(&run->logs, "%s", th_buffer_text(&text));
    th_buffer_free(&text);
}

void th_warn(const th_run *run, const char *format, ...) {
    FORMAT_TEXT(format);
    th_give_warning(&run->incidents, "%s", th_buffer_text(&text));
    th_buffer_free(&text);
}

void th_incident(const th_run *run, const char *format, ...) {
    FORMAT_TEXT(format);
    th_raise_incident(&run->incidents, TH_HOOK_INCIDENT, th_buffer_text(&text));
    th_buffer_free(&text);
}

int64_t th_time_ns(const th_run *run) {
    return th_now(run);
}

void th_span_begin(th_run *run, const char *name) {
    th_open_span(&run->spans, name);
}

void th_span_end(th_run *run) {
    th_close_span(&run->spans);
}

void th_span_add(th_run *run, const char *track, const char *name, int64_t start_ns,
                 int64_t duration_ns) {
    th_add_span(&run->spans, track, name, start_ns, duration_ns);
}

void th_work_begin(th_run *run) {
    th_set_working(&run->stragglers, true, th_now(run));
}

void th_work_end(th_run *run) {
    th_set_working(&run->stragglers, false, th_now(run));
}

uint64_t th_describe_activity(const th_run *run, char *text, size_t capacity) {
    static const char *const phrases[] = {
        [TH_STARTING] = "starting",
        [TH_RESTORING] = "restoring the state",
        [TH_IN_STEP] = "in the program's own step",
        [TH_EVALUATING] = "evaluating",
        [TH_MAKING_SAMPLES] = "making samples",
        [TH_RUNNING_HOOKS] = "running hooks",
        [TH_WAITING_FOR_RANKS] = "waiting for the other ranks",
        [TH_REPORTING] = "reporting the step's values",
        [TH_SAVING] = "saving a checkpoint",
        [TH_OUTSIDE_LOOP] = "outside the loop",
        [TH_CLOSING] = "closing",
    };
    th_doing doing = run->activity.doing;
    th_format(text, capacity, "step %lld, %s", (long long)run->activity.step, phrases[doing]);
    return doing == TH_STARTING || doing == TH_OUTSIDE_LOOP ? 0 : run->activity.beats;
}
