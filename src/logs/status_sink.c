/* status.json: a report of where the run stands. The manifests are the truth. */
#include <stdlib.h>
#include <unistd.h>

#include "folder/lock.h"
#include "formats/number.h"
#include "logs/outputs.h"
#include "system/clock.h"
#include "system/files.h"
#include "system/text.h"

#define REFRESH_NS (500 * TH_MILLISECOND)

/* Holds room for the last status, so that a run that a full disk ended can still say so. */
#define SPARE_FILE ".status.spare"

typedef struct status_sink {
    th_outputs *outputs;
    th_status status;
    bool started;
    th_buffer values; /* the members of a JSON object */
    int64_t written_ns;
    int64_t due_ns;
} status_sink;

/* A launch that never began to write has not changed the run. Only its failure to start an
 * unfinished run is news of that run. */
static bool speaks_for_run(const status_sink *self) {
    const th_standing *earlier = &self->outputs->earlier_status.run;
    const th_standing *launch = &self->status.launch;
    bool is_news = strcmp(launch->state, "running") == 0 ||
                   (strcmp(launch->state, "failed") == 0 &&
                    strcmp(launch->cause, th_cause_name(TH_BY_OTHER_EXPERIMENT)) != 0);
    return self->started || !earlier->state[0] ||
           (is_news && strcmp(earlier->state, "finished") != 0);
}

static void write_file(status_sink *self, bool durable) {
    const char *folder = self->outputs->folder;
    const th_tallies *tallies = &self->outputs->tallies;
    th_buffer text = {0};
    self->status.dropped_records = tallies->dropped;
    self->status.save_seconds = th_seconds(tallies->save_ns);
    self->status.save_bytes = tallies->save_bytes;
    self->status.replayed_steps = tallies->replayed_steps;
    self->status.first_difference = tallies->first_difference;
    self->status.run =
        speaks_for_run(self) ? self->status.launch : self->outputs->earlier_status.run;
    self->status.updated = th_seconds(th_wall_ns());
    th_status_write(&text, &self->status, th_buffer_text(&self->values));
    if (!text.failed && th_lease_held_lately(self->outputs->lease) &&
        !th_replace_file(folder, TH_STATUS_FILE, text.data, text.length, durable)) {
        th_warn_of_file(self->outputs, TH_STATUS_FILE);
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

static void write_record(void *user, const th_record *record) {
    status_sink *self = user;
    th_status *status = &self->status;
    self->started |= record->kind == TH_RECORD_START;
    switch (record->kind) {
    case TH_RECORD_CHECKPOINT:
        memcpy(&status->checkpoints, record->data, sizeof status->checkpoints);
        th_format(status->best_metric, sizeof status->best_metric, "%s", record->name);
        self->written_ns = 0; /* the old path may be gone, so don't wait */
        break;
    case TH_RECORD_STATUS:
        memcpy(&status->pace, record->data, sizeof status->pace);
        keep_values(self, record);
        break;
    case TH_RECORD_ACCOUNT:
        memcpy(&status->breakdown, record->data, sizeof status->breakdown);
        break;
    case TH_RECORD_END:
        th_status_set_ending(status, record->data);
        break;
    case TH_RECORD_START:
    case TH_RECORD_STEP:
        break;
    default:
        return;
    }
    if (self->started) {
        status->step = record->step;
        status->epoch = record->epoch;
    }
    /* The ending waits for close, when the logs are complete. */
    self->due_ns = record->kind == TH_RECORD_END ? INT64_MAX : self->written_ns + REFRESH_NS;
}

static void flush(void *user) {
    status_sink *self = user;
    /* The lease is asked first, so that a job that writes nothing else notices its loss too. */
    if (th_lease_held_lately(self->outputs->lease) && th_monotonic_ns() >= self->due_ns) {
        write_file(self, false);
    }
}

static void close_sink(void *user) {
    status_sink *self = user;
    if (th_lease_held_lately(self->outputs->lease)) {
        th_remove_file(th_join(self->outputs->folder, SPARE_FILE).text);
    }
    write_file(self, true);
    th_buffer_free(&self->values);
}

/* Until TH_RECORD_START, the run still stands where the last launch left it. */
static void start_status(th_status *status, th_outputs *outputs) {
    const th_status *earlier = &outputs->earlier_status;
    outputs->tallies.save_ns = (int64_t)(earlier->save_seconds * 1e9);
    outputs->tallies.save_bytes = earlier->save_bytes;
    outputs->tallies.replayed_steps = earlier->replayed_steps;
    outputs->tallies.first_difference = earlier->first_difference;
    *status = (th_status){.launch.state = "running",
                          .step = earlier->step > 0 ? earlier->step : 0,
                          .epoch = earlier->epoch > 0 ? earlier->epoch : 0,
                          .pace = {sizeof(th_pace), earlier->pace.last_step, TH_UNSET, TH_UNSET,
                                   TH_UNSET, TH_UNSET, TH_UNSET},
                          .checkpoints = earlier->checkpoints,
                          .breakdown = earlier->breakdown,
                          .crashes = th_count_crashes(earlier),
                          .pid = getpid(),
                          .started = th_seconds(th_wall_ns())};
    th_format(status->best_metric, sizeof status->best_metric, "%s", earlier->best_metric);
    th_host_name(status->host, sizeof status->host);
}

th_any_sink th_status_sink(th_outputs *outputs) {
    static const char spare[8192];
    status_sink *self = calloc(1, sizeof *self);
    if (!self) {
        return (th_any_sink){0};
    }
    self->outputs = outputs;
    th_read_status(outputs->folder, &outputs->earlier_status);
    start_status(&self->status, outputs);
    write_file(self, false);
    th_replace_file(outputs->folder, SPARE_FILE, spare, sizeof spare, false);
    return (th_any_sink){
        TH_SINK(.user = self, .write = write_record, .flush = flush, .close = close_sink),
        TH_STATUS_SINK, self, NULL};
}
