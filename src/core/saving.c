#include "core/saving.h"

#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/run.h"
#include "formats/display.h"
#include "formats/safetensors.h"
#include "sinks/log_file.h"
#include "system/terminal.h"

#define KEPT_KEY "core/saving"
#define MEASURED_BYTES_KEY "core/saving/bytes"
#define FIRST_RETRY_NS TH_SECOND
#define LONGEST_RETRY_NS (600 * TH_SECOND)

/* Until a save has been measured: 250 MB/s, and the syncs. */
#define GUESSED_NS_A_BYTE 4
#define GUESSED_FIXED_NS (50 * TH_MILLISECOND)
#define MOST_GROWTH 8

/* The jobs, on the saver thread. */

static bool may_write(th_run *run) {
    /* A job that was left behind may wake when the folder is another launch's. */
    return (!run->saving.closed && th_still_holds_folder(run)) ||
           th_set_error(&run->saving.error, "the folder has been taken over by another job");
}

static bool commit(th_run *run) {
    th_saving *saving = &run->saving;
    th_writer_await_marks(run->records.writer, saving->ticket, &saving->job.pulse,
                          &saving->manifest.logs);
    th_seal_log_marks(&run->records.outputs, &saving->manifest.logs);
    th_pulse_beat(&saving->job.pulse);
    if (!may_write(run) ||
        !th_catalog_commit(&saving->catalog, &saving->manifest, &saving->error)) {
        return false;
    }
    th_pulse_beat(&saving->job.pulse);
    const th_options *options = &run->settings.options;
    th_error error;
    if (!th_catalog_prune(
            &saving->catalog,
            (th_retention){options->keep_last, options->keep_best, saving->last_finite_step},
            &error)) {
        th_warn(run, "an old checkpoint stays for now: %s", error.message);
    }
    return true;
}

static bool commits_alone(const th_run *run) {
    return run->comm.ranks == 1 || !run->state.has_rank_files;
}

static bool write_files(th_run *run) {
    th_saving *saving = &run->saving;
    th_path folder = th_join(run->settings.folder.text, TH_CHECKPOINTS_FOLDER);
    th_path checkpoint = th_join(folder.text, th_step_folder_name(saving->manifest.step).text);
    if (!may_write(run)) {
        th_window_cancel(&saving->snapshot.window);
        return false;
    }
    th_refresh_folder(folder.text); /* rank 0 may have set a checkpoint of this name aside */
    if (th_exists(th_join(checkpoint.text, TH_MANIFEST_FILE).text)) {
        th_window_cancel(&saving->snapshot.window);
        return th_set_error(&saving->error,
                            "an earlier attempt left a manifest in %s that may not "
                            "be on the disk, and its files are not written over",
                            checkpoint.text);
    }
    if (!th_snapshot_write(&saving->snapshot, checkpoint.text, &saving->error)) {
        return false;
    }
    saving->manifest.state = saving->snapshot.files[0].seal;
    if (commits_alone(run) && saving->manifest.rank_files) {
        saving->manifest.rank_files[0] = saving->snapshot.files[1].seal;
    }
    return !commits_alone(run) || commit(run);
}

static void time_job(th_run *run, bool (*work)(th_run *run)) {
    int64_t began_ns = th_monotonic_ns();
    run->saving.succeeded = work(run);
    run->saving.job_ns += th_monotonic_ns() - began_ns;
}

static void write_job(void *run) {
    time_job(run, write_files);
}

static void commit_job(void *run) {
    time_job(run, commit);
}

static void discard_job(void *argument) {
    th_saving *saving = &((th_run *)argument)->saving;
    th_error ignored; /* the next launch clears what is left */
    if (th_still_holds_folder(argument)) {
        th_catalog_clear_unfinished(&saving->catalog, saving->manifest.step, &ignored);
    }
}

/* The rest is on the loop's thread. */

void th_saving_init(th_saving *saving) {
    saving->saved_step = TH_UNSET;
    saving->snapshot.window.saver = &saving->job;
    th_job_init(&saving->job, 0);
}

static void report_catalog(th_run *run) {
    if (run->comm.rank == 0 && !run->saving.left_behind) {
        th_checkpoints checkpoints = th_catalog_describe(&run->saving.catalog);
        th_post(run, (th_record){.kind = TH_RECORD_CHECKPOINT,
                                 .data = &checkpoints,
                                 .bytes = sizeof checkpoints});
        th_refresh_best_scores(run);
    }
}

