#include "core/records.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/run.h"
#include "sinks/outputs.h"
#include "system/terminal.h"

#define MAX_HELD_BYTES (4 * TH_MAX_MEDIA_BYTES)

static void add_sink(th_run *run, const th_sink *given, bool last) {
    th_records *records = &run->records;
    th_sink sink;
    th_error error;
    if (!th_take_struct(&sink, sizeof sink, given, "th_sink", &error)) {
        th_fail(run, "%s", error.message);
    } else if (records->sink_count == TH_MAX_SINKS) {
        th_fail(run, "a run can have %d sinks; add fewer", TH_MAX_SINKS);
    } else if (th_require_unstarted(run, "th_add_sink")) {
        size_t behind = last ? 0 : records->last_sinks;
        th_sink *place = &records->sinks[records->sink_count++ - behind];
        memmove(place + 1, place, behind * sizeof sink);
        *place = sink;
        records->last_sinks += last;
        return;
    }
    if (sink.close) {
        sink.close(sink.user);
    }
}

void th_add_sink(th_run *run, const th_sink *sink) {
    add_sink(run, sink, false);
}

void th_add_last_sink(th_run *run, const th_sink *sink) {
    add_sink(run, sink, true);
}

static void tick(void *run) {
    th_keep_an_eye_on_folder(run);
    /* A step can be long, and whoever pressed Ctrl-C should hear at once that it was noticed. */
    th_announce_stop(run);
}

bool th_records_start_writer(th_run *run, th_error *error) {
    th_records *records = &run->records;
    if (run->comm.rank != 0 || records->writer) {
        return true;
    }
    records->writer =
        th_writer_start(&(th_writer_setup){.arena = run->arena,
                                           .outputs = &records->outputs,
                                           .sinks = records->sinks,
                                           .sink_count = &records->sink_count,
                                           .timeout_ns = run->settings.disk_timeout_ns,
                                           .origin_ns = run->origin_ns,
                                           .real_clock = !run->clock,
                                           .tick = tick,
                                           .argument = run},
                        error);
    return records->writer;
}

/* A held record is followed by its data and its name. */
static void hold(th_run *run, const th_record *record) {
    th_buffer *held = &run->records.held;
    const char *name = record->name ? record->name : "";
    size_t bytes = sizeof *record + record->bytes + strlen(name) + 1;
    if (held->length + bytes > MAX_HELD_BYTES || !th_buffer_reserve(held, bytes)) {
        th_warn(run, "\"%s\" is left out, since too much was logged before the first step", name);
        return;
    }
    th_buffer_add(held, record, sizeof *record);
    th_buffer_add(held, record->data, record->bytes);
    th_buffer_add(held, name, strlen(name) + 1);
}

void th_post_held(th_run *run, bool fresh) {
    th_buffer *held = &run->records.held;
    for (size_t offset = 0; offset < held->length;) {
        th_record record;
        memcpy(&record, held->data + offset, sizeof record);
        record.data = held->data + offset + sizeof record;
        record.name = (const char *)record.data + record.bytes;
        offset += sizeof record + record.bytes + strlen(record.name) + 1;
        if (fresh || record.kind == TH_RECORD_MESSAGE) {
            th_post(run, record);
        }
    }
    th_buffer_free(held);
}

void th_post(th_run *run, th_record record) {
    if (run->comm.rank != 0 || run->phase == TH_INERT) {
        return;
    }
    if (!run->started) {
        if (record.count == 0) {
            hold(run, &record);
        }
        return;
    }
    record.step = run->progress.step;
    record.epoch = record.kind == TH_RECORD_EPOCH ? run->metrics.means_epoch : run->progress.epoch;
    record.elapsed_ns = th_now(run);
    th_writer_post(run->records.writer, &record);
    bool of_step = record.kind >= TH_RECORD_TEXT && record.kind <= TH_RECORD_IMAGE;
    run->saving.logs_grew |= of_step && run->phase != TH_STEPPING;
}

void th_post_values(th_run *run, th_record_kind kind, const th_buffer *values) {
    if (values->length > 0) {
        th_post(run, (th_record){.kind = kind,
                                 .values = TH_ITEMS(th_value, *values),
                                 .count = TH_ITEM_COUNT(th_value, *values)});
    }
}

