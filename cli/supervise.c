/* trainhooks run. Launchers mishandle signals and exit codes, so a stop goes in through the run
 * folder, and what happened is read from there too. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "bucket/copy.h"
#include "checkpoint/catalog.h"
#include "folder.h"
#include "folder/incidents.h"
#include "folder/lease.h"
#include "folder/status_file.h"
#include "incidents.h"
#include "options/places.h"
#include "options/table.h"
#include "process.h"
#include "slurm.h"
#include "system/clock.h"

#define POLL_NS (100 * TH_MILLISECOND)
#define TERM_GRACE_NS (3 * TH_SECOND)
#define LOCK_PATIENCE_NS (180 * TH_SECOND) /* as a run has by default */
#define LONGEST_BACK_OFF_NS (300 * TH_SECOND)

enum {
    DIR_FLAG,
    GRACE_FLAG,
    RESTARTS_FLAG,
    HANG_FLAG,
    BACK_OFF_FLAG,
    NO_REQUEUE_FLAG,
    LOCAL_DIR_FLAG,
    GO_ON = -1 /* in place of an exit code */
};

typedef struct supervisor {
    th_path address; /* or empty; with one, the folder is the working copy */
    th_path folder;
    th_path own_folder;
    char **command;
    int64_t grace_ns;
    int64_t restarts;
    int64_t hang_ns;
    int64_t back_off_ns;

    th_holder holder;     /* our signature on the supervisor's lock, once it is ours */
    bool evicted;         /* another supervisor has signed it since */
    bool heeds_stop_file; /* any that was left from before is gone */
    bool stopping;
    bool by_user; /* a person asked for the stop, so the job is not wanted back */
    int interrupts;
    int64_t stop_began_ns;
} supervisor;

static void begin_stop(supervisor *self, const char *cause, bool by_user) {
    self->by_user |= by_user;
    if (!self->stopping) {
        self->stopping = true;
        self->stop_began_ns = th_monotonic_ns();
        tell("run", "%s: asking the job to save and stop", cause);
    }
}

/* Returns false once a stop has begun. */
static bool wait_a_moment(void *user) {
    supervisor *self = user;
    const th_stop_signal *received = next_signal(POLL_NS);
    if (received) {
        self->interrupts += received->number == SIGINT;
        begin_stop(self, received->name, received->number == SIGINT);
    }
    if (self->heeds_stop_file && th_exists(th_join(self->own_folder.text, "STOP").text)) {
        begin_stop(self, "trainhooks stop", true);
    }
    if (self->holder.text[0]) {
        th_holder now = th_read_holder(self->own_folder.text);
        self->evicted |= th_has_changed_hands(&self->holder, &now);
    }
    return !self->stopping;
}

/* Returns why the job must be ended by force, or NULL once it has ended by itself. */
static const char *attend(supervisor *self, process *job, const th_status *before) {
    th_status seen = *before;
    int64_t changed_ns = th_monotonic_ns();
    while (!has_ended(job)) {
        th_status now;
        th_error ignored;
        wait_a_moment(self);
        if (self->evicted) {
            return "the folder is no longer ours";
        }
        /* What a program does after its run has finished takes as long as it takes. */
        if (th_read_status(self->folder.text, &now) &&
            (now.step != seen.step || now.started != seen.started ||
             (now.started != before->started && is_in_state(&now, "finished")))) {
            seen = now;
            changed_ns = th_monotonic_ns();
        }
        if (self->stopping) { /* again and again, since a job that is still starting discards it */
            request(self->folder.text, "STOP", &ignored);
        }
        if (self->interrupts > 1) {
            return "a second Ctrl-C";
        }
        if (self->stopping && th_monotonic_ns() - self->stop_began_ns > self->grace_ns) {
            return "it did not stop within --grace";
        }
        if (th_monotonic_ns() - changed_ns > self->hang_ns) {
            return "it took no step within --hang-timeout";
        }
    }
    return NULL;
}

static bool has_cause(const th_status *status, th_cause cause) {
    return strcmp(status->launch.cause, th_cause_name(cause)) == 0;
}

static int judge(supervisor *self, const process *job, const th_status *status, bool opened) {
    char how[64];
    describe_exit(job, how, sizeof how);
    if (opened && is_in_state(status, "finished")) {
        return job->status == 0
                   ? TH_FINISHED
                   : complain(self->stopping ? TH_STOPPED : TH_FAILED,
                              "the run finished, but the command then ended with %s", how);
    }
    if (opened && !self->stopping &&
        (has_cause(status, TH_BY_NO_STEP) ||
         (has_cause(status, TH_BY_LIMIT) && is_in_state(status, "stopped")))) {
        self->by_user = true; /* the same command would take no step again */
        return job->status == 0
                   ? TH_FINISHED
                   : complain(TH_FAILED, "the command took no step, and ended with %s", how);
    }
    if (opened && is_in_state(status, "stopped")) {
        self->by_user |= !self->stopping && has_cause(status, TH_BY_STOP_FILE);
        return TH_STOPPED;
    }
    if (opened && is_in_state(status, "failed") && !status->cut_off) {
        self->by_user = true;
        return complain(TH_FAILED, "the job reported a failure, so it is not restarted: %s",
                        status->launch.reason.message);
    }
    if (self->stopping) {
        return opened ? complain(TH_FAILED, "the job ended with %s before it had saved", how)
                      : TH_STOPPED;
    }
    if (!opened && job->status == 0) {
        tell("warning", "the command opened no run in %s", self->folder.text);
        return TH_FINISHED;
    }
    tell("run", "the job crashed, with %s", how);
    return GO_ON;
}

