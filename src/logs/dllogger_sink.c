/* dllogger.json: one file for all launches. */
#include <stdlib.h>

#include "formats/dllogger.h"
#include "logs/log_file.h"

typedef struct dllogger {
    th_outputs *outputs;
    th_log_file log;
    th_line_clock clock;
    /* By a metric's index: the description that the log has, and its name as a JSON key. */
    const th_metric *introduced[TH_MAX_METRICS];
    th_buffer keys[TH_MAX_METRICS];
} dllogger;

static void introduce(dllogger *self, const th_record *record, const th_metric *metric) {
    th_buffer *key = &self->keys[metric->index];
    th_dllogger_add_metadata(&self->log.pending, &self->clock, record, metric);
    th_buffer_free(key);
    th_json_add_text(key, metric->name);
    th_buffer_add_text(key, ": ");
    self->log.pending.failed |= key->failed;
    self->introduced[metric->index] = key->failed ? NULL : metric;
}

static void add_values(dllogger *self, const th_record *record) {
    th_buffer *out = &self->log.pending;
    const th_value *end = record->values + record->count;
    for (const th_value *each = record->values; each < end; each++) {
        if (self->introduced[each->metric->index] != each->metric) {
            introduce(self, record, each->metric);
        }
    }
    th_dllogger_begin_log(out, &self->clock, record);
    th_buffer_add_text(out, "{");
    for (const th_value *each = record->values; each < end; each++) {
        const th_buffer *key = &self->keys[each->metric->index];
        th_buffer_add(out, key->data, key->length);
        th_add_json_number(out, each->value);
        th_buffer_add_text(out, each + 1 < end ? ", " : "");
    }
    th_buffer_add_text(out, "}}\n");
}

static void add_parameters(dllogger *self, const th_record *record) {
    th_dllogger_begin_log(&self->log.pending, &self->clock, record);
    th_buffer_add(&self->log.pending, record->data, record->bytes);
    th_buffer_print(&self->log.pending, ", \"group\": \"%s\", \"from_step\": %lld}\n", record->name,
                    (long long)record->step + 1);
}

static void write_record(void *user, const th_record *record) {
    dllogger *self = user;
    th_record_kind kind = record->kind;
    bool has_values =
        kind == TH_RECORD_STEP || kind == TH_RECORD_EPOCH || kind == TH_RECORD_SUMMARY;
    if (kind == TH_RECORD_START) {
        th_log_file_start(&self->log, self->outputs, TH_DLLOGGER_FILE, th_read_whole_line);
    } else if (kind == TH_RECORD_MARK) {
        th_log_file_mark(&self->log, record->step);
    } else if ((has_values || (kind == TH_RECORD_PARAMETERS && record->bytes > strlen("{}"))) &&
               th_log_file_accepts(&self->log)) {
        (has_values ? add_values : add_parameters)(self, record);
        th_log_file_added(&self->log);
    }
}

static void flush(void *user) {
    th_log_file_flush(&((dllogger *)user)->log);
}

static void close_sink(void *user) {
    dllogger *self = user;
    th_log_file_close(&self->log);
    for (size_t i = 0; i < TH_MAX_METRICS; i++) {
        th_buffer_free(&self->keys[i]);
    }
}

th_any_sink th_dllogger_sink(th_outputs *outputs) {
    dllogger *self = calloc(1, sizeof *self);
    if (!self) {
        return (th_any_sink){0};
    }
    self->outputs = outputs;
    return (th_any_sink){
        TH_SINK(.user = self, .write = write_record, .flush = flush, .close = close_sink),
        TH_LOG_SINK, self, &self->log};
}
