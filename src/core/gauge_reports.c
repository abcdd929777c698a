/* All ranks' gauge readings, into the step's record. */
#include <stdlib.h>

#include "core/run.h"
#include "formats/display.h"

/* For a last reading. After a stop the checkpoint comes first, so the wait is short. */
#define FINISH_WAIT_NS (2 * TH_SECOND)
#define STOP_WAIT_NS (50 * TH_MILLISECOND)

typedef struct report {
    th_run *run;
    const th_running_gauge *gauge;
    json_t *readers; /* device: the rank that speaks for it */
    th_buffer line;
    char line_start[TH_MAX_NAME + 1];
} report;

/* Gauges must never use up the names that the program needs. */
static const th_metric *metric_for(th_run *run, const char *name, const char *unit) {
    if (th_find_slot(&run->metrics, name) || run->metrics.count < TH_MAX_METRICS * 3 / 4) {
        return th_declare(
            run, &TH_METRIC(.name = name, .unit = unit[0] && strlen(unit) <= 64 ? unit : NULL));
    }
    if (!run->gauges.warned_of_count) {
        run->gauges.warned_of_count = true;
        th_warn(run,
                "\"%s\" and later readings are left out, since the run has too many metrics; "
                "choose fewer in gpu_stats",
                name);
    }
    return NULL;
}

static void end_line(report *self) {
    if (self->line.length > 0) {
        th_print(self->run, "%s", th_buffer_text(&self->line));
    }
    self->line.length = 0;
}

/* One line for each device. */
static void show(report *self, const th_value *value, const char *label) {
    const char *name = value->metric->name;
    const char *own_name = strrchr(name, '/') + 1;
    char start[sizeof self->line_start];
    th_format(start, sizeof start, "%.*s", (int)(own_name - name - 1), name);
    if (self->line.length == 0 || strcmp(start, self->line_start) != 0) {
        end_line(self);
        memcpy(self->line_start, start, sizeof start);
        th_buffer_print(&self->line, label[0] ? "%s (%s):" : "%s%s:", start, label);
    }
    th_buffer_print(&self->line, "  %s ", own_name);
    th_add_value(&self->line, value);
}

static bool speaks_for(report *self, int rank, const char *device) {
    if (device[0] && !json_object_get(self->readers, device)) {
        json_object_set_new(self->readers, device, json_integer(rank));
    }
    return !device[0] || json_integer_value(json_object_get(self->readers, device)) == rank;
}

static void report_rank(report *self, int rank, th_part part) {
    char middle[24] = "";
    if (self->run->comm.ranks > 1) {
        th_format(middle, sizeof middle, "rank%d/", rank);
    }
    const th_figure *figures = part.data;
    for (const th_figure *figure = figures; figure < figures + part.bytes / sizeof *figure;
         figure++) {
        char name[TH_MAX_NAME + 1];
        th_format(name, sizeof name, "%s/%s%s", self->gauge->prefix, middle, figure->name);
        th_value value = {speaks_for(self, rank, figure->device)
                              ? metric_for(self->run, name, figure->unit)
                              : NULL,
                          figure->value};
        if (value.metric) {
            th_report(self->run, &value, 1);
        }
        if (value.metric && self->gauge->table.on_console) {
            show(self, &value, figure->label);
        }
    }
    end_line(self);
}

static void report_gauge(th_run *run, th_running_gauge *gauge) {
    th_buffer own = {0};
    th_error ignored; /* without memory there are only no readings */
    th_copy_figures(run, gauge, &own);
    th_part *parts = th_gather_parts(run, own.data, own.length, &ignored);
    report self = {.run = run, .gauge = gauge, .readers = json_object()};
    for (int rank = 0; parts && run->comm.rank == 0 && rank < run->comm.ranks; rank++) {
        report_rank(&self, rank, parts[rank]);
    }
    json_decref(self.readers);
    th_buffer_free(&self.line);
    th_buffer_free(&own);
    free(parts);
}

void th_report_gauges(th_run *run) {
    th_gauges *gauges = &run->gauges;
    uint64_t due = run->endings.decided ? UINT64_MAX : run->timers.due;
    if (run->endings.decided && !gauges->read_at_end) {
        gauges->read_at_end = true;
        th_outcome outcome = run->endings.ending.outcome;
        th_query_gauges(gauges, due);
        th_await_gauges(gauges, outcome == TH_FINISHED ? FINISH_WAIT_NS : STOP_WAIT_NS);
    }
    for (size_t i = 0; i < gauges->count; i++) {
        if ((gauges->items[i].log_bit & due) &&
            gauges->items[i].logged_step != run->progress.step) {
            gauges->items[i].logged_step = run->progress.step;
            report_gauge(run, &gauges->items[i]);
        }
    }
}
