/* Starts the process that sends the run folder to a tracker. Only a socket joins the two: the
 * sender's warnings come in on it, and its closing tells the sender that the job is over. */
#include "tracker.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "standard.h"

#define LOG_NAME "tracker.log"

typedef struct sender {
    const char *tracker;
    th_run *run;
    pid_t process; /* 0 unless it runs */
    int socket;
    bool is_told_to_end;
    bool is_awaited;
} sender;

const char *th_tracker_named(const char *typed) {
    char letters[32] = "";
    for (size_t length = 0; *typed && length + 1 < sizeof letters; typed++) {
        if (isalnum((unsigned char)*typed) || (unsigned char)*typed > 127) {
            letters[length++] = (char)tolower((unsigned char)*typed);
        }
    }
    if (th_matches("wandb, wb, wnb, weightsbiases, weightsandbiases", letters)) {
        return "wandb";
    }
    if (strcmp(letters, "mlflow") == 0) {
        return "mlflow";
    }
    return !letters[0] || th_matches("off, none, never, no, false, 0", letters) ? "" : NULL;
}

/* In a session of its own, so that a signal to the job leaves it to send the last checkpoint's
 * steps. It holds none of the job's streams, whose readers would wait for it. */
static int spawn(sender *self, int socket) {
    const char *folder = th_folder(self->run);
    const char *words[] = {TH_SENDER_WORDS(th_get_options(self->run)->tracker_python), "--follow",
                           self->tracker, folder, NULL};
    char log[PATH_MAX + sizeof LOG_NAME];
    snprintf(log, sizeof log, "%s/" LOG_NAME, folder);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t settings;
    posix_spawnattr_init(&settings);
    posix_spawnattr_setsigmask(&settings, &none);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT | O_APPEND,
                                     0666);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    int result =
        posix_spawnp(&self->process, words[0], &actions, &settings, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&settings);
    return result;
}

/* Passes on what the sender says, until it ends or has been silent for this long. */
static void listen_for(sender *self, int milliseconds) {
    while (self->process && poll(&(struct pollfd){self->socket, POLLIN, 0}, 1, milliseconds) > 0) {
        th_error said = {""};
        if (recv(self->socket, said.message, sizeof said.message - 1, 0) > 0) {
            th_warn(self->run, "%s", said.message);
            continue;
        }
        int status = 0;
        waitpid(self->process, &status, 0);
        self->process = 0;
        if (status != 0 || !self->is_told_to_end) {
            th_warn(self->run,
                    "%s is not up to date; see %s/" LOG_NAME ", and use `trainhooks send`",
                    self->tracker, th_folder(self->run));
        }
    }
}

static void check_on_sender(th_run *run, void *user) {
    (void)run;
    listen_for(user, 0);
}

static void start(th_run *run, void *user) {
    sender *self = user;
    int ends[2];
    int problem = socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
    if (!problem) {
        self->socket = ends[0];
        problem = spawn(self, ends[1]);
        close(ends[1]);
    }
    if (problem) {
        self->process = 0;
        th_fail(run,
                "can't start \"%s\" to send to %s: %s; set tracker_python to a Python that has "
                "trainhooks[%s]",
                th_get_options(run)->tracker_python, self->tracker, strerror(problem),
                self->tracker);
        return;
    }
    th_watch(run, TH_NS_A_SECOND, check_on_sender, self);
}

/* After a stop or a failure the next launch catches up. After a finish none comes, and a scheduler
 * would end the sender with the job. */
static void note_outcome(th_run *run, void *user, th_outcome outcome) {
    (void)run;
    ((sender *)user)->is_awaited = outcome == TH_FINISHED;
}

static void release(void *user) {
    sender *self = user;
    if (self->socket < 0) {
        return;
    }
    int64_t wait_ns = INT64_MAX;
    th_parse_duration(th_get_options(self->run)->disk_timeout, &wait_ns);
    int64_t wait_ms = self->is_awaited ? wait_ns / 1000000 : 0;
    self->is_told_to_end = true;
    shutdown(self->socket, SHUT_WR); /* a forked worker may hold a copy, so closing isn't enough */
    listen_for(self, wait_ms < INT_MAX ? (int)wait_ms : INT_MAX);
    if (self->process && self->is_awaited) {
        th_warn(self->run,
                "%s is slow, so the rest is sent in the background; if that is cut "
                "short, use `trainhooks send`",
                self->tracker);
    }
    close(self->socket);
}

void th_add_tracker(th_run *run) {
    const th_options *options = th_get_options(run);
    const char *tracker = th_tracker_named(options->tracker ? options->tracker : "");
    if (!tracker) {
        th_fail(run, "tracker is \"%.100s\"; it must be `mlflow`, `wandb` or `off`",
                options->tracker);
        return;
    }
    bool is_training =
        !options->read_only && !options->rehearsal && strcmp(options->benchmark, "off") == 0;
    sender *self =
        tracker[0] && is_training && th_rank(run) == 0 ? th_allocate(run, sizeof *self) : NULL;
    if (self) {
        *self = (sender){.tracker = tracker, .run = run, .socket = -1};
        th_add_hook(run, &TH_HOOK(.name = "tracker", .user = self, .ready = start,
                                  .end = note_outcome, .release = release));
    }
}