static void note_cost(th_run *run, int64_t took_ns, int64_t bytes) {
    th_saving *saving = &run->saving;
    if (took_ns > saving->kept.longest_ns) {
        saving->kept.longest_ns = took_ns;
    }
    if (bytes > saving->measured_bytes) {
        saving->measured_bytes = bytes;
    }
    run->records.outputs.save_ns = saving->kept.longest_ns;
    run->records.outputs.save_bytes = saving->measured_bytes;
    run->progress.save_ns = th_saving_estimate_ns(run);
}

void th_saving_start(th_run *run, th_manifest *restored, bool in_own_folder) {
    th_saving *saving = &run->saving;
    saving->job.pulse.timeout_ns = 4 * run->settings.disk_timeout_ns;
    saving->saved = *restored;
    *restored = (th_manifest){0};
    th_recall(run, KEPT_KEY, &saving->kept, sizeof saving->kept);
    th_remember(run, KEPT_KEY, &saving->kept, sizeof saving->kept);
    th_recall(run, MEASURED_BYTES_KEY, &saving->measured_bytes, sizeof saving->measured_bytes);
    th_remember(run, MEASURED_BYTES_KEY, &saving->measured_bytes, sizeof saving->measured_bytes);
    /* A checkpoint can't know how long its own save took. */
    const th_status *earlier = &run->records.outputs.earlier_status;
    note_cost(run, (int64_t)(earlier->save_seconds * 1e9), earlier->save_bytes);
    saving->last_finite_step = saving->kept.last_finite_step;
    if (in_own_folder) {
        saving->saved_step = saving->saved.step;
        th_read_notes(run);
    }
    report_catalog(run);
}

/* Every rank lists all of its state, whatever it writes and whatever fails, since a provider's list
 * may be a collective. */
static bool list_state(th_run *run, th_tensors *shared, th_tensors *own, th_error *error) {
    th_error later;
    bool ok = th_list_state(&run->state, false, shared, error);
    ok = th_list_state(&run->state, true, own, ok ? error : &later) && ok;
    run->saving.state_bytes =
        (int64_t)(th_tensors_bytes(shared) + th_tensors_bytes(own) * (uint64_t)run->comm.ranks);
    run->progress.save_ns = th_saving_estimate_ns(run);
    return ok;
}

static bool list_files(th_run *run, th_error *error) {
    th_snapshot *snapshot = &run->saving.snapshot;
    int rank = run->comm.rank;
    th_tensors unwritten[2] = {0};
    th_snapshot_clear(snapshot);
    th_tensors *shared = rank == 0 ? th_snapshot_add_file(snapshot, TH_STATE_FILE) : &unwritten[0];
    th_tensors *own = run->state.has_rank_files
                          ? th_snapshot_add_file(snapshot, th_rank_file_name(rank).text)
                          : &unwritten[1];
    bool ok = list_state(run, shared, own, error);
    th_tensors_free(&unwritten[0]);
    th_tensors_free(&unwritten[1]);
    return ok;
}

void th_saving_survey(th_run *run) {
    th_tensors lists[2] = {0};
    th_error error;
    if (run->settings.saves && !list_state(run, &lists[0], &lists[1], &error)) {
        th_fail(run, "%s", error.message);
    }
    th_tensors_free(&lists[0]);
    th_tensors_free(&lists[1]);
}

static bool prepare_window(th_run *run, th_error *error) {
    th_snapshot *snapshot = &run->saving.snapshot;
    int64_t mebibytes = run->settings.options.snapshot_mib;
    uint64_t most = mebibytes > 0 && mebibytes < INT32_MAX ? (uint64_t)mebibytes << 20 : 0;
    int sharers =
        run->state.has_rank_files && run->topology.local_ranks > 1 ? run->topology.local_ranks : 1;
    return th_window_prepare(&snapshot->window, th_snapshot_bytes(snapshot), most, sharers, error);
}

