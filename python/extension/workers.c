/* A scheduler signals every process of a job. A data loader's workers must outlive that, so that
 * the step in progress still gets its batch. This is the worker's half of _workers.py. */
#include "workers.h"

#include <errno.h>
#include <signal.h>

#include <trainhooks/hook_support.h>

typedef struct run_counts {
    int opened;
    int closed;
} run_counts;

static pid_t parent;
static pid_t worker;
static const volatile run_counts *parents_runs; /* in memory that the parent shares */
static int closed_at_start;
static struct sigaction earlier[NSIG];

static void act_as_before(int number, siginfo_t *information, void *context) {
    const struct sigaction *before = &earlier[number];
    if (before->sa_handler == SIG_DFL) {
        sigaction(number, before, NULL);
        raise(number);
    } else if (before->sa_flags & SA_SIGINFO) {
        before->sa_sigaction(number, information, context);
    } else {
        before->sa_handler(number);
    }
}

static void outlive(int number, const siginfo_t *information) {
    int saved_errno = errno;
    th_drop_dead_outputs(0);
    if (number == SIGXCPU && information->si_code == SI_KERNEL) {
        kill(parent, number); /* a CPU limit warns only the process that has reached it */
    }
    errno = saved_errno;
}

static void handle(int number, siginfo_t *information, void *context) {
    bool in_worker = getpid() == worker; /* and not in a process that the dataset forked */
    bool is_dismissal = number == SIGTERM && information->si_pid == parent;
    if (in_worker && !is_dismissal && parents_runs->opened > parents_runs->closed) {
        outlive(number, information);
        return;
    }
    /* A worker can get to a signal after the run that it stopped has closed. To die of it would
     * raise an exception in the parent, in place of exit code 75. */
    bool may_be_late = parents_runs->closed > closed_at_start &&
                       (number == SIGTERM || earlier[number].sa_handler == SIG_DFL);
    if (in_worker && (is_dismissal || may_be_late)) {
        _exit(0);
    }
    act_as_before(number, information, context);
}

METHOD(core_shield_worker) {
    (void)self;
    Py_buffer counts; /* never released, since the handler reads it to the end */
    if (!PyArg_ParseTuple(arguments, "iw*i", &parent, &counts, &closed_at_start)) {
        return NULL;
    }
    worker = getpid();
    parents_runs = counts.buf;
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_RESTART};
    for (const th_stop_signal *each = th_stop_signals(); each->number; each++) {
        struct sigaction *before = &earlier[each->number];
        sigaction(each->number, NULL, before);
        if (before->sa_handler == SIG_DFL || (!each->yields && before->sa_handler != SIG_IGN)) {
            sigaction(each->number, &action, NULL);
        }
    }
    Py_RETURN_NONE;
}

METHOD(core_stop_signals) {
    (void)self, (void)arguments;
    PyObject *numbers = PyList_New(0);
    for (const th_stop_signal *each = th_stop_signals(); numbers && each->number; each++) {
        PyObject *number = PyLong_FromLong(each->number);
        if (!number || PyList_Append(numbers, number) < 0) {
            Py_CLEAR(numbers);
        }
        Py_XDECREF(number);
    }
    return numbers;
}