void th_post_means(th_run *run) {
    th_post_values(run, TH_RECORD_EPOCH, &run->metrics.means);
    run->metrics.means.length = 0;
}

void th_report_pace(th_run *run, th_record_kind kind, const th_pace *pace, const th_value *values,
                    size_t count) {
    if (kind != TH_RECORD_PROGRESS && kind != TH_RECORD_STATUS) {
        th_fail(run, "th_report_pace takes TH_RECORD_PROGRESS or TH_RECORD_STATUS");
        return;
    }
    th_post(
        run,
        (th_record){
            .kind = kind, .values = values, .count = count, .data = pace, .bytes = sizeof *pace});
}

void th_print(th_run *run, const char *format, ...) {
    if (run->comm.rank != 0) {
        return;
    }
    th_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    th_buffer_print_list(&text, format, arguments);
    va_end(arguments);
    text.length -= text.length > 0 && text.data[text.length - 1] == '\n';
    th_post(run, (th_record){.kind = TH_RECORD_MESSAGE, .data = text.data, .bytes = text.length});
    th_buffer_free(&text);
}

static void warn(const th_run *run, th_buffer *text, const char *format, va_list arguments) {
    if (run->comm.ranks > 1) {
        th_buffer_print(text, "rank %d: ", run->comm.rank);
    }
    th_buffer_print_list(text, format, arguments);
    th_terminal_notice("warning", th_buffer_text(text));
}

void th_warn(const th_run *run, const char *format, ...) {
    th_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    warn(run, &text, format, arguments);
    va_end(arguments);
    th_buffer_free(&text);
}

void th_note_incident(const th_run *run, const char *text) {
    th_path folder = th_join(run->settings.folder.text, TH_INCIDENT_FOLDER);
    if (run->settings.options.read_only || !th_make_folder(folder.text)) {
        return;
    }
    char name[32];
    th_format(name, sizeof name, "rank-%05d.log", run->comm.rank);
    th_buffer line = {0};
    th_add_date(&line, th_wall_ns());
    th_add_printable(&line, text);
    th_buffer_add_text(&line, "\n");
    int file =
        open(th_join(folder.text, name).text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file >= 0) { /* it is on standard error too, so a failing disk may lose it */
        th_close_file(file, write(file, line.data, line.length) >= 0);
    }
    th_buffer_free(&line);
}

void th_incident(const th_run *run, const char *format, ...) {
    th_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    warn(run, &text, format, arguments);
    va_end(arguments);
    th_note_incident(run, th_buffer_text(&text));
    th_buffer_free(&text);
}

static void close_sinks_here(th_records *records) {
    for (size_t i = 0; i < records->sink_count; i++) {
        if (records->sinks[i].close) {
            records->sinks[i].close(records->sinks[i].user);
        }
    }
}

bool th_left_unfinished(const th_run *run) {
    bool had_finished = run->started
                            ? run->saving.saved_as_finished
                            : strcmp(run->records.outputs.earlier_status.state, "finished") == 0;
    return run->endings.only_looked && run->endings.ending.outcome == TH_FINISHED && !had_finished;
}

bool th_records_finish(th_run *run) {
    th_records *records = &run->records;
    th_error ignored;
    if (!th_records_start_writer(run, &ignored) || !records->writer) {
        close_sinks_here(records);
        return true;
    }
    if (run->started && run->progress.steps_done > 0) {
        th_post_values(run, TH_RECORD_SUMMARY, &run->metrics.summary);
    }
    th_ending ending = run->endings.ending;
    if (th_left_unfinished(run)) {
        ending.outcome = TH_STOPPED;
    }
    th_writer_post(records->writer,
                   &(th_record){.kind = TH_RECORD_END,
                                .step = run->started ? run->progress.step : TH_UNSET,
                                .epoch = run->progress.epoch,
                                .elapsed_ns = th_now(run),
                                .data = &ending,
                                .bytes = sizeof(th_ending)});
    bool finished = th_writer_finish(records->writer);
    if (records->outputs.dropped > 0) {
        th_warn(run, "%lld log records were dropped while the disk was failing",
                (long long)records->outputs.dropped);
    }
    return finished;
}

void th_records_free(th_records *records) {
    if (records->writer) {
        th_writer_free(records->writer);
    }
    th_buffer_free(&records->held);
    json_decref(records->parameters);
}
