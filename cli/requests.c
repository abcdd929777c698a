/* trainhooks stop, and trainhooks save. */
#include <stdlib.h>

#include "addresses.h"
#include "folder.h"
#include "folder/lock.h"
#include "system/clock.h"

static bool is_running(const char *folder, th_status *status, th_error *error) {
    return read_run_status(folder, status, error) &&
           (is_in_state(status, "running") ||
            th_set_error(error, "no job is running in %s: it is %s, at step %lld", folder,
                         status->launch.state, (long long)status->step));
}

static int stop(const arguments *given) {
    const char *folder = given->words[0];
    th_path supervisor = th_join(folder, SUPERVISOR_FOLDER);
    th_status status;
    th_error error;
    /* A supervisor is told too, even between two launches, so that it neither restarts nor
     * requeues. */
    bool supervised = th_is_locked(supervisor.text);
    bool running = is_running(folder, &status, &error);
    if ((!supervised && !running) || (supervised && !request(supervisor.text, "STOP", &error)) ||
        (running && !request(folder, "STOP", &error))) {
        return complain(EXIT_FAILURE, "%s", error.message);
    }
    show("asked the job in %s to save and stop", folder);
    if (!given->values[0]) {
        return EXIT_SUCCESS;
    }
    while (th_is_locked(supervisor.text) || is_running(folder, &status, &error)) {
        th_sleep(100 * TH_MILLISECOND);
        if (!refresh_now_and_then(folder, &error)) {
            return complain(EXIT_FAILURE, "%s", error.message);
        }
    }
    if (!running) {
        show("stopped between two launches");
        return EXIT_SUCCESS;
    }
    show("%s at step %lld", status.launch.state, (long long)status.step);
    return is_in_state(&status, "stopped") || is_in_state(&status, "finished") ? EXIT_SUCCESS
                                                                               : EXIT_FAILURE;
}

static int save(const arguments *given) {
    const char *folder = given->words[0];
    th_status before;
    th_error error;
    if (!is_running(folder, &before, &error) || !request(folder, "SAVE", &error)) {
        return complain(EXIT_FAILURE, "%s", error.message);
    }
    show("asked the job in %s to save after its current step", folder);
    return EXIT_SUCCESS;
}

const command stop_command = {.name = "stop",
                              .takes = TAKES_ONE_FOLDER,
                              .words = "DIR",
                              .summary = "Ask a live job to save and stop",
                              .details = "Under `trainhooks run` it is then neither restarted nor "
                                         "requeued. With no live job, nothing is\n"
                                         "left behind that could stop the next one.",
                              .example = "trainhooks stop --wait runs/mlp",
                              .flags = {{"wait", 'w', NULL, "return when the job has ended"}},
                              .run = stop};

const command save_command = {.name = "save",
                              .takes = TAKES_ONE_FOLDER,
                              .words = "DIR",
                              .summary = "Ask a live job for a checkpoint now",
                              .details = "It goes on training.",
                              .example = "trainhooks save runs/mlp",
                              .run = save};