static int launch(supervisor *self) {
    const char *folder = self->folder.text;
    th_status before;
    th_status after;
    th_error error;
    process job;
    th_read_status(folder, &before);
    /* A launch first brings in the status that the bucket has, which is not its own. */
    double earliest = self->address.text[0] ? th_seconds(th_wall_ns()) - 0.001 : 0;
    departures earlier = count_departures(folder);
    if (!start_process(&job, self->command, -1, &error)) {
        return complain(TH_FAILED, "%s", error.message);
    }
    const char *cause = attend(self, &job, &before);
    if (cause) {
        tell("run", "ending the job: %s", cause);
    }
    /* A launcher can die and leave its ranks at work. They get their time to save. */
    while (!cause && !self->evicted && th_is_locked(folder) && self->stopping &&
           self->interrupts < 2 && th_monotonic_ns() - self->stop_began_ns < self->grace_ns) {
        request(folder, "STOP", &error);
        wait_a_moment(self);
    }
    bool was_live = th_is_locked(folder);
    end_descendants(&job, TERM_GRACE_NS);
    if (self->evicted) {
        return TH_FAILED;
    }
    bool opened = th_read_status(folder, &after) && after.started != before.started &&
                  after.started >= earliest;
    if (was_live && !self->stopping && is_in_state(&after, "stopped")) {
        return GO_ON; /* our own SIGTERM stopped it */
    }
    /* A rank's death fails the others too. If every rank reported a failure, none died. */
    departures now = count_departures(folder);
    if (!self->stopping && now.ranks > 0 && now.count - earlier.count >= now.ranks) {
        return complain(TH_FAILED,
                        "every rank reported a failure, so the job is not restarted; see "
                        "%s/" TH_INCIDENT_FOLDER,
                        folder);
    }
    return judge(self, &job, &after, opened);
}

static int64_t newest_checkpoint(const supervisor *self) {
    th_catalog catalog = {0};
    th_error ignored;
    th_catalog_scan(&catalog, self->folder.text, (th_goal){"", false}, &ignored);
    int64_t step = catalog.count > 0 ? catalog.items[catalog.count - 1].step : 0;
    th_catalog_free(&catalog);
    return step;
}

static int keep_alive(supervisor *self) {
    int64_t fruitless = 0;
    int64_t pause_ns = self->back_off_ns;
    for (;;) {
        int64_t step = newest_checkpoint(self);
        int code = launch(self);
        if (code != GO_ON) {
            return code;
        }
        if (newest_checkpoint(self) > step) {
            fruitless = 0;
            pause_ns = self->back_off_ns;
        }
        if (fruitless++ == self->restarts) {
            return complain(TH_FAILED,
                            "giving up, after %lld restarts that reached no new checkpoint",
                            (long long)self->restarts);
        }
        tell("run", "restarting in %g s", th_seconds(pause_ns));
        for (int64_t began_ns = th_monotonic_ns();
             !self->stopping && !self->evicted && th_monotonic_ns() - began_ns < pause_ns;) {
            wait_a_moment(self);
        }
        if (self->stopping || self->evicted) {
            return TH_STOPPED;
        }
        pause_ns = pause_ns < LONGEST_BACK_OFF_NS / 2 ? 2 * pause_ns : pause_ns;
    }
}

static void clear_stop_file(supervisor *self) {
    if (!self->heeds_stop_file) {
        th_remove_file(th_join(self->own_folder.text, "STOP").text);
        self->heeds_stop_file = true;
    }
}

static bool lock_folder(supervisor *self, th_error *error) {
    const char *folder = self->folder.text;
    int own_lock = -1; /* held until we exit */
    int job_lock = -1;
    th_patience patience = {LOCK_PATIENCE_NS, wait_a_moment, self};
    if (!th_make_folders(self->own_folder.text)) {
        return th_file_error(error, "make", folder);
    }
    if (!th_is_locked(self->own_folder.text)) {
        clear_stop_file(self);
    }
    th_lock_result result =
        th_lock_when_free(self->own_folder.text, folder, patience, &own_lock, error);
    if (result == TH_LOCK_BUSY || result == TH_LOCK_ERROR) {
        return false;
    }
    clear_stop_file(self);
    self->holder = th_read_holder(self->own_folder.text);
    if (th_is_locked(folder) &&
        th_lock_when_free(folder, folder, patience, &job_lock, error) == TH_LOCK_BUSY) {
        return false;
    }
    if (job_lock >= 0) {
        close(job_lock);
    }
    return true;
}

