#include "core/stragglers.h"

#include <stdlib.h>

#include "core/run.h"
#include "system/lock.h"
#include "system/terminal.h"

/* A rank is slow if it takes a quarter longer than the others, and that is a twentieth of a step.
 */
#define SLOW_RATIO 1.25
#define LEAST_SHARE_OF_STEP 0.05

enum {
    WINDOWS_IN_A_ROW = 3,
    LEAST_STEPS_IN_LAUNCH = 20
};

void th_work_begin(th_run *run) {
    if (run->comm.ranks > 1 && !run->stragglers.working) {
        run->stragglers.working = true;
        run->stragglers.began_ns = th_now(run);
    }
}

void th_work_end(th_run *run) {
    th_stragglers *stragglers = &run->stragglers;
    if (stragglers->working) {
        int64_t work_ns = th_now(run) - stragglers->began_ns;
        stragglers->working = false;
        /* A rank that compiles or fills a cache in its first steps is not slow. */
        stragglers->work_ns +=
            run->progress.steps_done >= run->settings.options.warmup_steps ? work_ns : 0;
    }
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

static void judge(th_run *run, const th_part *parts, double busy_ns, int64_t steps,
                  bool whole_launch) {
    th_stragglers *stragglers = &run->stragglers;
    finding found = find_slowest(parts, run->comm.ranks, busy_ns);
    bool again = found.rank >= 0 && found.rank == stragglers->suspect;
    stragglers->windows = again ? stragglers->windows + 1 : 1;
    stragglers->suspect = found.rank;
    if (found.rank >= 0 && (whole_launch ? !stragglers->named && steps >= LEAST_STEPS_IN_LAUNCH
                                         : stragglers->windows == WINDOWS_IN_A_ROW)) {
        th_error text;
        th_set_error(&text,
                     "rank %d on %s is slow: its own work takes %.3g ms a step, against %.3g "
                     "ms on the others",
                     found.rank, ((const report *)parts[found.rank].data)->host,
                     found.own_ns / 1e6 / (double)steps, found.usual_ns / 1e6 / (double)steps);
        th_terminal_notice("warning", text.message);
        th_note_incident(run, text.message);
        stragglers->named = true;
    }
}

void th_compare_ranks(th_run *run, bool whole_launch) {
    th_stragglers *stragglers = &run->stragglers;
    int64_t timed = run->progress.steps_done - run->settings.options.warmup_steps;
    if (run->comm.ranks == 1) {
        return;
    }
    if (whole_launch) {
        stragglers->window_work_ns = 0;
        stragglers->window_steps = 0;
    }
    report own = {.work_ns = (double)(stragglers->work_ns - stragglers->window_work_ns)};
    own.data_ns = run->spans.data_ns;
    th_host_name(own.host, sizeof own.host);
    th_error ignored; /* without memory there is only no comparison */
    th_part *parts = th_gather_parts(run, &own, sizeof own, &ignored);
    int64_t steps = timed - stragglers->window_steps;
    for (int rank = 0; parts && rank < run->comm.ranks; rank++) {
        int64_t data_ns = ((const report *)parts[rank].data)->data_ns;
        stragglers->longest_data_ns =
            data_ns > stragglers->longest_data_ns ? data_ns : stragglers->longest_data_ns;
    }
    if (parts && run->comm.rank == 0 && steps > 0) {
        double usual_step_ns = (double)run->progress.busy_ns / (double)run->progress.steps_done;
        judge(run, parts, usual_step_ns * (double)steps, steps, whole_launch);
    }
    free(parts);
    stragglers->window_work_ns = stragglers->work_ns;
    stragglers->window_steps = timed > 0 ? timed : 0;
}
