/* The console: standard error. */
#include <stdlib.h>
#include <unistd.h>

#include "formats/display.h"
#include "logs/outputs.h"
#include "logs/progress_line.h"
#include "system/address.h"
#include "system/clock.h"
#include "system/terminal.h"
#include "system/text.h"

/* Epochs can be very short, and their means must not flood the console. */
#define EPOCH_GAP_NS (20 * TH_SECOND)
#define LIVE_EPOCH_GAP_NS TH_SECOND

enum {
    MOST_EPOCH_VALUES = 8
};

typedef struct console {
    th_outputs *outputs;
    bool live;
    bool colour;
    bool has_logs;
    bool started;
    bool needs_drawing;
    th_buffer live_line;
    th_checkpoints checkpoints;
    char best_metric[TH_MAX_NAME + 1];
    int64_t next_epoch_ns;
    int64_t time_ns;
} console;

static th_buffer begin_line(const console *self) {
    th_buffer line = {0};
    if (!self->live) {
        th_add_date(&line, self->time_ns);
    }
    return line;
}

static void end_line(console *self, th_buffer *line) {
    th_terminal_line(th_buffer_text(line));
    th_buffer_free(line);
    self->needs_drawing = self->live;
}

static void show_progress(console *self, const th_record *record) {
    if (self->live) {
        self->live_line.length = 0;
        th_add_live_progress(&self->live_line, record, th_terminal_width(STDERR_FILENO),
                             self->colour);
        self->needs_drawing = true;
        return;
    }
    th_buffer line = begin_line(self);
    th_add_plain_progress(&line, record);
    end_line(self, &line);
}

static void show_values(console *self, const char *heading, int64_t number, th_record record) {
    th_buffer line = begin_line(self);
    th_buffer_print(&line, self->colour ? "\033[1m%s %lld:\033[0m" : "%s %lld:", heading,
                    (long long)number);
    th_add_named_values(&line, &record);
    end_line(self, &line);
}

static void show_epoch(console *self, th_record record) {
    if (record.elapsed_ns >= self->next_epoch_ns) {
        self->next_epoch_ns = record.elapsed_ns + (self->live ? LIVE_EPOCH_GAP_NS : EPOCH_GAP_NS);
        record.count = record.count < MOST_EPOCH_VALUES ? record.count : MOST_EPOCH_VALUES;
        show_values(self, "means of epoch", record.epoch, record);
    }
}

static void show_message(console *self, const char *text) {
    th_buffer line = begin_line(self);
    th_add_printable(&line, text);
    end_line(self, &line);
}

static void write_record(void *user, const th_record *record) {
    console *self = user;
    self->time_ns = record->time_ns;
    switch (record->kind) {
    case TH_RECORD_START:
        self->started = true;
        break;
    case TH_RECORD_PROGRESS:
        show_progress(self, record);
        break;
    case TH_RECORD_EVAL:
        show_values(self, "evaluation at step", record->step, *record);
        break;
    case TH_RECORD_EPOCH:
        show_epoch(self, *record);
        break;
    case TH_RECORD_MESSAGE:
        show_message(self, record->data);
        break;
    case TH_RECORD_CHECKPOINT:
        memcpy(&self->checkpoints, record->data, sizeof self->checkpoints);
        th_format(self->best_metric, sizeof self->best_metric, "%s", record->name);
        break;
    case TH_RECORD_LOOP_END:
        self->live_line.length = 0;
        th_terminal_live_line("");
        break;
    default:
        break;
    }
}

static void flush(void *user) {
    console *self = user;
    /* A step can be long, and whoever pressed Ctrl-C should hear at once that it was noticed. */
    th_announce_stop(self->outputs->requests);
    if (self->needs_drawing) {
        th_terminal_live_line(th_buffer_text(&self->live_line));
        self->needs_drawing = false;
    }
}

static void show_where_things_are(console *self) {
    const th_outputs *outputs = self->outputs;
    const th_checkpoints *checkpoints = &self->checkpoints;
    th_buffer text = {0};
    if (checkpoints->latest[0]) {
        th_buffer_print(&text, "  latest: %s/%s", outputs->shown_folder, checkpoints->latest);
        show_message(self, th_buffer_text(&text));
    }
    if (checkpoints->best[0]) {
        text.length = 0;
        th_buffer_print(&text, "  best:   %s/%s (%s %.4g)", outputs->shown_folder,
                        checkpoints->best, self->best_metric, checkpoints->best_score);
        show_message(self, th_buffer_text(&text));
    }
    text.length = 0;
    bool is_address = th_is_address(outputs->shown_folder); /* TensorBoard needs a copy of that */
    th_buffer_print(&text, "  curves: %s ",
                    is_address ? "trainhooks report -o report.html" : "tensorboard --logdir");
    th_add_shell_word(&text, outputs->shown_folder);
    show_message(self, th_buffer_text(&text));
    th_buffer_free(&text);
}

static void close_sink(void *user) {
    console *self = user;
    th_terminal_live_line("");
    if (self->started && self->has_logs) {
        show_where_things_are(self);
    }
    th_buffer_free(&self->live_line);
}

th_any_sink th_console_sink(th_outputs *outputs, bool live, bool has_logs) {
    console *self = calloc(1, sizeof *self);
    if (self) {
        *self = (console){.outputs = outputs,
                          .live = live,
                          .has_logs = has_logs,
                          .colour = live && th_terminal_has_colour(STDERR_FILENO)};
    }
    return (th_any_sink){
        TH_SINK(.user = self, .write = write_record, .flush = flush, .close = close_sink),
        TH_CONSOLE_SINK, self, NULL};
}
