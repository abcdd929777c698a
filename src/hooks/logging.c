/* Writes the step's values when TH_LOG is due: all of them, or those that log_metrics names. */
#include <string.h>

#include "standard.h"

typedef enum choice {
    UNDECIDED,
    CHOSEN,
    LEFT_OUT
} choice;

TH_EVERY_STEP static void write_all(th_run *run, void *user) {
    (void)user;
    if (th_due(run, TH_LOG)) {
        const th_value *values = NULL;
        size_t count = th_get_all(run, &values);
        th_report(run, values, count);
    }
}

static void write_chosen(th_run *run, void *user) {
    unsigned char *choices = user;
    const th_value *values = NULL;
    size_t count = th_due(run, TH_LOG) ? th_get_all(run, &values) : 0;
    for (size_t i = 0; i < count; i++) {
        const th_metric *metric = values[i].metric;
        if (choices[metric->index] == UNDECIDED) {
            bool chosen = th_matches(th_get_options(run)->log_metrics, metric->name);
            choices[metric->index] = chosen ? CHOSEN : LEFT_OUT;
        }
        if (choices[metric->index] == CHOSEN) {
            th_report(run, &values[i], 1);
        }
    }
}

/* Only now, so that it comes after the program's own hooks, and writes what they log too. */
static void begin(th_run *run, void *user) {
    (void)user;
    bool all = strcmp(th_get_options(run)->log_metrics, "*") == 0;
    th_add_hook(run,
                &TH_HOOK(.name = "logging", .user = all ? NULL : th_allocate(run, TH_MAX_METRICS),
                         .after_step = all ? write_all : write_chosen, .reporting = true));
}

void th_add_logging(th_run *run) {
    if (th_rank(run) == 0) {
        th_add_hook(run, &TH_HOOK(.name = "logging", .begin = begin));
    }
}
