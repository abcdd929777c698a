/* The report's sections. */
#ifndef TH_CLI_REPORT_H
#define TH_CLI_REPORT_H

#include "charts.h"

/* In the run's colour. */
void add_run_name(th_buffer *page, shown_runs runs, size_t run);

void add_overview(th_buffer *page, shown_runs runs);
void add_breakdowns(th_buffer *page, shown_runs runs);
void add_samples(th_buffer *page, shown_runs runs);
void add_parameters(th_buffer *page, shown_runs runs);

#endif
