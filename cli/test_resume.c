/* trainhooks test-resume. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compare.h"
#include "folder.h"
#include "logs/outputs.h"
#include "process.h"
#include "system/clock.h"

enum {
    STEPS_FLAG,
    KEEP_FLAG,
    LEAST_STEPS = 3,
    TAIL_BYTES = 2000
};

typedef struct trial {
    th_path scratch;
    char **command;
    int64_t last_steps[3];
} trial;

static void set_count(const char *name, int64_t count) {
    char text[24];
    th_format(text, sizeof text, "%lld", (long long)count);
    setenv(name, text, 1);
}

/* more_steps only ever shortens a run, and max_steps could lengthen one. */
static void set_common_options(int64_t steps) {
    static const char *const settings[][2] = {
        {"TRAINHOOKS_MAX_TIME", "never"}, {"TRAINHOOKS_LOG_EVERY", "1"},
        {"TRAINHOOKS_LOG_METRICS", "*"},  {"TRAINHOOKS_AGREE_EVERY", "1"},
        {"TRAINHOOKS_KEEP_LAST", "1000"}, {"TRAINHOOKS_CHECKPOINT_EVERY", "end"},
        {"TRAINHOOKS_STOP_AT", "none"}};
    for (size_t i = 0; i < TH_COUNT_OF(settings); i++) {
        setenv(settings[i][0], settings[i][1], 1);
    }
    set_count("TRAINHOOKS_MORE_STEPS", steps);
}

static void show_tail(const char *path) {
    th_buffer text = {0};
    th_read_file(path, (size_t)1 << 30, &text);
    char *rest =
        (char *)th_buffer_text(&text) + (text.length > TAIL_BYTES ? text.length - TAIL_BYTES : 0);
    for (char *line = text.length > 0 ? strsep(&rest, "\n") : NULL; line && rest;
         line = strsep(&rest, "\n")) {
        show("  | %s", line);
    }
    th_buffer_free(&text);
}