static bool check_disk(const th_run *run, uint64_t needed, th_error *error) {
    const char *folder = run->saving.catalog.folder.text;
    uint64_t free_bytes = 0;
    if (!th_make_folder(folder) || faccessat(AT_FDCWD, folder, W_OK | X_OK, AT_EACCESS) != 0 ||
        !th_free_space(folder, &free_bytes)) {
        return th_file_error(error, "write checkpoints in", folder);
    }
    if (free_bytes >= needed) {
        return true;
    }
    th_buffer text = {0};
    th_buffer_print(&text, "the disk of %s has room for ", folder);
    th_add_byte_size(&text, free_bytes);
    th_buffer_add_text(&text, ", and a checkpoint takes ");
    th_add_byte_size(&text, needed);
    th_set_error(error, "%s; free some space, or use another dir", th_buffer_text(&text));
    th_buffer_free(&text);
    return false;
}

bool th_saving_check_room(th_run *run, th_error *error) {
    th_saving *saving = &run->saving;
    if (!run->settings.saves) {
        return true;
    }
    bool ok = list_files(run, error) && prepare_window(run, error);
    double bytes = (double)(th_snapshot_bytes(&saving->snapshot) +
                            2 * TH_BLOCK_BYTES * saving->snapshot.file_count);
    th_all_reduce(run, &bytes, 1, TH_SUM);
    return th_all_succeeded(
        run, ok && (run->comm.rank != 0 || check_disk(run, (uint64_t)bytes, error)), error);
}

static void start_job(th_run *run, void (*job)(void *run)) {
    th_saving *saving = &run->saving;
    saving->succeeded = false;
    th_job_start(&saving->job, job, run, &saving->error);
}

static void give_up_on_job(th_run *run) {
    run->saving.left_behind = true;
    th_window_cancel(&run->saving.snapshot.window);
}

static bool local_result(th_run *run, th_error *error) {
    th_saving *saving = &run->saving;
    if (saving->left_behind) {
        return th_set_error(error,
                            "a write in %s/" TH_CHECKPOINTS_FOLDER " has been stuck for over "
                            "%g s (4 x disk_timeout)",
                            run->settings.folder.text, th_seconds(saving->job.pulse.timeout_ns));
    }
    *error = saving->error;
    return saving->succeeded;
}

static void take_failure(th_run *run, const th_error *error) {
    th_saving *saving = &run->saving;
    th_set_error(&saving->failure, "the checkpoint of step %lld was not saved: %s",
                 (long long)saving->step, error->message);
    if (run->comm.rank == 0 && !run->endings.decided) {
        th_terminal_notice("warning: will try again", saving->failure.message);
        th_note_incident(run, saving->failure.message);
    }
    saving->retry_gap_ns = saving->retry_gap_ns ? 2 * saving->retry_gap_ns : FIRST_RETRY_NS;
    saving->retry_gap_ns =
        saving->retry_gap_ns < LONGEST_RETRY_NS ? saving->retry_gap_ns : LONGEST_RETRY_NS;
    saving->retry_ns = th_now(run) + saving->retry_gap_ns;
    saving->kept.periodic_saves -= saving->counted;
    saving->counted = false;
    report_catalog(run);
    saving->stage = TH_SAVE_DISCARDING;
    if (run->comm.rank == 0 && !saving->amending && !saving->left_behind) {
        start_job(run, discard_job);
    }
}

static void take_success(th_run *run) {
    th_saving *saving = &run->saving;
    saving->stage = TH_SAVE_IDLE;
    if (!saving->amending) {
        note_cost(run, saving->pause_ns + saving->job_ns, saving->state_bytes);
    }
    th_manifest_free(&saving->saved);
    saving->saved = saving->manifest;
    saving->manifest = (th_manifest){0};
    saving->saved_step = saving->step;
    saving->saved_as_finished = saving->as_finished;
    saving->failure.message[0] = '\0';
    saving->retry_gap_ns = 0;
    report_catalog(run);
}

/* Collective, once no rank's saver is busy. */
static void next_stage(th_run *run) {
    th_saving *saving = &run->saving;
    th_error error;
    if (saving->stage == TH_SAVE_DISCARDING) {
        saving->stage = TH_SAVE_IDLE;
    } else if (!th_all_succeeded(run, local_result(run, &error), &error)) {
        take_failure(run, &error);
    } else if (saving->stage == TH_SAVE_COMMITTING) {
        take_success(run);
    } else {
        const th_snapshot *snapshot = &saving->snapshot;
        saving->stage = TH_SAVE_COMMITTING;
        if (th_all_gather(run, &snapshot->files[snapshot->file_count - 1].seal,
                          saving->manifest.rank_files, sizeof(th_file_seal)) &&
            run->comm.rank == 0) {
            start_job(run, commit_job);
        }
    }
}