static int supervise(supervisor *self) {
    th_error error;
    if (!lock_folder(self, &error)) {
        return self->stopping ? TH_STOPPED : complain(TH_FAILED, "%s", error.message);
    }
    setenv("TRAINHOOKS_DIR", self->address.text[0] ? self->address.text : self->folder.text, 1);
    int code = keep_alive(self);
    wait_a_moment(self);
    if (self->evicted) {
        return complain(TH_FAILED,
                        "%s has been taken over by another job, so this one is not restarted",
                        self->folder.text);
    }
    th_remove_file(th_join(self->folder.text, "STOP").text);
    th_remove_file(th_join(self->own_folder.text, "STOP").text);
    return code;
}

/* The job is told where its working copy is, since the program may name another place. */
static bool place_working_copy(supervisor *self, const th_options *options, th_error *error) {
    th_path local_dir = th_local_dir(options->local_dir);
    th_format(self->address.text, sizeof self->address.text, "%s", options->dir);
    setenv("TRAINHOOKS_LOCAL_DIR", local_dir.text, 1);
    return th_make_copy_folder(options->dir, local_dir.text, TH_JOB_SLOT, &self->folder, error);
}

/* By the job's own rules, so that both mean one place, and nothing is made that it would refuse. */
static bool place_folder(supervisor *self, const char *typed, const char *typed_local) {
    const th_option *dir = th_option_named("dir");
    const th_option *local_dir = th_option_named("local_dir");
    th_options options = {.benchmark = "off"};
    th_error error;
    typed_local = typed_local ? typed_local : getenv("TRAINHOOKS_LOCAL_DIR");
    bool is_placed = (th_option_set(dir, &options, typed, &error) &&
                      (!typed_local || !*th_skip_spaces(typed_local) ||
                       th_option_set(local_dir, &options, typed_local, &error)) &&
                      th_place_paths(&options, NULL, 0, &self->folder, &error) &&
                      (self->folder.text[0] || place_working_copy(self, &options, &error))) ||
                     complain(false, "%s", error.message);
    th_option_set(dir, &options, NULL, &error);
    th_option_set(local_dir, &options, NULL, &error);
    return is_placed;
}

static int run(const arguments *given) {
    const char *folder =
        given->values[DIR_FLAG] ? given->values[DIR_FLAG] : getenv("TRAINHOOKS_DIR");
    if (!folder || !*th_skip_spaces(folder)) {
        return complain(EXIT_USAGE, "run needs --dir, as in: %s", run_command.example);
    }
    supervisor self = {.command = given->words,
                       .grace_ns = 300 * TH_SECOND,
                       .restarts = 3,
                       .hang_ns = INT64_MAX,
                       .back_off_ns = TH_SECOND};
    if (!place_folder(&self, folder, given->values[LOCAL_DIR_FLAG])) {
        return EXIT_USAGE;
    }
    self.own_folder = th_join(self.folder.text, SUPERVISOR_FOLDER);
    if (!read_duration_flag("grace", given->values[GRACE_FLAG], &self.grace_ns) ||
        !read_count_flag("restarts", given->values[RESTARTS_FLAG], &self.restarts) ||
        !read_duration_flag("hang-timeout", given->values[HANG_FLAG], &self.hang_ns) ||
        !read_duration_flag("back-off", given->values[BACK_OFF_FLAG], &self.back_off_ns)) {
        return EXIT_USAGE;
    }
    take_charge();
    int code = supervise(&self);
    bool was_cut_short = code == TH_STOPPED || (code == TH_FAILED && self.stopping);
    if (was_cut_short && !self.evicted && !self.by_user && !given->values[NO_REQUEUE_FLAG]) {
        requeue_unless_cancelled();
    }
    return code;
}

const command run_command = {
    .name = "run",
    .words = "-- COMMAND...",
    .takes = TAKES_COMMAND,
    .summary = "Run a job: stop it cleanly, restart it after a crash, and requeue it under Slurm",
    .details =
        "COMMAND is a program, or mpirun, srun or torchrun with one. It gets the folder as "
        "TRAINHOOKS_DIR.\n"
        "SIGTERM, SIGUSR1, SIGINT, SIGUSR2, SIGALRM, SIGXCPU and SIGHUP become a stop request.\n"
        "The exit code is 0 if the run finished, 75 if it stopped with more to do, and 1 if it "
        "failed.",
    .example = "trainhooks run --dir runs/mlp -- mpirun -n 4 ./train",
    .flags = {{"dir", 'd', "DIR", "the run folder or its address; by default TRAINHOOKS_DIR"},
              {"grace", 0, "TIME", "how long a stop may take before the job is killed (5m)"},
              {"restarts", 0, "N", "restarts in a row that may reach no new checkpoint (3)"},
              {"hang-timeout", 0, "TIME", "restart a job that takes no step for this long (never)"},
              {"back-off", 0, "TIME", "the first pause before a restart, which then doubles (1s)"},
              {"no-requeue", 0, NULL, "never requeue"},
              {"local-dir", 0, "DIR", "where a run in a bucket has its working copy"}},
    .run = run};
