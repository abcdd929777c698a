/* Schedulers' warnings and Ctrl-C ask every open run to stop. A second Ctrl-C does what one did
 * before th_open, which is to end the process unless the program has a handler, as Python has. */
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "standard.h"

enum {
    MAX_RUNS = 256,
    PIPE_WAIT_MS = 30
};

static const th_stop_signal stop_signals[] = {
    {"SIGTERM", SIGTERM, false}, /* Slurm and Kubernetes */
    {"SIGUSR1", SIGUSR1, false}, /* Slurm's --signal */
    {"SIGINT", SIGINT, false},   /* Ctrl-C */
    {"SIGUSR2", SIGUSR2, true},  /* LSF */
    {"SIGALRM", SIGALRM, true},  /* Flux */
    {"SIGXCPU", SIGXCPU, true},  /* a limit on CPU time */
    {"SIGHUP", SIGHUP, true},    /* a closed terminal */
    {0}};

const th_stop_signal *th_stop_signals(void) {
    return stop_signals;
}

/* Signals belong to the process, so this state does too. The mutex is for all but the handler. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction earlier[NSIG];
static sigset_t mask_before_fork;
static int run_count;
static _Atomic(th_run *) runs[MAX_RUNS];
static atomic_int handlers_running;
static atomic_bool was_signalled;
static _Atomic int64_t first_interrupt_ns;
static atomic_int first_interrupt_sender;

/* One Ctrl-C can arrive twice, from the terminal and from a launcher that passes it on. */
static bool is_second_interrupt(pid_t sender) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t now_ns = now.tv_sec * TH_NS_A_SECOND + now.tv_nsec;
    int64_t first_ns = 0;
    if (atomic_compare_exchange_strong(&first_interrupt_ns, &first_ns, now_ns)) {
        first_interrupt_sender = sender;
        return false;
    }
    return sender == first_interrupt_sender || now_ns - first_ns > TH_NS_A_SECOND;
}

static void handle(int number, siginfo_t *information, void *context) {
    (void)context;
    int saved_errno = errno;
    if (number == SIGINT && is_second_interrupt(information->si_pid)) {
        const struct sigaction *before = &earlier[SIGINT];
        sigaction(SIGINT,
                  before->sa_handler == SIG_IGN ? &(struct sigaction){.sa_handler = SIG_DFL}
                                                : before,
                  NULL);
        raise(SIGINT);
    }
    const th_stop_signal *received = stop_signals;
    while (received->number != number) {
        received++;
    }
    handlers_running++;
    for (size_t i = 0; i < MAX_RUNS; i++) {
        th_run *run = runs[i];
        if (run) {
            th_end(run, TH_STOPPED, TH_BY_SIGNAL, received->name);
        }
    }
    handlers_running--;
    th_drop_dead_outputs(atomic_exchange(&was_signalled, true) ? 0 : PIPE_WAIT_MS);
    errno = saved_errno;
}

static sigset_t our_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    for (const th_stop_signal *each = stop_signals; each->number; each++) {
        sigaddset(&set, each->number);
    }
    return set;
}

static void install_handlers(void) {
    struct sigaction action = {
        .sa_sigaction = handle, .sa_mask = our_signals(), .sa_flags = SA_SIGINFO | SA_RESTART};
    first_interrupt_ns = 0;
    was_signalled = false;
    for (const th_stop_signal *each = stop_signals; each->number; each++) {
        sigaction(each->number, NULL, &earlier[each->number]);
        if (!each->yields || earlier[each->number].sa_handler == SIG_DFL) {
            sigaction(each->number, &action, NULL);
        }
    }
}

/* A handler that the program set after ours is its latest wish, and stays. */
static void restore_handlers(void) {
    for (const th_stop_signal *each = stop_signals; each->number; each++) {
        struct sigaction current;
        if (sigaction(each->number, NULL, &current) == 0 && current.sa_sigaction == handle) {
            sigaction(each->number, &earlier[each->number], NULL);
        }
    }
}

/* Blocked across a fork, so that a signal to a newborn child waits for the earlier handler. */
static void before_fork(void) {
    sigset_t ours = our_signals();
    pthread_mutex_lock(&mutex);
    pthread_sigmask(SIG_BLOCK, &ours, &mask_before_fork);
}

static void after_fork(void) {
    sigset_t mask = mask_before_fork;
    pthread_mutex_unlock(&mutex);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

static void after_fork_in_child(void) {
    restore_handlers();
    for (size_t i = 0; i < MAX_RUNS; i++) {
        runs[i] = NULL;
    }
    run_count = 0;
    handlers_running = 0;
    after_fork();
}

static void watch_forks(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static bool replace_run(th_run *from, th_run *to) {
    for (size_t i = 0; i < MAX_RUNS; i++) {
        if (runs[i] == from) {
            runs[i] = to;
            return true;
        }
    }
    return false;
}

static void release(void *run) {
    pthread_mutex_lock(&mutex);
    if (replace_run(run, NULL) && --run_count == 0) {
        restore_handlers();
    }
    pthread_mutex_unlock(&mutex);
    while (handlers_running > 0) { /* on another thread, and it may hold the run */
        sched_yield();
    }
}

void th_add_signals(th_run *run) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (th_get_options(run)->leave_signals) {
        return;
    }
    pthread_once(&once, watch_forks);
    pthread_mutex_lock(&mutex);
    if (!replace_run(NULL, run)) {
        th_fail(run, "a process can have %d open runs; close some", MAX_RUNS);
    } else if (run_count++ == 0) {
        install_handlers();
    }
    pthread_mutex_unlock(&mutex);
    th_add_hook(run, &TH_HOOK(.name = "signals", .user = run, .release = release));
}