/* The ranks meet again and again while any of them writes, so that a slow disk never looks like a
 * hung rank to a communicator with a time-out. */
static void keep_company(th_run *run) {
    th_saving *saving = &run->saving;
    for (double busy = run->comm.ranks > 1; busy > 0;) {
        busy = !saving->left_behind && th_job_is_busy_after(&saving->job, TH_SECOND / 4);
        if (!th_all_reduce(run, &busy, 1, TH_MAX)) {
            return;
        }
    }
}

static void wait_until_idle(th_run *run) {
    th_saving *saving = &run->saving;
    while (saving->stage != TH_SAVE_IDLE) {
        keep_company(run);
        if (!saving->left_behind && !th_job_finish(&saving->job)) {
            give_up_on_job(run);
        }
        /* Rank 0 must have cleared up before another rank writes in the same folder again. */
        if (saving->stage == TH_SAVE_DISCARDING) {
            th_all_succeeded(run, true, &(th_error){""});
        }
        next_stage(run);
    }
}

static bool start_manifest(th_run *run, bool periodic) {
    th_saving *saving = &run->saving;
    th_manifest *manifest = &saving->manifest;
    const th_manifest *saved = &saving->saved;
    bool has_rank_files = saving->amending ? saved->rank_files != NULL : run->state.has_rank_files;
    th_manifest_free(manifest);
    manifest->ranks = saving->amending ? saved->ranks : run->comm.ranks;
    if (has_rank_files &&
        !(manifest->rank_files = calloc((size_t)manifest->ranks, sizeof(th_file_seal)))) {
        return th_set_error(&saving->error, "no memory for the manifest");
    }
    if (saving->amending) {
        manifest->state = saved->state;
        manifest->permanent = saved->permanent;
        memcpy(manifest->ranked_by, saved->ranked_by, sizeof saved->ranked_by);
    }
    if (saving->amending && has_rank_files) {
        memcpy(manifest->rank_files, saved->rank_files,
               (size_t)saved->ranks * sizeof(th_file_seal));
    }
    manifest->step = saving->step;
    if (run->comm.rank == 0) {
        saving->counted = periodic;
        th_make_notes(run, periodic);
        saving->ticket = th_writer_request_marks(run->records.writer);
    }
    return true;
}

static void take_snapshot(th_run *run) {
    th_saving *saving = &run->saving;
    th_error error;
    if (!list_files(run, &saving->error)) {
        th_fail(run, "%s", saving->error.message);
        return;
    }
    saving->succeeded = saving->snapshot.file_count == 0;
    if (saving->succeeded || !prepare_window(run, &saving->error)) {
        return;
    }
    start_job(run, write_job);
    th_copy_result result =
        saving->job.started ? th_snapshot_copy(&saving->snapshot, &error) : TH_COPIED;
    if (result != TH_COPIED && !th_job_finish(&saving->job)) {
        give_up_on_job(run);
    } else if (result == TH_PROVIDER_FAILED) {
        saving->error = error;
    }
    if (result == TH_PROVIDER_FAILED) {
        th_fail(run, "%s", error.message);
    }
}

static bool has_finished(const th_run *run) {
    const th_endings *endings = &run->endings;
    return endings->only_looked ? run->saving.saved_as_finished
                                : endings->decided && endings->ending.outcome == TH_FINISHED;
}

static void start_save(th_run *run, bool periodic) {
    th_saving *saving = &run->saving;
    int64_t began_ns = th_now(run);
    saving->step = run->progress.step;
    saving->amending = saving->saved_step == saving->step;
    saving->as_finished = has_finished(run);
    saving->stage = saving->amending || commits_alone(run) ? TH_SAVE_COMMITTING : TH_SAVE_WRITING;
    saving->retry_ns = 0;
    saving->logs_grew = false;
    saving->counted = false;
    saving->left_behind = saving->left_behind && saving->job.running;
    if (saving->left_behind) {
        if (!saving->amending) {
            th_saving_survey(run); /* the other ranks list their state now */
        }
        return;
    }
    saving->succeeded = false;
    saving->job_ns = 0;
    if (!start_manifest(run, periodic)) {
        return;
    }
    if (!saving->amending) {
        take_snapshot(run);
    } else if (run->comm.rank == 0) {
        start_job(run, commit_job);
    } else {
        saving->succeeded = true;
    }
    saving->pause_ns = th_now(run) - began_ns;
}

