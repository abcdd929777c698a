/* Running another program to its end, from any thread of a process of any size. */
#ifndef TH_SYSTEM_CHILD_H
#define TH_SYSTEM_CHILD_H

#include <stdatomic.h>

#include "system/buffer.h"

typedef struct th_child {
    char *const *words; /* these two end with NULL */
    char *const *variables;
    const char *input;
    int64_t idle_ns; /* it is killed once it has read and written nothing for so long */
    const atomic_bool *cancelled; /* or once this is true, unless it is NULL */
    th_buffer output;             /* the caller frees these two */
    th_buffer errors;
} th_child;

/* Finds words[0] in the PATH of its variables. The child is in a session of its own, so a signal to
 * the caller's group passes it by, and it dies with the caller. Returns its exit code, or 128 + the
 * signal that ended it. Otherwise returns -1 with errno set: ENOENT if there is no such program,
 * ETIMEDOUT or ECANCELED if it was killed for those reasons, and ECHILD if other code has collected
 * it. */
int th_run_child(th_child *child);

#endif
