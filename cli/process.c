#include "process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system/clock.h"
#include "system/memory.h"

#define POLL_NS (20 * TH_MILLISECOND)

static sigset_t awaited;
static sigset_t original_mask;

void take_charge(void) {
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    for (const th_stop_signal *each = th_stop_signals(); each->number; each++) {
        struct sigaction current;
        sigaction(each->number, NULL, &current);
        if (!each->yields || current.sa_handler != SIG_IGN) { /* nohup holds */
            sigaddset(&awaited, each->number);
        }
    }
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &awaited, &original_mask);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
}

const th_stop_signal *next_signal(int64_t nanoseconds) {
    struct timespec limit = th_timespec(nanoseconds);
    int number = sigtimedwait(&awaited, NULL, &limit);
    for (const th_stop_signal *each = th_stop_signals(); each->number; each++) {
        if (each->number == number) {
            return each;
        }
    }
    return NULL;
}

static void become_command(char *const *words, int output, int report) {
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM); /* if we are killed, the job stops too */
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
    if (output >= 0) {
        dup2(output, STDOUT_FILENO);
        dup2(output, STDERR_FILENO);
    }
    execvp(words[0], words);
    int problem = errno;
    _exit(write(report, &problem, sizeof problem) < 0 ? 126 : 127);
}

bool start_process(process *child, char *const *words, int output, th_error *error) {
    int report[2]; /* closes without a word if the command starts */
    fflush(NULL);
    *child = (process){.id = pipe2(report, O_CLOEXEC) == 0 ? fork() : -1};
    if (child->id == 0) {
        become_command(words, output, report[1]);
    }
    int problem = errno;
    bool started = false;
    if (child->id > 0) {
        close(report[1]);
        started = read(report[0], &problem, sizeof problem) == 0;
        close(report[0]);
    }
    return started ||
           th_set_error(error, "can't run \"%s\": %s%s", words[0], strerror(problem),
                        strchr(words[0], ' ') ? "; give a command as separate words, without quotes"
                                              : "");
}

/* Returns whether any child is left. */
static bool collect(process *child) {
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &status, WNOHANG)) > 0) {
        if (ended == child->id) {
            child->ended = true;
            child->status = status;
        }
    }
    return ended == 0;
}

bool has_ended(process *child) {
    collect(child);
    return child->ended;
}

static bool descends_from_us(pid_t id) {
    for (int depth = 0; id > 1 && depth < 64; depth++) {
        char path[48];
        uint64_t parent = 0;
        th_format(path, sizeof path, "/proc/%ld/status", (long)id);
        th_read_figure(path, "PPid:", &parent);
        id = (pid_t)parent;
        if (id == getpid()) {
            return true;
        }
    }
    return false;
}

/* Launchers put their ranks in groups and sessions of their own, so only ancestry finds them all.
 */
static void signal_descendants(int number) {
    th_names names;
    th_list_folder("/proc", &names);
    for (size_t i = 0; i < names.count; i++) {
        pid_t id = (pid_t)strtol(th_name_at(&names, i), NULL, 10);
        if (descends_from_us(id)) {
            kill(id, number);
        }
    }
    th_names_free(&names);
}

void end_descendants(process *child, int64_t grace_ns) {
    const int64_t unkillable_ns = 30 * TH_SECOND;
    int64_t began_ns = th_monotonic_ns();
    if (collect(child)) {
        signal_descendants(SIGTERM); /* srun must get the chance to end its tasks on other hosts */
    }
    while (collect(child) && th_monotonic_ns() - began_ns < grace_ns + unkillable_ns) {
        if (th_monotonic_ns() - began_ns >= grace_ns) {
            signal_descendants(SIGKILL);
        }
        th_sleep(POLL_NS);
    }
}

void describe_exit(const process *child, char *text, size_t capacity) {
    if (WIFSIGNALED(child->status)) {
        th_format(text, capacity, "signal %d (%s)", WTERMSIG(child->status),
                  strsignal(WTERMSIG(child->status)));
    } else {
        th_format(text, capacity, "exit code %d", WEXITSTATUS(child->status));
    }
}

bool capture(char *const *words, th_buffer *output) {
    process child;
    th_error error;
    char path[48];
    int file = memfd_create("output", MFD_CLOEXEC);
    if (file < 0 || !start_process(&child, words, file, &error)) {
        th_buffer_add_text(output, file < 0 ? strerror(errno) : error.message);
        return th_close_file(file, false);
    }
    for (int64_t waited_ns = 0; !has_ended(&child) && waited_ns < 30 * TH_SECOND;
         waited_ns += POLL_NS) {
        th_sleep(POLL_NS);
    }
    end_descendants(&child, 0);
    th_format(path, sizeof path, "/proc/self/fd/%d", file);
    th_read_file(path, 1 << 24, output);
    return th_close_file(file, child.ended && child.status == 0);
}
