#include "formats/status.h"

#include <math.h>

#include "formats/number.h"
#include "system/json.h"
#include "system/text.h"

/* A part dominates at a fifth of the time, unless that is next to nothing. */
#define DOMINANT_SHARE 0.2
#define LEAST_DOMINANT_SECONDS 0.25

const th_time_part_text th_time_parts[TH_TIME_PARTS] = {
    [TH_TIME_USEFUL] = {"useful_steps", "useful steps", "", ""},
    [TH_TIME_DATA_WAIT] = {"data_wait", "data wait", "Waiting for data",
                           "load it ahead, or with more workers"},
    [TH_TIME_EVALUATION] = {"evaluation", "evaluation", "Evaluation and samples",
                            "make eval_every or samples_every longer"},
    [TH_TIME_CHECKPOINTS] = {"checkpoints", "checkpoint pauses", "Pausing for checkpoints",
                             "save less often (checkpoint_every, best_metric)"},
    [TH_TIME_STARTUP] = {"startup", "start-up", "Starting up", "longer launches would spread it"},
    [TH_TIME_REDONE] = {"redone", "redone steps", "Redoing steps after restarts",
                        "make checkpoint_every shorter"},
};

const char *th_cause_name(th_cause cause) {
    static const char *const names[] = {
        "program",   "error",     "limit",       "patience",  "end_of_input",    "earlier_finish",
        "no_step",   "signal",    "deadline",    "stop_file", "stop_at",         "earlier_stop",
        "nonfinite", "lost_rank", "lost_worker", "takeover",  "other_experiment"};
    _Static_assert(TH_COUNT_OF(names) == TH_BY_OTHER_EXPERIMENT + 1, "each cause has a name");
    return (size_t)cause < TH_COUNT_OF(names) ? names[cause] : names[TH_BY_PROGRAM];
}

double th_total_time(const th_account *breakdown) {
    double total = 0;
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        total += breakdown->seconds[part];
    }
    return total;
}

bool th_add_verdict(th_buffer *text, const th_account *breakdown) {
    int worst = TH_TIME_DATA_WAIT;
    for (int part = worst; part < TH_TIME_PARTS; part++) {
        worst = breakdown->seconds[part] > breakdown->seconds[worst] ? part : worst;
    }
    double seconds = breakdown->seconds[worst];
    if (seconds < LEAST_DOMINANT_SECONDS || seconds < DOMINANT_SHARE * th_total_time(breakdown)) {
        return false;
    }
    th_buffer_print(text, "%s took %.0f%% of the time (%.1f s); %s.", th_time_parts[worst].subject,
                    100 * seconds / th_total_time(breakdown), seconds, th_time_parts[worst].remedy);
    return true;
}

static void add_key(th_buffer *out, const char *key) {
    th_buffer_print(out, "%s\n  \"%s\": ", out->length ? "," : "{", key);
}

static void add_text(th_buffer *out, const char *key, const char *text) {
    add_key(out, key);
    th_json_add_text(out, text[0] ? text : NULL);
}

static void add_count(th_buffer *out, const char *key, int64_t count) {
    add_key(out, key);
    th_buffer_print(out, count >= 0 ? "%lld" : "null", (long long)count);
}

static void add_number(th_buffer *out, const char *key, bool known, double value) {
    add_key(out, key);
    if (known) {
        th_add_json_number(out, value);
    } else {
        th_buffer_add_text(out, "null");
    }
}

static void add_breakdown(th_buffer *out, const th_account *breakdown) {
    add_key(out, "seconds");
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        th_buffer_print(out, "%s\"%s\": ", part ? ", " : "{", th_time_parts[part].key);
        th_add_json_number(out, breakdown->seconds[part]);
    }
    th_buffer_add_text(out, "}");
}

static const char *const run_keys[] = {"state", "cause", "reason"};
static const char *const launch_keys[] = {"launch_state", "launch_cause", "launch_reason"};

static void add_standing(th_buffer *out, const char *const keys[3], const th_standing *standing) {
    add_text(out, keys[0], standing->state);
    add_text(out, keys[1], standing->cause);
    add_text(out, keys[2], standing->reason.message);
}

int64_t th_count_crashes(const th_status *earlier) {
    const th_standing *launch = &earlier->launch;
    bool crashed = strcmp(launch->state, "running") == 0 || earlier->cut_off ||
                   strcmp(launch->cause, th_cause_name(TH_BY_LOST_RANK)) == 0;
    return (earlier->crashes > 0 ? earlier->crashes : 0) + crashed;
}

void th_status_set_ending(th_status *status, const th_ending *ending) {
    static const char *const states[] = {
        [TH_FINISHED] = "finished", [TH_FAILED] = "failed", [TH_STOPPED] = "stopped"};
    th_standing *launch = &status->launch;
    th_format(launch->state, sizeof launch->state, "%s", states[ending->outcome]);
    th_format(launch->cause, sizeof launch->cause, "%s", th_cause_name(ending->cause));
    th_set_error(&launch->reason, "%s", ending->reason);
    status->cut_off = ending->cut_off;
    status->pace.seconds_left = TH_UNSET;
}

