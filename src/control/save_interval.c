/* Young and Daly's interval, sqrt(2 x cost of a save x mean time between crashes), within bounds.
 */
#include "control/save_interval.h"

#include <math.h>

#include "system/clock.h"

/* Saves that come quicker gain next to nothing, and keep_last would reach back only moments. */
#define SHORTEST_SECONDS 60.0
#define SHORTEST_SECONDS_AFTER_A_CRASH 10.0

#define LONGEST_SECONDS 600.0
#define MOST_SHARE_OF_TIME 0.05

/* A run that has not crashed is taken to do so once a day, until it has lasted longer. */
#define ASSUMED_SECONDS_TO_CRASH 86400.0

int64_t th_best_save_interval(th_save_facts facts) {
    double measured = th_seconds(facts.cost_ns);
    double durable = th_seconds(facts.durable_ns);
    double to_crash = facts.crashes > 0 ? facts.run_seconds / (double)facts.crashes
                                        : fmax(facts.run_seconds, ASSUMED_SECONDS_TO_CRASH);
    /* The loop pauses for no longer than the whole save, so that is the cautious guess. */
    double best = sqrt(2 * (measured > 0 ? measured : durable) * to_crash);
    double shortest = facts.crashes > 0 ? SHORTEST_SECONDS_AFTER_A_CRASH : SHORTEST_SECONDS;
    double bounded = fmax(fmin(best, LONGEST_SECONDS), shortest);
    double least = measured > 0 ? fmax(measured / MOST_SHARE_OF_TIME, durable) : 0;
    return (int64_t)(fmax(bounded, least) * (double)TH_SECOND);
}

void th_note_save_cost(th_save_interval *interval, int64_t cost_ns) {
    int64_t before = interval->cost_ns > 0 ? interval->cost_ns : cost_ns;
    interval->cost_ns = (before + cost_ns) / 2 + 1;
}

static void add_rough_time(th_buffer *line, int64_t nanoseconds) {
    double seconds = th_seconds(nanoseconds);
    if (seconds >= 120) {
        th_buffer_print(line, "%.0f minutes", seconds / 60);
    } else if (seconds >= 1) {
        th_buffer_print(line, "%.0f s", seconds);
    } else {
        th_buffer_print(line, "%.0f ms", ceil(seconds * 1000));
    }
}

bool th_tell_save_interval(th_save_interval *interval, th_save_facts facts, th_buffer *line) {
    int64_t chosen_ns = th_best_save_interval(facts);
    if (chosen_ns < 2 * interval->told_ns && 2 * chosen_ns > interval->told_ns) {
        return false;
    }
    interval->told_ns = chosen_ns;
    th_buffer_add_text(line, "saving every ");
    add_rough_time(line, chosen_ns);
    if (facts.cost_ns > 0) {
        th_buffer_add_text(line, ": a save costs the loop ");
        add_rough_time(line, facts.cost_ns);
    } else {
        th_buffer_add_text(line, " until a save has been timed");
    }
    if (facts.crashes > 0) {
        th_buffer_print(line, ", and the run has had %lld crash%s in ", (long long)facts.crashes,
                        facts.crashes > 1 ? "es" : "");
        add_rough_time(line, (int64_t)(fmin(facts.run_seconds, 1e9) * (double)TH_SECOND));
    }
    return true;
}
