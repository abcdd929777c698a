/* max_time: a deadline for each launch. */
#include "standard.h"

void th_add_max_time(th_run *run) {
    int64_t nanoseconds = 0;
    if (th_parse_duration(th_get_options(run)->max_time, &nanoseconds)) {
        th_deadline(run, nanoseconds, "max_time is near");
    }
}