void th_status_write(th_buffer *text, const th_status *status, const char *values) {
    const th_pace *pace = &status->pace;
    add_standing(text, run_keys, &status->run);
    bool is_same = strcmp(status->launch.state, status->run.state) == 0 &&
                   strcmp(status->launch.reason.message, status->run.reason.message) == 0;
    add_standing(text, launch_keys, is_same ? &(th_standing){0} : &status->launch);
    add_key(text, "cut_off");
    th_buffer_add_text(text, status->cut_off ? "true" : "false");
    add_count(text, "step", status->step);
    add_count(text, "epoch", status->epoch);
    add_count(text, "steps_per_epoch", pace->steps_per_epoch);
    add_count(text, "last_step", pace->last_step);
    add_text(text, "latest_checkpoint", status->checkpoints.latest);
    add_text(text, "best_checkpoint", status->checkpoints.best);
    add_text(text, "best_metric", status->best_metric);
    add_number(text, "best_score", status->checkpoints.best[0], status->checkpoints.best_score);
    add_number(text, "step_ms", pace->step_seconds >= 0, pace->step_seconds * 1000);
    add_number(text, "samples_per_sec", pace->samples_per_second >= 0, pace->samples_per_second);
    add_number(text, "seconds_left", pace->seconds_left >= 0, pace->seconds_left);
    add_key(text, "values");
    th_buffer_print(text, "{%s}", values);
    add_breakdown(text, &status->breakdown);
    add_number(text, "save_seconds", status->save_seconds > 0, status->save_seconds);
    add_count(text, "save_bytes", status->save_seconds > 0 ? status->save_bytes : TH_UNSET);
    add_key(text, "replay");
    th_buffer_print(text,
                    "{\"steps\": %lld, \"first_difference\": ", (long long)status->replayed_steps);
    th_buffer_print(text, status->first_difference > 0 ? "%lld}" : "null}",
                    (long long)status->first_difference);
    add_count(text, "crashes", status->crashes);
    add_count(text, "dropped_records", status->dropped_records);
    add_text(text, "host", status->host);
    add_count(text, "pid", status->pid);
    add_number(text, "started", true, status->started);
    add_number(text, "updated", true, status->updated);
    th_buffer_add_text(text, "\n}\n");
}

static double number_in(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : TH_UNSET;
}

static int64_t count_in(const json_t *object, const char *key) {
    int64_t count = 0;
    return th_json_count(json_object_get(object, key), INT64_MAX / 4, &count) ? count : TH_UNSET;
}

#define READ_TEXT(field, key) th_format(field, sizeof(field), "%s", th_json_get_text(root, key))

static void read_standing(const json_t *root, const char *const keys[3], th_standing *standing) {
    READ_TEXT(standing->state, keys[0]);
    READ_TEXT(standing->cause, keys[1]);
    READ_TEXT(standing->reason.message, keys[2]);
}

bool th_status_read(const char *text, size_t length, th_status *status) {
    th_error ignored;
    json_t *root = th_json_parse(text, length, 0, &ignored);
    const json_t *replay = json_object_get(root, "replay");
    int64_t replayed_steps = count_in(replay, "steps");
    *status = (th_status){.cut_off = json_is_true(json_object_get(root, "cut_off")),
                          .step = count_in(root, "step"),
                          .epoch = count_in(root, "epoch"),
                          .pace = {.last_step = count_in(root, "last_step"),
                                   .steps_per_epoch = count_in(root, "steps_per_epoch"),
                                   .step_seconds = number_in(root, "step_ms") / 1000,
                                   .samples_per_second = number_in(root, "samples_per_sec"),
                                   .tokens_per_second = TH_UNSET,
                                   .seconds_left = number_in(root, "seconds_left")},
                          .checkpoints.best_score = number_in(root, "best_score"),
                          .save_seconds = fmin(number_in(root, "save_seconds"), 1e6),
                          .save_bytes = count_in(root, "save_bytes"),
                          .replayed_steps = replayed_steps > 0 ? replayed_steps : 0,
                          .first_difference = count_in(replay, "first_difference"),
                          .crashes = count_in(root, "crashes"),
                          .dropped_records = count_in(root, "dropped_records"),
                          .pid = count_in(root, "pid"),
                          .started = number_in(root, "started"),
                          .updated = number_in(root, "updated")};
    read_standing(root, run_keys, &status->run);
    read_standing(root, th_json_get_text(root, launch_keys[0])[0] ? launch_keys : run_keys,
                  &status->launch);
    READ_TEXT(status->checkpoints.latest, "latest_checkpoint");
    READ_TEXT(status->checkpoints.best, "best_checkpoint");
    READ_TEXT(status->best_metric, "best_metric");
    READ_TEXT(status->host, "host");
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        double seconds = number_in(json_object_get(root, "seconds"), th_time_parts[part].key);
        status->breakdown.seconds[part] = seconds > 0 ? seconds : 0;
    }
    json_decref(root);
    return status->run.state[0] && status->step >= 0;
}
