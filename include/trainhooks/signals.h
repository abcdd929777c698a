/* The signals that stop a run, for the processes around it: a supervisor, a loader's workers. */
#ifndef TRAINHOOKS_SIGNALS_H
#define TRAINHOOKS_SIGNALS_H

#include "base.h"

TH_BEGIN_DECLARATIONS

typedef struct th_stop_signal {
    const char *name; /* such as "SIGTERM" */
    int number;
    bool yields; /* to a program that has a handler for it, or ignores it */
} th_stop_signal;

/* A list that ends with the number 0. Safe in a signal handler. */
TH_API const th_stop_signal *th_stop_signals(void);

/* Points standard output and error at /dev/null if their terminal or their pipe's reader is gone,
 * so that a write to them can't fail the step before the save. The reader of a pipe, which the same
 * signal may be ending, gets `wait_ms` to go. Safe in a signal handler. */
TH_API void th_drop_dead_outputs(int wait_ms);

TH_END_DECLARATIONS
#endif
