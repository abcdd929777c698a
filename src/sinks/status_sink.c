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

/* Holds room for the last status, so that a run that a full disk ended can still say so. */
#define SPARE_FILE ".status.spare"

typedef struct status_sink {
    th_outputs *outputs;
    th_status status;
    th_buffer values; /* the members of a JSON object */
    int64_t written_ns;
    int64_t due_ns;
} status_sink;

static void write_file(status_sink *self, bool durable) {
    const char *folder = self->outputs->folder;
    th_path path = th_join(folder, TH_STATUS_FILE);
    th_buffer text = {0};
    self->status.dropped_records = self->outputs->dropped;
    self->status.save_seconds = th_seconds(self->outputs->save_ns);
    self->status.save_bytes = self->outputs->save_bytes;
    self->status.replayed_steps = self->outputs->replayed_steps;
    self->status.first_difference = self->outputs->first_difference;
    self->status.updated = th_seconds(th_wall_ns());
    th_status_write(&text, &self->status, th_buffer_text(&self->values));
    if (!text.failed && !self->outputs->evicted &&
        !th_replace_file(folder, TH_STATUS_FILE, text.data, text.length, durable)) {
        th_error cause;
        th_file_error(&cause, "write", path.text);
        th_warn_of_disk(self->outputs, &cause);
    }
    th_buffer_free(&text);
    self->written_ns = th_monotonic_ns();
    self->due_ns = self->written_ns + TH_HEARTBEAT_NS;
}

static void keep_values(status_sink *self, const th_record *record) {
    self->values.length = 0;
    for (size_t i = 0; i < record->count; i++) {
        th_buffer_add_text(&self->values, i > 0 ? ", " : "");
        th_json_add_text(&self->values, record->values[i].metric->name);
        th_buffer_add_text(&self->values, ": ");
        th_add_json_number(&self->values, record->values[i].value);
    }
    if (self->values.failed) {
        th_buffer_free(&self->values);
    }
}

static void keep_ending(th_status *status, const th_ending *ending) {
    static const char *const states[] = {
        [TH_FINISHED] = "finished", [TH_FAILED] = "failed", [TH_STOPPED] = "stopped"};
    th_format(status->state, sizeof status->state, "%s", states[ending->outcome]);
    th_set_error(&status->reason, "%s", ending->reason);
    status->cut_off = ending->cut_off;
    status->pace.seconds_left = TH_UNSET;
}

static void write_record(void *user, const th_record *record) {
    status_sink *self = user;
    th_status *status = &self->status;
    switch (record->kind) {
    case TH_RECORD_CHECKPOINT:
        memcpy(&status->checkpoints, record->data, sizeof status->checkpoints);
        self->written_ns = 0; /* the old path may be gone, so don't wait */
        break;
    case TH_RECORD_STATUS:
        memcpy(&status->pace, record->data, sizeof status->pace);
        keep_values(self, record);
        break;
    case TH_RECORD_ACCOUNT:
        memcpy(&status->account, record->data, sizeof status->account);
        break;
    case TH_RECORD_END:
        keep_ending(status, record->data);
        break;
    case TH_RECORD_START:
    case TH_RECORD_STEP:
        break;
    default:
        return;
    }
    if (record->step >= 0) {
        status->step = record->step;
        status->epoch = record->epoch;
    }
    /* The ending waits for close, when the logs are complete. */
    self->due_ns = record->kind == TH_RECORD_END ? INT64_MAX : self->written_ns + REFRESH_NS;
}

static void flush(void *user) {
    status_sink *self = user;
    if (th_monotonic_ns() >= self->due_ns) {
        write_file(self, false);
    }
}

static void close_sink(void *user) {
    status_sink *self = user;
    if (!self->outputs->evicted) {
        th_remove_file(th_join(self->outputs->folder, SPARE_FILE).text);
    }
    write_file(self, true);
    th_buffer_free(&self->values);
    free(self);
}

bool th_read_status(const char *folder, th_status *status) {
    th_buffer text = {0};
    th_read_file(th_join(folder, TH_STATUS_FILE).text, TH_MAX_STATUS_BYTES, &text);
    bool ok = th_status_read(th_buffer_text(&text), text.length, status);
    th_buffer_free(&text);
    return ok;
}

/* Until the restore, and if that fails, the run still stands where the last launch left it. */
static void start_status(th_status *status, const th_outputs *outputs) {
    const th_status *earlier = &outputs->earlier_status;
    *status = (th_status){
        .state = "running",
        .step = earlier->step > 0 ? earlier->step : 0,
        .epoch = earlier->epoch > 0 ? earlier->epoch : 0,
        .pace = {earlier->pace.last_step, TH_UNSET, TH_UNSET, TH_UNSET, TH_UNSET, TH_UNSET},
        .checkpoints = earlier->checkpoints,
        .account = earlier->account,
        .pid = getpid(),
        .started = th_seconds(th_wall_ns())};
    th_format(status->best_metric, sizeof status->best_metric, "%s", outputs->best_metric);
    th_host_name(status->host, sizeof status->host);
}

bool th_status_sink(th_outputs *outputs, th_sink *sink) {
    static const char spare[8192];
    status_sink *self = calloc(1, sizeof *self);
    if (!self) {
        return false;
    }
    self->outputs = outputs;
    th_read_status(outputs->folder, &outputs->earlier_status);
    start_status(&self->status, outputs);
    outputs->save_ns = (int64_t)(outputs->earlier_status.save_seconds * 1e9);
    outputs->save_bytes = outputs->earlier_status.save_bytes;
    outputs->replayed_steps = outputs->earlier_status.replayed_steps;
    outputs->first_difference = outputs->earlier_status.first_difference;
    write_file(self, false);
    th_replace_file(outputs->folder, SPARE_FILE, spare, sizeof spare, false);
    *sink = TH_SINK(.user = self, .write = write_record, .flush = flush, .close = close_sink);
    outputs->heartbeat = *sink;
    return true;
}
