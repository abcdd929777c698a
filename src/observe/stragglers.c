#include "observe/stragglers.h"

#include <stdlib.h>

#include "folder/lock.h"
#include "system/terminal.h"
#include "system/text.h"

/* A rank is slow if it takes a quarter longer than the others, and that is a twentieth of a step.
 */
#define SLOW_RATIO 1.25
#define LEAST_SHARE_OF_STEP 0.05

enum {
    PERIODS_IN_A_ROW = 3,
    LEAST_STEPS_IN_LAUNCH = 20
};

void th_set_working(th_stragglers *stragglers, bool working, int64_t now_ns) {
    /* A rank that compiles or fills a cache in its first steps is not slow. */
    if (stragglers->working && !working &&
        stragglers->progress->steps_done >= stragglers->warmup_steps) {
        stragglers->work_ns += now_ns - stragglers->began_ns;
    }
    stragglers->began_ns = stragglers->working ? stragglers->began_ns : now_ns;
    stragglers->working = working;
}

typedef struct finding {
    int rank; /* or -1 */
    double own_ns;
    double usual_ns;
} finding;

static int ascending(const void *left, const void *right) {
    double first = *(const double *)left;
    double second = *(const double *)right;
    return (first > second) - (first < second);
}

static finding find_slowest(const th_part *parts, int ranks, double busy_ns) {
    finding found = {0};
    double *work = calloc((size_t)ranks, sizeof(double));
    if (!work) {
        return (finding){.rank = -1};
    }
    for (int rank = 0; rank < ranks; rank++) {
        memcpy(&work[rank], parts[rank].data, sizeof(double));
        found.rank = work[rank] > work[found.rank] ? rank : found.rank;
    }
    found.own_ns = work[found.rank];
    qsort(work, (size_t)ranks, sizeof(double), ascending);
    found.usual_ns = work[(ranks - 1) / 2]; /* the median of the others */
    free(work);
    bool slow = found.usual_ns > 0 && found.own_ns > SLOW_RATIO * found.usual_ns &&
                found.own_ns - found.usual_ns > LEAST_SHARE_OF_STEP * busy_ns;
    return slow ? found : (finding){.rank = -1};
}

typedef struct report {
    double work_ns;
    int64_t data_ns;
    char host[72];
} report;

static void judge(th_stragglers *stragglers, const th_part *parts, int ranks, double busy_ns,
                  int64_t steps, bool whole_launch) {
    finding found = find_slowest(parts, ranks, busy_ns);
    bool again = found.rank >= 0 && found.rank == stragglers->suspect;
    stragglers->periods = again ? stragglers->periods + 1 : 1;
    stragglers->suspect = found.rank;
    if (found.rank >= 0 && (whole_launch ? !stragglers->named && steps >= LEAST_STEPS_IN_LAUNCH
                                         : stragglers->periods == PERIODS_IN_A_ROW)) {
        th_error text;
        th_set_error(&text,
                     "rank %d on %s is slow: its own work takes %.3g ms a step, against %.3g "
                     "ms on the others",
                     found.rank, ((const report *)parts[found.rank].data)->host,
                     found.own_ns / 1e6 / (double)steps, found.usual_ns / 1e6 / (double)steps);
        th_terminal_notice("warning", text.message);
        th_log_incident(stragglers->incidents, TH_SLOW_RANK, text.message);
        stragglers->named = true;
    }
}

void th_compare_ranks(th_stragglers *stragglers, th_group *group, int64_t data_ns,
                      bool whole_launch) {
    const th_progress *progress = stragglers->progress;
    int64_t timed = progress->steps_done - stragglers->warmup_steps;
    if (group->ranks == 1) {
        return;
    }
    if (whole_launch) {
        stragglers->period_work_ns = 0;
        stragglers->period_steps = 0;
    }
    report own = {.work_ns = (double)(stragglers->work_ns - stragglers->period_work_ns)};
    own.data_ns = data_ns;
    th_host_name(own.host, sizeof own.host);
    th_part *parts = NULL;
    th_gather(group, (th_part){&own, sizeof own}, &parts, &(th_error){""}); /* or no comparison */
    int64_t steps = timed - stragglers->period_steps;
    for (int rank = 0; parts && rank < group->ranks; rank++) {
        int64_t waited_ns = ((const report *)parts[rank].data)->data_ns;
        stragglers->longest_data_ns =
            waited_ns > stragglers->longest_data_ns ? waited_ns : stragglers->longest_data_ns;
    }
    if (parts && steps > 0) {
        double usual_step_ns = (double)progress->busy_ns / (double)progress->steps_done;
        judge(stragglers, parts, group->ranks, usual_step_ns * (double)steps, steps, whole_launch);
    }
    free(parts);
    stragglers->period_work_ns = stragglers->work_ns;
    stragglers->period_steps = timed > 0 ? timed : 0;
}
