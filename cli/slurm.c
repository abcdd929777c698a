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
 * that is warned of its end, or is in its grace time, is still running. */
static bool is_owed_more_time(const char *line) {
    return strstr(line, " BatchFlag=1") &&
           (strstr(line, " JobState=RUNNING") || strstr(line, " JobState=TIMEOUT") ||
            strstr(line, " JobState=PREEMPTED") || strstr(line, " Reason=TimeLimit"));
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
        tell("run", "requeueing job %s", job);
        /* Slurm answers by signalling the whole job, scontrol too, so only its words count. */
        if (!capture((char *[]){"scontrol", "requeue", job, NULL}, &answer) && answer.length > 0) {
            tell("warning", "job %s can't be requeued (submit it with --requeue): %s", job,
                 th_buffer_text(&answer));
        }
    }
    th_buffer_free(&listing);
    th_buffer_free(&answer);
}
