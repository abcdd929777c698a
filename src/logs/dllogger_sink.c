/* dllogger.json: one file for all launches. */
#include <stdlib.h>

#include "formats/dllogger.h"
#include "logs/labels.h"
#include "logs/log_file.h"

typedef struct dllogger {
    th_outputs *outputs;
    th_log_file log;
    th_line_clock clock;
    th_labels labels;
} dllogger;

/* Writes a metric's METADATA line, and makes its label. */
static bool introduce(dllogger *self, const th_record *record, const th_metric *metric) {
    th_dllogger_add_metadata(&self->log.pending, &self->clock, record, metric);
    size_t start = self->labels.bytes.length;
    th_json_add_text(&self->labels.bytes, metric->name);
    th_buffer_add_text(&self->labels.bytes, ": ");
    return th_labels_set(&self->labels, metric, start);
}

static void add_values(dllogger *self, const th_record *record) {
    th_buffer *out = &self->log.pending;
    size_t room = TH_LINE_ROOM + TH_LABEL_PIECE;
    for (size_t i = 0; i < record->count; i++) {
        const th_metric *metric = record->values[i].metric;
        const th_label *label = &self->labels.by_index[metric->index];
        if (label->metric != metric && !introduce(self, record, metric)) {
            out->failed = true;
            return;
        }
        room += label->length + TH_NUMBER_ROOM + 2;
    }
    char *next = th_buffer_reserve(out, room);
    if (!next) {
        return;
    }
    next = th_dllogger_begin_log(next, &self->clock, record);
    *next++ = '{';
    for (size_t i = 0; i < record->count; i++) {
        next = th_write_label(next, &self->labels, record->values[i].metric);
        next = th_write_json_number(next, record->values[i].value);
        next = mempcpy(next, ", ", 2);
    }
    next = mempcpy(record->count > 0 ? next - 2 : next, "}}\n", 3);
    out->length = (size_t)(next - out->data);
}

static void add_parameters(dllogger *self, const th_record *record) {
    char start[TH_LINE_ROOM];
    char *end = th_dllogger_begin_log(start, &self->clock, record);
    th_buffer_add(&self->log.pending, start, (size_t)(end - start));
    th_buffer_add(&self->log.pending, record->data, record->bytes);
    th_buffer_add_text(&self->log.pending, "}\n");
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
    } else if ((has_values || kind == TH_RECORD_PARAMETERS) && th_log_file_accepts(&self->log)) {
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
    th_buffer_free(&self->labels.bytes);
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
