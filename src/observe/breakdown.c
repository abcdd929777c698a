#include "observe/breakdown.h"

#include <math.h>

#include "system/text.h"

void th_start_breakdown(th_breakdown *breakdown, const th_status *last, bool resumed) {
    breakdown->now.size = sizeof breakdown->now;
    breakdown->earlier = breakdown->now;
    th_account *earlier = &breakdown->earlier;
    if (!resumed && strcmp(last->run.state, "finished") == 0) {
        return; /* that was another run */
    }
    const double *spent = last->breakdown.seconds;
    double kept_steps = earlier->seconds[TH_TIME_USEFUL] + earlier->seconds[TH_TIME_DATA_WAIT];
    double all_steps = spent[TH_TIME_USEFUL] + spent[TH_TIME_DATA_WAIT] + spent[TH_TIME_REDONE];
    for (int part = TH_TIME_EVALUATION; part < TH_TIME_REDONE; part++) {
        earlier->seconds[part] = fmax(earlier->seconds[part], spent[part]);
    }
    double redone = all_steps - kept_steps;
    earlier->seconds[TH_TIME_REDONE] =
        fmax(earlier->seconds[TH_TIME_REDONE], redone > 1e-6 ? redone : 0);
}

void th_update_breakdown(th_breakdown *breakdown, const th_progress *progress, int64_t data_ns) {
    data_ns = data_ns < progress->busy_ns ? data_ns : progress->busy_ns;
    const int64_t own_ns[TH_TIME_PARTS] = {[TH_TIME_USEFUL] = progress->busy_ns - data_ns,
                                           [TH_TIME_DATA_WAIT] = data_ns,
                                           [TH_TIME_EVALUATION] =
                                               progress->eval_ns + progress->samples_ns,
                                           [TH_TIME_CHECKPOINTS] = progress->checkpoint_ns,
                                           [TH_TIME_STARTUP] = breakdown->startup_ns};
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        breakdown->now.seconds[part] = breakdown->earlier.seconds[part] + th_seconds(own_ns[part]);
    }
}

static void put(th_metrics *metrics, const char *name, const char *unit, double value) {
    th_value entry = {th_describe_metric(&metrics->names, &TH_METRIC(.name = name, .unit = unit)),
                      value};
    if (entry.metric) {
        th_add_with_derived(&metrics->names, &metrics->summary, entry);
    }
}

void th_report_breakdown(const th_breakdown *breakdown, th_metrics *metrics, th_logs *logs) {
    const th_account *now = &breakdown->now;
    double total = th_total_time(now);
    if (total <= 0) {
        return;
    }
    th_buffer line = {0};
    for (int part = 0; part < TH_TIME_PARTS; part++) {
        char name[64];
        th_format(name, sizeof name, "time/%s", th_time_parts[part].key);
        put(metrics, name, "s", now->seconds[part]);
        if (part == TH_TIME_USEFUL || now->seconds[part] >= 0.005 * total) {
            th_buffer_print(&line, "%s%.0f%% %s", part ? ", " : "",
                            100 * now->seconds[part] / total, th_time_parts[part].label);
        }
    }
    put(metrics, "time/useful_share", NULL, now->seconds[TH_TIME_USEFUL] / total);
    th_post_line(logs, "  time:   %s", th_buffer_text(&line));
    line.length = 0;
    if (th_add_verdict(&line, now)) {
        th_post_line(logs, "          %s", th_buffer_text(&line));
    }
    th_buffer_free(&line);
}