/* Gives the step at which the run ended. */
static bool launch(const trial *self, const char *name, const char *expected, int64_t *step) {
    th_path folder = th_join(self->scratch.text, name);
    th_path log = th_join(self->scratch.text, "output.txt");
    th_error error;
    process job;
    setenv("TRAINHOOKS_DIR", folder.text, 1);
    int output = open(log.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool started = start_process(&job, self->command, output, &error);
    close(output);
    bool interrupted = false;
    while (started && !has_ended(&job) && !(interrupted = next_signal(TH_SECOND) != NULL)) {
    }
    end_descendants(&job, 3 * TH_SECOND);
    th_status status;
    if (!started || interrupted) {
        return complain(false, "%s", started ? "interrupted" : error.message);
    }
    if (!th_read_status(folder.text, &status) || !is_in_state(&status, expected)) {
        char how[64];
        describe_exit(&job, how, sizeof how);
        show_tail(log.text);
        return complain(false, "the command ended with %s, and its run %s %s, not %s", how,
                        status.launch.state[0] ? "is" : "was",
                        status.launch.state[0] ? status.launch.state : "never opened", expected);
    }
    *step = status.step;
    return true;
}

static void show_difference(const difference *found) {
    if (found->value_step >= 0) {
        show("  The logs first differ at step %lld: %.*s.", (long long)found->value_step,
             (int)found->value.length, found->value.data);
    }
    if (found->tensor_step >= 0) {
        show("  These tensors differ after step %lld: %.*s.", (long long)found->tensor_step,
             (int)found->tensors.length, found->tensors.data);
    }
}

static int give_verdict(const trial *self, int64_t stop_step) {
    th_path folders[] = {th_join(self->scratch.text, "first"),
                         th_join(self->scratch.text, "second"),
                         th_join(self->scratch.text, "resumed")};
    const int64_t *last = self->last_steps;
    difference plain = compare_runs(folders[0].text, folders[1].text, NULL);
    /* Where the state is the same, a value that differs is a timing of the program's own. */
    bool steady = last[0] == last[1] && plain.tensor_step < 0 &&
                  (plain.tensors_compared > 0 || plain.value_step < 0);
    difference resumed = compare_runs(folders[1].text, folders[2].text, plain.metrics);
    bool same = last[1] == last[2] && resumed.tensor_step < 0 && resumed.value_step < 0;
    bool has_evidence = resumed.tensors_compared + resumed.values_compared > 0;
    if (!steady) {
        show("Not deterministic: two undisturbed runs differ, so no resume can be exact.");
        show_difference(&plain);
        show("  Seed every source of randomness, and use deterministic kernels and a fixed number "
             "of threads.");
    } else if (!same) {
        show("State is not kept: undisturbed runs agree, but one that was stopped after step %lld "
             "differs.",
             (long long)stop_step);
        show_difference(&resumed);
        show("  A step depends on something that is not in the checkpoint: an optimiser, a "
             "schedule, a random generator, a place in the data.");
    } else if (!has_evidence) {
        show("Nothing to compare: the program keeps no tensor and logs no value.");
    } else {
        show("Resume is exact. Tensors compared: %zu. Logged values compared: %zu.",
             resumed.tensors_compared, resumed.values_compared);
        if (plain.value_step >= 0) {
            show("  Values that differ in undisturbed runs too are left out, such as %s.",
                 th_buffer_text(&plain.value));
        }
    }
    free_difference(&plain);
    free_difference(&resumed);
    return steady && same && has_evidence ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int try_resume(trial *self) {
    int64_t *last = self->last_steps;
    show("1/3 undisturbed");
    if (!launch(self, "first", "finished", &last[0])) {
        return EXIT_FAILURE;
    }
    if (last[0] < LEAST_STEPS) {
        return complain(EXIT_FAILURE, "the run has %lld steps, and the test needs %d",
                        (long long)last[0], LEAST_STEPS);
    }
    /* An odd step is seldom the end of an epoch. The next is saved, to find what differs first. */
    int64_t stop_step = last[0] / 2 | 1;
    set_count("TRAINHOOKS_CHECKPOINT_EVERY", stop_step + 1);
    show("2/3 undisturbed again");
    if (!launch(self, "second", "finished", &last[1])) {
        return EXIT_FAILURE;
    }
    stop_step = stop_step < last[1] ? stop_step : 1;
    show("3/3 stopped after step %lld of %lld, and resumed", (long long)stop_step,
         (long long)last[0]);
    set_count("TRAINHOOKS_STOP_AT", stop_step);
    return launch(self, "resumed", "stopped", &last[2]) &&
                   launch(self, "resumed", "finished", &last[2])
               ? give_verdict(self, stop_step)
               : EXIT_FAILURE;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int run(const arguments *given) {
    int64_t steps = 100;
    if (!read_count_flag("steps", given->values[STEPS_FLAG], &steps)) {
        return EXIT_USAGE;
    }
    /* Here, not in /tmp: ranks on other hosts must see it, and checkpoints are large. */
    trial self = {.scratch = th_absolute("test-resume-XXXXXX"), .command = given->words};
    th_error error;
    if (!mkdtemp(self.scratch.text)) {
        th_file_error(&error, "make a scratch folder in", "the working directory");
        return complain(EXIT_FAILURE, "%s", error.message);
    }
    take_charge();
    set_common_options(steps);
    int code = try_resume(&self);
    if (given->values[KEEP_FLAG]) {
        show("The runs are in %s.", self.scratch.text);
    } else {
        nftw(self.scratch.text, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    }
    return code;
}

const command test_resume_command = {
    .name = "test-resume",
    .takes = TAKES_COMMAND,
    .words = "-- COMMAND...",
    .summary = "Find out whether a program resumes exactly",
    .details = "It runs the program twice undisturbed, then stopped and resumed, in a scratch "
               "folder below the\n"
               "working directory. If the results differ, it tells a program that is not "
               "deterministic from state\n"
               "that was not kept, names the first step and the tensors that differ, and exits 1.",
    .example = "trainhooks test-resume -- python train.py",
    .flags = {{"steps", 0, "N", "the most steps in each run (100)"},
              {"keep", 0, NULL, "keep the scratch folder"}},
    .run = run};
