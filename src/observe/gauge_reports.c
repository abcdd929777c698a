/* All ranks' gauge readings, into the step's record. */
#include <stdlib.h>

#include "formats/display.h"
#include "observe/gauges.h"
#include "system/text.h"

typedef struct report {
    th_gauges *gauges;
    const th_running_gauge *gauge;
    int ranks;
    th_metrics *metrics;
    th_logs *logs;
    json_t *readers; /* device: the rank that speaks for it */
    th_buffer line;
    char line_start[TH_MAX_NAME + 1];
} report;

static const th_metric *metric_for(report *self, const char *name, const char *unit) {
    th_metric_names *names = &self->metrics->names;
    if (th_find_slot(names, name) || th_has_spare_names(names)) {
        return th_describe_metric(
            names, &TH_METRIC(.name = name, .unit = unit[0] && strlen(unit) <= 64 ? unit : NULL));
    }
    if (!self->gauges->warned_of_count) {
        self->gauges->warned_of_count = true;
        th_give_warning(
            self->gauges->incidents,
            "\"%s\" and later readings are left out, since the run has too many metrics; "
            "choose fewer in gpu_stats",
            name);
    }
    return NULL;
}

static void end_line(report *self) {
    if (self->line.length > 0) {
        th_post_line(self->logs, "%s", th_buffer_text(&self->line));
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
    if (self->ranks > 1) {
        th_format(middle, sizeof middle, "rank%d/", rank);
    }
    const th_figure *figures = part.data;
    for (const th_figure *figure = figures; figure < figures + part.bytes / sizeof *figure;
         figure++) {
        char name[TH_MAX_NAME + 1];
        th_format(name, sizeof name, "%s/%s%s", self->gauge->prefix, middle, figure->name);
        th_value value = {
            speaks_for(self, rank, figure->device) ? metric_for(self, name, figure->unit) : NULL,
            figure->value};
        if (value.metric) {
            th_report_value(self->metrics, value);
        }
        if (value.metric && self->gauge->table.on_console) {
            show(self, &value, figure->label);
        }
    }
    end_line(self);
}

static void report_gauge(report self, th_running_gauge *gauge, th_group *group) {
    th_buffer own = {0};
    th_part *parts = NULL;
    th_copy_figures(self.gauges, gauge, &own);
    th_gather(group, (th_part){own.data, own.length}, &parts, &(th_error){""}); /* or no readings */
    self.gauge = gauge;
    self.readers = json_object();
    for (int rank = 0; parts && rank < group->ranks; rank++) {
        report_rank(&self, rank, parts[rank]);
    }
    json_decref(self.readers);
    th_buffer_free(&self.line);
    th_buffer_free(&own);
    free(parts);
}

void th_report_gauges(th_gauges *gauges, uint64_t due, th_group *group, th_metrics *metrics,
                      th_logs *logs) {
    for (th_running_gauge *gauge = gauges->items; gauge < gauges->items + gauges->count; gauge++) {
        if ((gauge->log_bit & due) && gauge->logged_step != logs->progress->step) {
            gauge->logged_step = logs->progress->step;
            report_gauge(
                (report){.gauges = gauges, .ranks = group->ranks, .metrics = metrics, .logs = logs},
                gauge, group);
        }
    }
}
