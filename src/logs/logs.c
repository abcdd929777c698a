#include "logs/logs.h"

#include "system/terminal.h"
#include "system/text.h"

#define MOST_HELD_BYTES (4 * TH_MAX_MEDIA_BYTES)

static void warn(const th_error *warning) {
    th_terminal_notice("warning", warning->message);
}

/* A held record is followed by its data and its name. */
static void hold(th_buffer *held, const th_record *record) {
    const char *name = record->name ? record->name : "";
    size_t bytes = sizeof *record + record->bytes + strlen(name) + 1;
    if (held->length + bytes > MOST_HELD_BYTES || !th_buffer_reserve(held, bytes)) {
        th_error warning;
        th_set_error(&warning,
                     "\"%s\" is left out, since too much was logged before the first step", name);
        warn(&warning);
        return;
    }
    th_buffer_add(held, record, sizeof *record);
    th_buffer_add(held, record->data, record->bytes);
    th_buffer_add(held, name, strlen(name) + 1);
}

void th_post_held(th_logs *logs, bool keeps_all) {
    th_buffer earlier = logs->held;
    const th_buffer *held = &earlier;
    logs->held = (th_buffer){0};
    for (size_t offset = 0; offset < held->length;) {
        th_record record;
        memcpy(&record, held->data + offset, sizeof record);
        record.data = held->data + offset + sizeof record;
        record.name = (const char *)record.data + record.bytes;
        offset += sizeof record + record.bytes + strlen(record.name) + 1;
        if (keeps_all || record.kind == TH_RECORD_MESSAGE) {
            th_post(logs, &record);
        }
    }
    th_buffer_free(&earlier);
}

void th_start_logs(th_logs *logs) {
    logs->started = true;
    th_post(logs, &(th_record){.kind = TH_RECORD_START});
    th_post_held(logs, true);
}

void th_post(th_logs *logs, th_record *record) {
    const th_progress *progress = logs->progress;
    if (logs->started ||
        (logs->restored && (record->kind == TH_RECORD_MESSAGE || record->count > 0))) {
        record->step = progress->step;
        record->epoch = record->kind == TH_RECORD_EPOCH ? record->epoch : progress->epoch;
        record->elapsed_ns = record->kind == TH_RECORD_STEP ? progress->elapsed_ns
                                                            : th_elapsed_ns(logs->writer.clock);
        th_writer_post(&logs->writer, record);
    } else if (logs->writer.ring && record->count == 0) {
        hold(&logs->held, record);
    }
}

void th_post_data(th_logs *logs, th_record_kind kind, const void *data, size_t bytes) {
    th_post(logs, &(th_record){.kind = kind, .data = data, .bytes = bytes});
}

void th_post_values(th_logs *logs, th_record_kind kind, const th_buffer *values) {
    if (values->length > 0) {
        th_post(logs, &(th_record){.kind = kind,
                                   .values = TH_ITEMS(th_value, *values),
                                   .count = TH_ITEM_COUNT(th_value, *values)});
    }
}

void th_post_line(th_logs *logs, const char *format, ...) {
    th_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    th_buffer_print_list(&text, format, arguments);
    va_end(arguments);
    text.length -= text.length > 0 && text.data[text.length - 1] == '\n';
    th_post_data(logs, TH_RECORD_MESSAGE, text.data, text.length);
    th_buffer_free(&text);
}

bool th_finish_logs(th_logs *logs, const th_ending *ending) {
    th_writer_post(&logs->writer,
                   &(th_record){.kind = TH_RECORD_END,
                                .step = logs->restored ? logs->progress->step : TH_UNSET,
                                .epoch = logs->progress->epoch,
                                .elapsed_ns = th_elapsed_ns(logs->writer.clock),
                                .data = ending,
                                .bytes = sizeof *ending});
    bool finished = th_writer_finish(&logs->writer);
    if (logs->outputs.tallies.dropped > 0) {
        th_error warning;
        th_set_error(&warning, "%lld log records were dropped while the disk or a sink was failing",
                     (long long)logs->outputs.tallies.dropped);
        warn(&warning);
    }
    return finished;
}

void th_free_logs(th_logs *logs) {
    th_writer_free(&logs->writer);
    th_buffer_free(&logs->held);
}
