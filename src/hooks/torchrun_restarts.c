/* torchrun --max-restarts takes exit code 75 for a crash, and starts the ranks again. So a stop
 * leaves a note in the run folder, and the later attempts of the same agent stop before their first
 * step. Each agent has its own note, since each counts its restarts by itself. An agent that
 * restarts because a host has joined doesn't raise its count, and its ranks go on. */
#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "standard.h"

#define NOTE_PREFIX ".torchrun-stop-"

typedef struct attempt {
    long number;
    bool stays_stopped;
    char note_path[PATH_MAX]; /* the note has the stopped attempt's number, and the reason */
} attempt;

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

static uint64_t add_to_hash(uint64_t hash, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ (unsigned char)text[i]) * UINT64_C(0x100000001B3); /* FNV-1a */
    }
    return hash;
}

/* Launches can share a run id. But an agent makes a log folder with a random name, and the error
 * file is FOLDER/attempt_N/RANK/error.json. */
static unsigned long long identify_agent(void) {
    const char *id = variable("TORCHELASTIC_RUN_ID");
    const char *error_file = variable("TORCHELASTIC_ERROR_FILE");
    size_t folder_length = 0;
    for (const char *part = error_file; (part = strstr(part, "/attempt_")); part++) {
        folder_length = (size_t)(part - error_file);
    }
    uint64_t hash = add_to_hash(UINT64_C(0xCBF29CE484222325), id, strlen(id));
    return add_to_hash(hash, error_file, folder_length);
}

static void heed_note(th_run *run, attempt *self) {
    char line[sizeof(th_error)] = "";
    FILE *note = fopen(self->note_path, "re");
    if (!note) {
        return;
    }
    char *first_reason = NULL;
    self->stays_stopped =
        fgets(line, sizeof line, note) && strtol(line, &first_reason, 10) < self->number;
    fclose(note);
    if (self->stays_stopped) {
        char reason[2 * sizeof line];
        snprintf(reason, sizeof reason, "torchrun restarted a job that had stopped:%s",
                 first_reason);
        th_end(run, TH_STOPPED, TH_BY_EARLIER_STOP, reason);
    }
}

/* A run that takes a step is no longer stopped, for any agent. */
static void remove_notes(th_run *run, void *user) {
    (void)user;
    bool is_due = th_get_progress(run)->steps_done == 1 && th_rank(run) == 0;
    DIR *folder = is_due ? opendir(th_folder(run)) : NULL;
    if (!folder) {
        return;
    }
    for (const struct dirent *entry = NULL; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, NOTE_PREFIX, strlen(NOTE_PREFIX)) == 0) {
            unlinkat(dirfd(folder), entry->d_name, 0);
        }
    }
    closedir(folder);
}

static void leave_note(th_run *run, void *user, th_outcome outcome) {
    const attempt *self = user;
    bool is_first_on_host = strtol(variable("LOCAL_RANK"), NULL, 10) == 0;
    if (outcome != TH_STOPPED || self->stays_stopped || !is_first_on_host) {
        return;
    }
    FILE *note = fopen(self->note_path, "we");
    bool written = note && fprintf(note, "%ld %s", self->number, th_get_ending(run)->reason) > 0;
    if (!note || fclose(note) != 0 || !written) {
        th_warn(run, "can't write %s, so torchrun's restart will resume this run", self->note_path);
    }
}

void th_add_torchrun_restarts(th_run *run) {
    bool may_restart = getenv("TORCHELASTIC_RESTART_COUNT") &&
                       strcmp(variable("TORCHELASTIC_MAX_RESTARTS"), "0") != 0;
    /* A run on a part of the ranks also stops cleanly when the agent ends it for another's crash.
     */
    bool is_whole_job = th_ranks(run) >= strtol(variable("WORLD_SIZE"), NULL, 10);
    attempt *self = NULL;
    if (!may_restart || !is_whole_job || th_get_options(run)->read_only ||
        !(self = th_allocate(run, sizeof *self))) {
        return;
    }
    self->number = strtol(variable("TORCHELASTIC_RESTART_COUNT"), NULL, 10);
    snprintf(self->note_path, sizeof self->note_path, "%s/" NOTE_PREFIX "%016llx", th_folder(run),
             identify_agent());
    heed_note(run, self);
    th_add_hook(run, &TH_HOOK(.name = "torchrun restarts", .user = self, .after_step = remove_notes,
                              .end = leave_note));
}
