/* A program that prints must not fail, a step before its save, because nobody is listening. */
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "standard.h"

enum {
    TERMINAL_WAIT_MS = 50
};

static void drop_if_dead(int file, int wait_ms) {
    /* With no events asked for, poll reports only a hang-up or an error. */
    if (poll(&(struct pollfd){.fd = file}, 1, wait_ms) > 0) {
        int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
        if (nowhere >= 0 && nowhere != file) {
            dup2(nowhere, file);
            close(nowhere);
        }
    }
}

void th_drop_dead_outputs(int wait_ms) {
    for (int file = STDOUT_FILENO; file <= STDERR_FILENO; file++) {
        struct stat status;
        if (fstat(file, &status) == 0) {
            drop_if_dead(file, S_ISFIFO(status.st_mode) ? wait_ms : 0);
        }
    }
}

/* A terminal closes before its SIGHUP has come down through the shell, and under a supervisor none
 * comes at all. This wakes as it closes. */
static void watch_terminals(th_run *run, void *user) {
    (void)run;
    if (poll(user, 2, TERMINAL_WAIT_MS) > 0) {
        th_drop_dead_outputs(0);
    }
}

void th_add_terminal_watch(th_run *run) {
    struct pollfd *terminals = NULL;
    if ((isatty(STDOUT_FILENO) || isatty(STDERR_FILENO)) && !th_get_options(run)->leave_signals &&
        (terminals = th_allocate(run, 2 * sizeof *terminals))) {
        terminals[0].fd = isatty(STDOUT_FILENO) ? STDOUT_FILENO : -1;
        terminals[1].fd = isatty(STDERR_FILENO) ? STDERR_FILENO : -1;
        th_watch(run, TH_NS_A_SECOND / 10000, watch_terminals, terminals);
    }
}
