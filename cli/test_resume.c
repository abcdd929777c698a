/* trainhooks test-resume. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "compare.h"
#include "folder.h"
#include "formats/cadence.h"
#include "formats/secrets.h"
#include "logs/outputs.h"
#include "parameters.h"
#include "process.h"
#include "stops.h"
#include "system/clock.h"

enum {
    STEPS_FLAG,
    KEEP_FLAG,
    LEAST_STEPS = 3,
    DEFAULT_STEPS = 100,
    STEPS_PAST_EPOCH = 10,
    MOST_EXTENDED_SECONDS = 30, /* of one run's steps, where it is lengthened unasked */
    TAIL_BYTES = 2000
};

typedef enum trial_run {
    FIRST,
    SECOND,
    RESUMED,
    TRIAL_RUNS
} trial_run;

static const char *const run_names[TRIAL_RUNS] = {"first", "second", "resumed"};

typedef struct trial {
    th_path scratch;
    char **command;
    int64_t most_steps;
    bool may_extend;     /* the user gave no --steps */
    int64_t epoch_steps; /* or 0 if the run doesn't know its epochs */
    stops stops;
    th_status statuses[TRIAL_RUNS]; /* after each one's latest launch */
    bool told_of_exit;
} trial;

static th_path folder_of(const trial *self, trial_run which) {
    return th_join(self->scratch.text, run_names[which]);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_tree(const char *folder) {
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void set_count(const char *name, int64_t count) {
    char text[24];
    th_format(text, sizeof text, "%lld", (long long)count);
    setenv(name, text, 1);
}

static void set_common_options(void) {
    static const char *const settings[][2] = {
        {"TRAINHOOKS_MAX_TIME", "never"}, {"TRAINHOOKS_LOG_EVERY", "1"},
        {"TRAINHOOKS_LOG_METRICS", "*"},  {"TRAINHOOKS_AGREE_EVERY", "1"},
        {"TRAINHOOKS_KEEP_LAST", "1000"}, {"TRAINHOOKS_CHECKPOINT_EVERY", "end"},
        {"TRAINHOOKS_STOP_AT", "none"},   {"TRAINHOOKS_REHEARSAL", "1"}};
    for (size_t i = 0; i < TH_COUNT_OF(settings); i++) {
        setenv(settings[i][0], settings[i][1], 1);
    }
}

static void show_tail(const char *path) {
    th_buffer text = {0};
    th_buffer raw = {0};
    th_read_file(path, (size_t)1 << 30, &raw);
    th_add_masked(&text, th_buffer_text(&raw));
    th_buffer_free(&raw);
    char *rest =
        (char *)th_buffer_text(&text) + (text.length > TAIL_BYTES ? text.length - TAIL_BYTES : 0);
    for (char *line = text.length > 0 ? strsep(&rest, "\n") : NULL; line && rest;
         line = strsep(&rest, "\n")) {
        show("  | %s", line);
    }
    th_buffer_free(&text);
}

static bool has_cause(const th_status *status, const char *causes) {
    return th_matches(causes, status->launch.cause);
}

/* Returns false, with a message, if it can't be started or we are interrupted. */
static bool run_to_end(const trial *self, const char *log, process *job) {
    th_error error;
    int output = open(log, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    bool started = start_process(job, self->command, output, &error);
    close(output);
    bool interrupted = false;
    while (started && !has_ended(job) && !interrupted) {
        interrupted = next_signal(TH_SECOND) != NULL;
    }
    end_descendants(job, 3 * TH_SECOND);
    return (started && !interrupted) ||
           complain(false, "%s", started ? "interrupted" : error.message);
}

/* Every launch must end as a stop, and one that nothing outside the test brought about. */
static bool check_ending(const th_status *status, const process *job, const char *log) {
    if (is_in_state(status, "stopped") && !has_cause(status, "signal, deadline, stop_file")) {
        return true;
    }
    char how[64];
    describe_exit(job, how, sizeof how);
    show_tail(log);
    if (!status->launch.state[0]) {
        return complain(false, "the command ended with %s, and its run was never opened", how);
    }
    const char *reason = status->launch.reason.message;
    return complain(false, "the command ended with %s, and its run is %s%s%s", how,
                    status->launch.state, reason[0] ? ": " : "", reason);
}

static bool launch(trial *self, trial_run which) {
    th_path folder = folder_of(self, which);
    th_path log = th_join(self->scratch.text, "output.txt");
    th_status *status = &self->statuses[which];
    double earlier_start = status->started;
    process job;
    setenv("TRAINHOOKS_DIR", folder.text, 1);
    /* more_steps only ever shortens a run, and max_steps could lengthen one. */
    set_count("TRAINHOOKS_MORE_STEPS", self->most_steps);
    if (!run_to_end(self, log.text, &job)) {
        return false;
    }
    if (!th_read_status(folder.text, status) || status->started == earlier_start) {
        *status = (th_status){0};
    }
    if (!check_ending(status, &job, log.text)) {
        return false;
    }
    if (job.status == 0 && !self->told_of_exit) {
        self->told_of_exit = true;
        tell("warning",
             "the command exited with 0 after a stop, so its closing lines may have run");
    }
    return true;
}

/* An option of the run's latest launch, from its log. TH_UNSET if it has none. */
static int64_t recorded_count(const trial *self, trial_run which, const char *name) {
    parameters recorded = read_logged_parameters(folder_of(self, which).text);
    const json_t *value = json_object_get(latest_values(&recorded, OPTIONS), name);
    int64_t count = json_is_integer(value) ? json_integer_value(value) : TH_UNSET;
    free_parameters(&recorded);
    return count;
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

static void show_epoch_gap(const trial *self) {
    const stops *tried = &self->stops;
    if (self->epoch_steps <= 0) {
        show("  - an epoch's end, since the run knows of none");
    } else if (tried->steps[tried->count - 1] > self->epoch_steps) {
        return;
    } else if (self->statuses[FIRST].step < self->most_steps) {
        show("  - a stop past an epoch's end (step %lld), since the run ends too soon",
             (long long)self->epoch_steps);
    } else {
        show("  - a stop past an epoch's end (step %lld); --steps %lld reaches one",
             (long long)self->epoch_steps, (long long)self->epoch_steps + STEPS_PAST_EPOCH);
    }
}

static void show_gaps(const trial *self, const difference *compared) {
    show("Not covered:");
    show_epoch_gap(self);
    if (self->statuses[FIRST].step == self->most_steps) {
        show("  - whatever first happens after step %lld, such as a change in a schedule",
             (long long)self->most_steps);
    }
    if (compared->tensors_compared == 0) {
        show("  - the weights, since the program keeps no tensor");
    }
    if (compared->values_compared == 0) {
        show("  - the loss, since the program logs no value");
    }
    show("  - state that affects no kept tensor or logged value, and other numbers of ranks");
}

/* Names only the stops that came before the first difference. */
static void show_lost_state(const trial *self, const difference *found) {
    int64_t step = found->tensor_step >= 0 ? found->tensor_step : INT64_MAX;
    if (found->value_step >= 0 && found->value_step < step) {
        step = found->value_step;
    }
    stops earlier = stops_before(&self->stops, step);
    th_buffer list = {0};
    add_stops(&list, &earlier);
    show("State is not kept: undisturbed runs agree, but one that was stopped after %s differs.",
         th_buffer_text(&list));
    show_difference(found);
    show("  A step depends on something that is not in the checkpoint: an optimiser, a "
         "schedule, a random generator, a place in the data.");
    th_buffer_free(&list);
}

static int give_verdict(const trial *self) {
    th_path folders[] = {folder_of(self, FIRST), folder_of(self, SECOND), folder_of(self, RESUMED)};
    int64_t last[] = {self->statuses[FIRST].step, self->statuses[SECOND].step,
                      self->statuses[RESUMED].step};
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
        show_lost_state(self, &resumed);
    } else if (!has_evidence) {
        show("Nothing to compare: the program keeps no tensor and logs no value.");
    } else {
        show("Resume is exact. Tensors compared: %zu. Logged values compared: %zu.",
             resumed.tensors_compared, resumed.values_compared);
        if (plain.value_step >= 0) {
            show("  Values that differ in undisturbed runs too are left out, such as %s.",
                 th_buffer_text(&plain.value));
        }
        show_gaps(self, &resumed);
    }
    free_difference(&plain);
    free_difference(&resumed);
    return steady && same && has_evidence ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* Whether a longer run would pass an epoch's end, and soon enough to try it unasked. */
static bool is_worth_extending(const trial *self) {
    const th_status *first = &self->statuses[FIRST];
    const double *seconds = first->breakdown.seconds;
    double step_seconds =
        (seconds[TH_TIME_USEFUL] + seconds[TH_TIME_DATA_WAIT]) / (double)first->step;
    return self->may_extend && first->step == self->most_steps &&
           self->epoch_steps + 1 >= first->step &&
           step_seconds * (double)self->epoch_steps <= MOST_EXTENDED_SECONDS;
}

static bool run_first(trial *self) {
    show("1/3 undisturbed");
    if (!launch(self, FIRST)) {
        return false;
    }
    int64_t steps = self->statuses[FIRST].step;
    if (steps < LEAST_STEPS) {
        return complain(false, "the run has %lld steps, and the test needs %d", (long long)steps,
                        LEAST_STEPS);
    }
    int64_t epoch_steps = self->statuses[FIRST].pace.steps_per_epoch;
    self->epoch_steps = epoch_steps > 0 && epoch_steps < TH_MAX_COUNT ? epoch_steps : 0;
    if (!is_worth_extending(self)) {
        return true;
    }
    self->most_steps = self->epoch_steps + STEPS_PAST_EPOCH;
    show("1/3 anew with up to %lld steps, to pass an epoch's end", (long long)self->most_steps);
    remove_tree(folder_of(self, FIRST).text);
    return launch(self, FIRST);
}

static bool run_second(trial *self) {
    /* The step after the early stop is saved, to find the tensors that differ first. */
    set_count("TRAINHOOKS_CHECKPOINT_EVERY", early_stop(self->statuses[FIRST].step) + 1);
    show("2/3 undisturbed again");
    return launch(self, SECOND);
}

/* A program that starts over each time would agree with the undisturbed runs too. */
static bool resume_until(trial *self, int64_t stop_step) {
    int64_t expected = self->statuses[RESUMED].step;
    if (stop_step > 0) {
        set_count("TRAINHOOKS_STOP_AT", stop_step);
    } else {
        setenv("TRAINHOOKS_STOP_AT", "none", 1);
    }
    if (!launch(self, RESUMED)) {
        return false;
    }
    int64_t start = recorded_count(self, RESUMED, "start_step");
    return start < 0 || start == expected ||
           complain(false, "the run was stopped after step %lld, but went on from step %lld",
                    (long long)expected, (long long)start);
}

static bool run_with_stops(trial *self) {
    th_buffer list = {0};
    self->stops = plan_stops(self->statuses[FIRST].step, self->epoch_steps);
    add_stops(&list, &self->stops);
    show("3/3 stopped after %s of %lld, and resumed", th_buffer_text(&list),
         (long long)self->statuses[FIRST].step);
    th_buffer_free(&list);
    for (size_t i = 0; i < self->stops.count; i++) {
        if (!resume_until(self, self->stops.steps[i])) {
            return false;
        }
        if (!has_cause(&self->statuses[RESUMED], "stop_at")) {
            return true; /* it ended early, which the verdict counts as a difference */
        }
    }
    return resume_until(self, TH_UNSET);
}

static int run(const arguments *given) {
    /* Here, not in /tmp: ranks on other hosts must see it, and checkpoints are large. */
    trial self = {.scratch = th_absolute("test-resume-XXXXXX"),
                  .command = given->words,
                  .most_steps = DEFAULT_STEPS,
                  .may_extend = !given->values[STEPS_FLAG]};
    if (!read_count_flag("steps", given->values[STEPS_FLAG], &self.most_steps)) {
        return EXIT_USAGE;
    }
    th_error error;
    if (!mkdtemp(self.scratch.text)) {
        th_file_error(&error, "make a scratch folder in", "the working directory");
        return complain(EXIT_FAILURE, "%s", error.message);
    }
    take_charge();
    set_common_options();
    bool has_run = run_first(&self) && run_second(&self) && run_with_stops(&self);
    int code = has_run ? give_verdict(&self) : EXIT_FAILURE;
    if (given->values[KEEP_FLAG]) {
        show("The runs are in %s.", self.scratch.text);
    } else {
        remove_tree(self.scratch.text);
    }
    return code;
}

const command test_resume_command = {
    .name = "test-resume",
    .takes = TAKES_COMMAND,
    .words = "-- COMMAND...",
    .summary = "Find out whether a program resumes exactly",
    .details = "It runs the program twice undisturbed, then with several stops, in a scratch "
               "folder below the\n"
               "working directory. Every run ends as a stop, so a script's closing lines don't "
               "run. If the\n"
               "results differ, it tells a program that is not deterministic from state that was "
               "not kept,\n"
               "names the first step and the tensors that differ, and exits 1.",
    .example = "trainhooks test-resume -- python train.py",
    .flags = {{"steps", 0, "N", "the most steps in each run (100, or a short epoch and 10)"},
              {"keep", 0, NULL, "keep the scratch folder"}},
    .run = run};
