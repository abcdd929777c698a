/* A scheduler signals every process of a job. A data loader's workers must outlive that, so that
 * the step in progress still gets its batch. */
#include "core.h"

#include <signal.h>

static volatile pid_t owner;

/* The loader itself ends a worker that won't leave with SIGTERM. */
static void obey_only_owner(int number, siginfo_t *information, void *context) {
    (void)context;
    if (number == SIGTERM && information->si_pid == owner) {
        _exit(0);
    }
}

METHOD(core_shield_worker) {
    (void)self;
    static const int numbers[] = {SIGTERM, SIGUSR1, SIGINT};
    int parent = 0;
    if (!PyArg_ParseTuple(arguments, "i", &parent)) {
        return NULL;
    }
    owner = parent;
    struct sigaction action = {.sa_sigaction = obey_only_owner,
                               .sa_flags = SA_SIGINFO | SA_RESTART};
    sigset_t held_back;
    sigemptyset(&held_back);
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        sigaction(numbers[i], &action, NULL);
        sigaddset(&held_back, numbers[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &held_back, NULL);
    Py_RETURN_NONE;
}
