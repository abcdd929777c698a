/* Commands that we start, directly and never through a shell, and all that they start in turn. */
#ifndef TH_CLI_PROCESS_H
#define TH_CLI_PROCESS_H

#include <sys/types.h>

#include <trainhooks/hook_support.h>

#include "command.h"

typedef struct process {
    pid_t id;
    bool ended;
    int status; /* as waitpid gives it */
} process;

/* From now on stop signals wait for next_signal, and orphans become our children. */
void take_charge(void);

/* Waits at most this long, or until a child ends. Returns a stop signal, or NULL. */
const th_stop_signal *next_signal(int64_t nanoseconds);

/* In a session of its own, so that a terminal's Ctrl-C doesn't reach a launcher, which would kill
 * its ranks. `output` is a file for both of its streams, or -1. */
bool start_process(process *child, char *const *words, int output, th_error *error);

/* Collects every child that has ended, and returns whether this one has. */
bool has_ended(process *child);

/* Ends all our descendants: with SIGTERM and, after `grace_ns`, with SIGKILL. */
void end_descendants(process *child, int64_t grace_ns);

/* Such as "exit code 3" or "signal 9 (Killed)". */
void describe_exit(const process *child, char *text, size_t capacity);

/* Runs a short command, for at most 30 s. Returns whether it succeeded. */
bool capture(char *const *words, th_buffer *output);

#endif