void th_saving_make_requests(th_run *run) {
    th_saving *saving = &run->saving;
    bool retry = saving->retry_ns > 0 && run->progress.elapsed_ns >= saving->retry_ns;
    bool amend = saving->logs_grew && saving->saved_step == run->progress.step;
    if (run->comm.rank == 0 && run->settings.saves && (retry || amend || th_score_ranks(run))) {
        th_checkpoint(run);
    }
}

static bool take_wish(th_run *run) {
    bool wanted = run->agreement.save_wanted;
    run->agreement.save_wanted = false;
    return wanted && run->settings.saves;
}

void th_saving_continue(th_run *run, bool periodic) {
    th_saving *saving = &run->saving;
    if (saving->stage != TH_SAVE_IDLE && run->agreement.savers_idle) {
        next_stage(run);
    }
    if (take_wish(run) || periodic) {
        int64_t began_ns = th_now(run);
        th_enter(run, TH_SAVING);
        wait_until_idle(run);
        start_save(run, periodic);
        int64_t pause_ns = th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
        th_timer_restart(run, TH_TIMER_SAVE, began_ns + pause_ns);
    }
}

void th_saving_conclude(th_run *run, bool periodic) {
    th_saving *saving = &run->saving;
    th_outcome outcome = run->endings.ending.outcome;
    int64_t began_ns = th_now(run);
    th_enter(run, TH_SAVING);
    wait_until_idle(run);
    bool saved = saving->saved_step == run->progress.step;
    bool stale =
        (!saved || saving->saved_as_finished != has_finished(run)) && !run->endings.only_looked;
    /* After the loop the state may be gone, and only a manifest can be written. */
    bool wanted = take_wish(run) && (saved || run->phase != TH_ENDED);
    if (run->settings.saves && outcome != TH_FAILED &&
        (wanted || (stale && run->phase != TH_ENDED))) {
        int64_t save_began_ns = th_now(run);
        start_save(run, periodic);
        wait_until_idle(run);
        if (saving->failure.message[0]) {
            th_decide(run, TH_FAILED, saving->failure.message);
        } else if (!saving->amending) { /* this has the slowest rank's time */
            note_cost(run, th_now(run) - save_began_ns, saving->state_bytes);
        }
    }
    th_count_pause(run, began_ns, &run->progress.checkpoint_ns);
}

void th_saving_abandon(th_run *run) {
    if (run->saving.stage == TH_SAVE_COMMITTING && !run->saving.left_behind &&
        th_job_finish(&run->saving.job)) {
        report_catalog(run);
    }
}

int64_t th_saving_estimate_ns(const th_run *run) {
    const th_saving *saving = &run->saving;
    if (!run->settings.saves) {
        return 0;
    }
    /* Time grows with the state, but a tiny save says little of a large one. */
    double bytes = (double)saving->state_bytes;
    double measured = saving->measured_bytes > 0 ? (double)saving->measured_bytes : bytes;
    double covered = saving->kept.longest_ns > 0 ? fmin(bytes, MOST_GROWTH * measured) : 0;
    double growth = covered > measured ? covered / measured : 1;
    /* A quarter more, since disks vary. A save in flight must end first. */
    int64_t one = (int64_t)(1.25 * growth * (double)saving->kept.longest_ns +
                            (bytes - covered) * GUESSED_NS_A_BYTE);
    return GUESSED_FIXED_NS + (saving->stage == TH_SAVE_IDLE ? one : 2 * one);
}

bool th_saving_free(th_saving *saving) {
    bool finished = th_job_destroy(&saving->job);
    saving->closed = true;
    if (finished) {
        th_snapshot_clear(&saving->snapshot);
        th_window_free(&saving->snapshot.window);
        th_manifest_free(&saving->manifest);
        th_manifest_free(&saving->saved);
        th_catalog_free(&saving->catalog);
        th_buffer_free(&saving->best_scores);
    }
    return finished;
}
