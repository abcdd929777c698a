/* The report's charts, as inline SVG. Run N is drawn in the class "runN". */
#ifndef TH_CLI_CHARTS_H
#define TH_CLI_CHARTS_H

#include "curves.h"
#include "formats/status.h"

#define MOST_RUNS 10

typedef struct shown_run {
    const char *folder;
    bool has_status;
    th_status status;
    int64_t best_step; /* or TH_UNSET */
    curves data;
} shown_run;

typedef struct shown_runs {
    shown_run *items;
    size_t count;
} shown_runs;

/* Text, for an element's content or a quoted attribute. */
void add_html(th_buffer *page, const char *text);

/* A figure with one metric of every run that has it. */
void add_curve_chart(th_buffer *page, shown_runs runs, const char *metric);

/* Adds nothing if no run has step times. */
void add_time_chart(th_buffer *page, shown_runs runs);

#endif
