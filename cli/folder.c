#include "folder.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>

#include "addresses.h"
#include "folder/lock.h"
#include "formats/display.h"
#include "logs/outputs.h"
#include "system/clock.h"

/* A live job refreshes its status every ten seconds. */
#define LONGEST_SILENCE_SECONDS 60

static bool is_alive(const char *folder, const th_status *status) {
    if (th_is_locked(folder)) {
        return true;
    }
    char host[sizeof status->host];
    th_host_name(host, sizeof host);
    if (strcmp(host, status->host) == 0) {
        /* Without locks only the process itself can tell. */
        if (th_read_holder(folder).held || status->pid <= 0 ||
            (kill((pid_t)status->pid, 0) != 0 && errno != EPERM)) {
            return false;
        }
    }
    /* Some cluster file systems keep each host's locks to itself. */
    return fabs(th_seconds(th_wall_ns()) - status->updated) < LONGEST_SILENCE_SECONDS;
}

bool require_folder(const char *folder, th_error *error) {
    return th_is_folder(folder) || th_set_error(error, "%s %s; give a run's folder", folder,
                                                th_exists(folder) ? "is a file" : "does not exist");
}

bool read_run_status(const char *folder, th_status *status, th_error *error) {
    if (!require_folder(folder, error)) {
        return false;
    }
    if (!th_read_status(folder, status)) {
        return th_set_error(error,
                            th_exists(th_join(folder, TH_STATUS_FILE).text)
                                ? "%s has a " TH_STATUS_FILE
                                  " that can't be read as trainhooks' own"
                                : "%s has no " TH_STATUS_FILE ", so no run has started in it",
                            folder);
    }
    /* A job that ends meanwhile writes its last status before it lets go of the lock. */
    bool is_live =
        is_in_state(status, "running") &&
        (is_alive(folder, status) || (th_read_status(folder, status) &&
                                      is_in_state(status, "running") && is_alive(folder, status)));
    status->launch = is_live ? status->launch : status->run;
    if (!is_live && is_in_state(status, "running")) {
        th_format(status->launch.state, sizeof status->launch.state, "dead");
        th_set_error(&status->launch.reason, "its process died without closing the run");
        status->pace.seconds_left = TH_UNSET;
    }
    return true;
}

json_t *parse_log_line(th_slice line) {
    th_error ignored;
    const char *start = memchr(line.data, '{', line.length);
    if (!start) {
        return NULL;
    }
    return th_json_parse(start, line.length - (size_t)(start - line.data), 0, &ignored);
}

bool request(const char *folder, const char *name, th_error *error) {
    if (view_of(folder)) {
        return th_view_request(view_of(folder), name, error);
    }
    th_path path = th_join(folder, name);
    int file = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666);
    return (file >= 0 && th_close_file(file, true)) || th_file_error(error, "make", path.text);
}

void add_steps(th_buffer *text, const th_status *status) {
    th_buffer_print(text, "%lld", (long long)status->step);
    if (status->pace.last_step >= 0) {
        th_buffer_print(text, "/%lld", (long long)status->pace.last_step);
    }
}

void add_rate(th_buffer *text, const th_status *status) {
    const th_pace *pace = &status->pace;
    if (pace->samples_per_second < 0 && pace->step_seconds <= 0) {
        th_buffer_add_text(text, "-");
        return;
    }
    th_add_figure(text, pace->samples_per_second >= 0 ? pace->samples_per_second
                                                      : 1 / pace->step_seconds);
    th_buffer_add_text(text, pace->samples_per_second >= 0 ? " samples/s" : " steps/s");
}

void add_time_left(th_buffer *text, const th_status *status) {
    if (status->pace.seconds_left >= 0) {
        th_add_clock_text(text, status->pace.seconds_left, false);
    } else {
        th_buffer_add_text(text, "-");
    }
}

void add_best(th_buffer *text, const th_status *status) {
    if (status->checkpoints.best[0]) {
        th_add_figure(text, status->checkpoints.best_score);
        th_buffer_print(text, " (%s)", status->best_metric);
    } else {
        th_buffer_add_text(text, "-");
    }
}
