/* The report's overview, and its breakdown of time. */
#include <stdlib.h>

#include "addresses.h"
#include "folder.h"
#include "formats/display.h"
#include "report.h"

void add_run_name(th_buffer *page, shown_runs runs, size_t run) {
    th_buffer_print(page, "<b class='run%zu'>", run);
    add_html(page, with_addresses(runs.items[run].folder).text);
    th_buffer_add_text(page, "</b>");
}

static void add_cell(th_buffer *page, void (*add)(th_buffer *, const th_status *),
                     const th_status *status) {
    th_buffer text = {0};
    add(&text, status);
    th_buffer_add_text(page, "<td>");
    add_html(page, th_buffer_text(&text));
    th_buffer_free(&text);
}

static void add_summary_cell(th_buffer *page, const shown_run *run, const char *name,
                             const char *unit) {
    const json_t *value = json_object_get(run->data.reader.summary, name);
    th_buffer_add_text(page, json_is_number(value) ? "<td>" : "<td>-");
    if (json_is_number(value)) {
        th_add_figure(page, json_number_value(value));
        th_buffer_add_text(page, unit);
    }
}

static void add_overview_cells(th_buffer *page, const shown_run *run) {
    const th_status *status = &run->status;
    th_buffer_add_text(page, "<td><b class='");
    add_html(page, status->launch.state);
    th_buffer_add_text(page, "'>");
    add_html(page, status->launch.state);
    th_buffer_add_text(page, "</b><br><small>");
    add_html(page, status->launch.reason.message);
    th_buffer_add_text(page, "</small>");
    add_cell(page, add_steps, status);
    add_cell(page, add_best, status);
    if (run->best_step >= 0) {
        th_buffer_print(page, "<br><small>at step %lld</small>", (long long)run->best_step);
    }
    th_buffer_add_text(page, "<td>");
    th_add_clock_text(page, th_total_time(&status->breakdown), false);
    th_buffer_print(page, "<td>%zu", TH_ITEM_COUNT(int64_t, run->data.reader.parameters.restarts));
    add_cell(page, add_rate, status);
    add_summary_cell(page, run, "perf/step_ms_p50", " ms");
    add_summary_cell(page, run, "perf/step_ms_p99", " ms");
}

void add_overview(th_buffer *page, shown_runs runs) {
    th_buffer_add_text(
        page, "<div class='card'><table><tr><th>Run<th>State<th>Step<th>Best<th>Time<th>Restarts"
              "<th>Speed<th>Step p50<th>Step p99");
    for (size_t run = 0; run < runs.count; run++) {
        th_buffer_add_text(page, "<tr><td>");
        add_run_name(page, runs, run);
        if (runs.items[run].has_status) {
            add_overview_cells(page, &runs.items[run]);
        } else {
            th_buffer_add_text(page,
                               "<td colspan='8'><small>event files of another program</small>");
        }
    }
    th_buffer_add_text(page, "</table></div>\n");
}

static void add_breakdown(th_buffer *page, const th_account *breakdown) {
    double total = th_total_time(breakdown);
    th_buffer_add_text(page, "<div class='bar'>");
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        th_buffer_print(page, "<i class='part%d' style='width:%.2f%%'></i>", part,
                        100 * breakdown->seconds[part] / total);
    }
    th_buffer_add_text(page, "</div>");
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        th_buffer_print(page, "<span class='key'><i class='part%d'></i>%s %.1f%% <small>", part,
                        th_time_parts[part].label, 100 * breakdown->seconds[part] / total);
        th_add_clock_text(page, breakdown->seconds[part], total < 600);
        th_buffer_add_text(page, "</small></span>");
    }
    th_buffer_add_text(page, "<p class='verdict'>");
    if (!th_add_verdict(page, breakdown)) {
        th_buffer_print(page, "%.0f%% of the time went into useful steps.",
                        100 * breakdown->seconds[TH_TIME_USEFUL] / total);
    }
    th_buffer_add_text(page, "</p>");
}

void add_breakdowns(th_buffer *page, shown_runs runs) {
    for (size_t run = 0; run < runs.count; run++) {
        if (runs.items[run].has_status && th_total_time(&runs.items[run].status.breakdown) > 0) {
            th_buffer_add_text(page, "<div class='card'>");
            add_run_name(page, runs, run);
            add_breakdown(page, &runs.items[run].status.breakdown);
            th_buffer_add_text(page, "</div>\n");
        }
    }
}
