#include "slurm.h"

#include <stdlib.h>

#include "process.h"

/* Asked for an array's own id, scontrol lists every task, a line each. */
static const char *own_line(th_buffer *listing, const char *job) {
    char start[64];
    th_format(start, sizeof start, "JobId=%s ", job);
    char *rest = (char *)th_buffer_text(listing);
    for (char *line = strsep(&rest, "\n"); line && listing->length > 0;
         line = strsep(&rest, "\n")) {
        if (strncmp(line, start, strlen(start)) == 0) {
            return line;
        }
    }
    return "";
}

/* scancel, the time limit and preemption all send SIGTERM, so only Slurm can tell them apart. A job
 * that is warned of its end, or is in its grace time, is still running. One that Slurm has ended is
 * COMPLETING for as long as we live, whatever the cause. */
static bool is_owed_more_time(const char *line) {
    const char *preempted = strstr(line, " PreemptTime=");
    return strstr(line, " BatchFlag=1") &&
           (strstr(line, " JobState=RUNNING") || strstr(line, " Reason=TimeLimit") ||
            (preempted && th_is_digit(preempted[strlen(" PreemptTime=")])));
}

/* One task of an array has the array's own id, by which scontrol would requeue them all. */
static void name_task(char *name, size_t capacity, const char *job) {
    const char *array = getenv("SLURM_ARRAY_JOB_ID");
    const char *task = getenv("SLURM_ARRAY_TASK_ID");
    if (array && task) {
        th_format(name, capacity, "%s_%s", array, task);
    } else {
        th_format(name, capacity, "%s", job);
    }
}

void requeue_unless_cancelled(void) {
    char *job = getenv("SLURM_JOB_ID");
    if (!job || !th_is_digit(job[0])) {
        return;
    }
    th_buffer listing = {0};
    th_buffer answer = {0};
    if (!capture((char *[]){"scontrol", "--oneliner", "show", "job", job, NULL}, &listing)) {
        tell("warning", "job %s is not requeued, since scontrol can't show it: %s", job,
             th_buffer_text(&listing));
    } else if (is_owed_more_time(own_line(&listing, job))) {
        char name[64];
        name_task(name, sizeof name, job);
        tell("run", "requeueing job %s", name);
        /* Slurm answers by signalling the whole job, scontrol too, so only its words count. */
        if (!capture((char *[]){"scontrol", "requeue", name, NULL}, &answer) && answer.length > 0) {
            tell("warning", "job %s can't be requeued (submit it with --requeue): %s", job,
                 th_buffer_text(&answer));
        }
    }
    th_buffer_free(&listing);
    th_buffer_free(&answer);
}
