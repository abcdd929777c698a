/* status.json: a report of where the run stands. The manifests are the truth. */
#include <stdlib.h>
#include <unistd.h>

#include "formats/number.h"
#include "sinks/outputs.h"
#include "system/clock.h"
#include "system/files.h"
#include "system/lock.h"
#include "system/text.h"

#define REFRESH_NS (500 * TH_MILLISECOND)
#define HEARTBEAT_NS (10 * TH_SECOND)

/* Holds room for the last status, so that a run that a full disk ended can still say so. */
#define SPARE_FILE ".status.spare"

typedef struct status {
    th_outputs *outputs;
    const char *state;
    th_ending ending;
    int64_t step;
    int64_t epoch;
    th_pace pace;
    th_buffer values; /* the members of a JSON object */
    th_checkpoints checkpoints;
    int64_t started_ns;
    int64_t written_ns;
    int64_t due_ns;
} status;

static void add_number(th_buffer *out, double value) {
    char text[TH_NUMBER_ROOM + 2];
    th_buffer_add(out, text, (size_t)(th_write_json_number(text, value) - text));
}

static void add_key(th_buffer *out, const char *key) {
    th_buffer_print(out, "%s\n  \"%s\": ", out->length ? "," : "{", key);
}

static void add_text_field(th_buffer *out, const char *key, const char *text) {
    add_key(out, key);
    th_json_add_text(out, text[0] ? text : NULL);
}

static void add_count_field(th_buffer *out, const char *key, int64_t count) {
    add_key(out, key);
    th_buffer_print(out, count >= 0 ? "%lld" : "null", (long long)count);
}

static void add_number_field(th_buffer *out, const char *key, bool known, double value) {
    add_key(out, key);
    if (known) {
        add_number(out, value);
    } else {
        th_buffer_add_text(out, "null");
    }
}

static void describe(status *self, th_buffer *out) {
    const th_pace *pace = &self->pace;
    char host[65];
    th_host_name(host, sizeof host);
    add_text_field(out, "state", self->state);
    add_text_field(out, "reason", self->ending.reason);
    add_count_field(out, "step", self->step);
    add_count_field(out, "epoch", self->epoch);
    add_count_field(out, "last_step", pace->last_step);
    add_text_field(out, "latest_checkpoint", self->checkpoints.latest);
    add_text_field(out, "best_checkpoint", self->checkpoints.best);
    add_text_field(out, "best_metric", self->outputs->best_metric);
    add_number_field(out, "best_score", self->checkpoints.best[0], self->checkpoints.best_score);
    add_number_field(out, "step_ms", pace->step_seconds >= 0, pace->step_seconds * 1000);
    add_number_field(out, "samples_per_sec", pace->samples_per_second >= 0,
                     pace->samples_per_second);
    add_number_field(out, "seconds_left", pace->seconds_left >= 0, pace->seconds_left);
    add_key(out, "values");
    th_buffer_print(out, "{%s}", th_buffer_text(&self->values));
    add_count_field(out, "dropped_records", self->outputs->dropped);
    add_text_field(out, "host", host);
    add_count_field(out, "pid", getpid());
    add_number_field(out, "started", true, th_seconds(self->started_ns));
    add_number_field(out, "updated", true, th_seconds(th_wall_ns()));
    th_buffer_add_text(out, "\n}\n");
}

static void write_file(status *self, bool durable) {
    const char *folder = self->outputs->folder;
    th_path path = th_join(folder, TH_STATUS_FILE);
    th_buffer text = {0};
    describe(self, &text);
    if (!text.failed && !th_replace_file(folder, TH_STATUS_FILE, text.data, text.length, durable)) {
        th_error cause;
        th_file_error(&cause, "write", path.text);
        th_warn_of_disk(self->outputs, &cause);
    }
    th_buffer_free(&text);
    self->written_ns = th_monotonic_ns();
    self->due_ns = self->written_ns + HEARTBEAT_NS;
}

static void keep_values(status *self, const th_record *record) {
    self->values.length = 0;
    for (size_t i = 0; i < record->count; i++) {
        th_buffer_add_text(&self->values, i > 0 ? ", " : "");
        th_json_add_text(&self->values, record->values[i].metric->name);
        th_buffer_add_text(&self->values, ": ");
        add_number(&self->values, record->values[i].value);
    }
    if (self->values.failed) {
        th_buffer_free(&self->values);
    }
}

static void write_record(void *user, const th_record *record) {
    static const char *const states[] = {
        [TH_FINISHED] = "finished", [TH_FAILED] = "failed", [TH_STOPPED] = "stopped"};
    status *self = user;
    switch (record->kind) {
    case TH_RECORD_CHECKPOINT:
        memcpy(&self->checkpoints, record->data, sizeof self->checkpoints);
        self->written_ns = 0; /* the old path may be gone, so don't wait */
        break;
    case TH_RECORD_STATUS:
        memcpy(&self->pace, record->data, sizeof self->pace);
        keep_values(self, record);
        break;
    case TH_RECORD_END:
        memcpy(&self->ending, record->data, sizeof self->ending);
        self->state = states[self->ending.outcome];
        self->pace.seconds_left = TH_UNSET;
        break;
    case TH_RECORD_START:
    case TH_RECORD_STEP:
        break;
    default:
        return;
    }
    if (record->step >= 0) {
        self->step = record->step;
        self->epoch = record->epoch;
    }
    /* The ending waits for close, when the logs are complete. */
    self->due_ns = record->kind == TH_RECORD_END ? INT64_MAX : self->written_ns + REFRESH_NS;
}

static void flush(void *user) {
    status *self = user;
    if (th_monotonic_ns() >= self->due_ns) {
        write_file(self, false);
    }
}

static void close_sink(void *user) {
    status *self = user;
    th_remove_file(th_join(self->outputs->folder, SPARE_FILE).text);
    write_file(self, true);
    th_buffer_free(&self->values);
    free(self);
}

/* Until the restore, and if that fails, the run still stands where the last launch left it. */
static void read_previous(status *self) {
    th_buffer text = {0};
    th_error ignored;
    th_read_file(th_join(self->outputs->folder, TH_STATUS_FILE).text, 16 << 20, &text);
    json_t *previous = th_json_parse(th_buffer_text(&text), text.length, 0, &ignored);
    th_checkpoints *checkpoints = &self->checkpoints;
    self->step = json_integer_value(json_object_get(previous, "step"));
    self->epoch = json_integer_value(json_object_get(previous, "epoch"));
    th_format(checkpoints->latest, sizeof checkpoints->latest, "%s",
              th_json_get_text(previous, "latest_checkpoint"));
    th_format(checkpoints->best, sizeof checkpoints->best, "%s",
              th_json_get_text(previous, "best_checkpoint"));
    checkpoints->best_score = json_number_value(json_object_get(previous, "best_score"));
    json_decref(previous);
    th_buffer_free(&text);
}

bool th_status_sink(th_outputs *outputs, th_sink *sink) {
    static const char spare[8192];
    status *self = calloc(1, sizeof *self);
    if (!self) {
        return false;
    }
    self->outputs = outputs;
    self->state = "running";
    self->pace = (th_pace){TH_UNSET, TH_UNSET, TH_UNSET, TH_UNSET, TH_UNSET, TH_UNSET};
    self->started_ns = th_wall_ns();
    read_previous(self);
    write_file(self, false);
    th_replace_file(outputs->folder, SPARE_FILE, spare, sizeof spare, false);
    *sink = TH_SINK(.user = self, .write = write_record, .flush = flush, .close = close_sink);
    return true;
}
