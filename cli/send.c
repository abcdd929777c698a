/* trainhooks send. The trackers' clients are Python packages, so it hands over to the sender. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "command.h"
#include "hooks/tracker.h"

enum {
    TO_FLAG
};

/* pip puts this command beside the Python that has the package. */
static th_path find_python(void) {
    th_path own = {""};
    const char *given = getenv("TRAINHOOKS_TRACKER_PYTHON");
    if (given && given[0]) {
        return read_path(given, &own) ? own : (th_path){""};
    }
    char *slash = readlink("/proc/self/exe", own.text, sizeof own.text - 1) > 0
                      ? strrchr(own.text, '/')
                      : NULL;
    if (slash) {
        *slash = '\0';
    }
    th_path beside = th_join(own.text, "python3");
    return th_exists(beside.text) ? beside : (th_path){"python3"};
}

static int run(const arguments *given) {
    const char *typed = given->values[TO_FLAG];
    const char *tracker = th_tracker_named(typed ? typed : "");
    if (!tracker || !tracker[0]) {
        return complain(EXIT_USAGE, "\"%s\" is no tracker; give --to mlflow or --to wandb",
                        typed ? typed : "");
    }
    th_path python = find_python();
    const char *first[] = {TH_SENDER_WORDS(python.text), tracker, "--"};
    th_buffer words = {0};
    th_buffer_add(&words, (const void *)first, sizeof first);
    th_buffer_add(&words, (const void *)given->words,
                  ((size_t)given->count + 1) * sizeof *given->words);
    require_memory(&words);
    execvp(python.text, TH_ITEMS(char *, words));
    int code =
        complain(EXIT_FAILURE,
                 "can't start \"%s\": %s; set TRAINHOOKS_TRACKER_PYTHON to a Python that has "
                 "trainhooks[%s]",
                 python.text, strerror(errno), tracker);
    th_buffer_free(&words);
    return code;
}

const command send_command = {
    .name = "send",
    .takes = TAKES_FOLDERS,
    .words = "DIR...",
    .summary = "Send runs' parameters and curves to MLflow or Weights & Biases",
    .details = "It sends what the tracker doesn't have yet. The tracker's own variables, such as\n"
               "MLFLOW_TRACKING_URI and WANDB_PROJECT, say where to.",
    .example = "trainhooks send --to mlflow runs/mlp",
    .flags = {{"to", 0, "TRACKER", "mlflow or wandb"}},
    .run = run};
