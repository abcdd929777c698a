#include "checkpoint/save.h"

#include <stdlib.h>

#include "system/terminal.h"
#include "system/text.h"

#define FIRST_RETRY_NS TH_SECOND
#define LEAST_GROWTH_BYTES ((int64_t)16 << 20)
#define LONGEST_RETRY_NS (600 * TH_SECOND)

/* The jobs, on the saver thread. */

/* A job that was left behind may wake when the folder is another launch's. */
static bool may_write(th_saver *saver) {
    return (!saver->closed && th_lease_holds(saver->logs->outputs.lease)) ||
           th_set_error(&saver->error, "the folder has been taken over by another job, or moved");
}

static bool commit(th_saver *saver) {
    th_pulse *pulse = &saver->job.pulse;
    th_collect_marks(&saver->logs->writer, saver->marks, pulse, &saver->manifest.point.logs);
    th_pulse_beat(pulse);
    if (!may_write(saver) || !th_catalog_commit(&saver->catalog, &saver->manifest, &saver->error)) {
        return false;
    }
    th_pulse_beat(pulse);
    const th_options *options = &saver->settings->options;
    th_retention retention = {options->keep_last,
                              options->keep_best,
                              saver->last_finite_step,
                              {saver->before_change[0], saver->before_change[1]}};
    th_error error;
    if (saver->order.prunes && !th_prune(&saver->catalog, retention, &error)) {
        th_give_warning(saver->incidents, "an old checkpoint stays for now: %s", error.message);
    }
    th_mirror_wake(saver->mirror);
    return true;
}

static bool write_files(th_saver *saver) {
    th_snapshot *snapshot = &saver->snapshot;
    th_path folder = saver->catalog.folder;
    th_path checkpoint = th_catalog_path(&saver->catalog, saver->manifest.point.step);
    th_refresh_folder(folder.text); /* rank 0 may have superseded a checkpoint of this name */
    bool is_new =
        !th_exists(th_join(checkpoint.text, TH_MANIFEST_FILE).text) ||
        th_set_error(&saver->error, "%s exists already, and is not written over", checkpoint.text);
    if (!is_new || !may_write(saver)) {
        th_staging_cancel(&snapshot->staging);
        return false;
    }
    if (!th_snapshot_write(snapshot, &saver->catalog, saver->manifest.point.step, &saver->error)) {
        return false;
    }
    th_buffer_add(&saver->manifest.files, snapshot->files,
                  snapshot->file_count * sizeof(th_data_file));
    return !saver->commits_alone || commit(saver);
}

static void time_job(th_saver *saver, bool (*work)(th_saver *saver)) {
    int64_t began_ns = th_monotonic_ns();
    saver->succeeded = work(saver);
    saver->job_ns += th_monotonic_ns() - began_ns;
}

static void write_job(void *saver) {
    time_job(saver, write_files);
}

static void commit_job(void *saver) {
    time_job(saver, commit);
}

static void clear_job(void *argument) {
    th_saver *saver = argument;
    th_error ignored; /* the next launch clears what is left */
    if (th_lease_holds(saver->logs->outputs.lease)) {
        th_catalog_clear_unfinished(&saver->catalog, saver->manifest.point.step, &ignored);
    }
}

static void warm_job(void *staging) {
    th_staging_warm(staging);
}

/* The rest is on the loop's thread. */

static int64_t now_ns(const th_saver *saver) {
    return th_elapsed_ns(saver->logs->writer.clock);
}

bool th_saver_init(th_saver *saver, th_error *error) {
    saver->saved_step = TH_UNSET;
    saver->snapshot.staging.saver = &saver->job;
    saver->snapshot.link_step = TH_UNSET;
    saver->catalog.folder = th_join(saver->settings->folder.text, TH_CHECKPOINTS_FOLDER);
    saver->frozen = (th_frozen){.state = saver->state,
                                .group = saver->group,
                                .leaves_out = !saver->settings->options.keep_frozen};
    saver->before_change[0] = saver->before_change[1] = TH_UNSET;
    saver->leaders =
        (th_leaders){.goal = &saver->settings->goal, .places = saver->settings->options.keep_best};
    th_job_init(&saver->job, 4 * saver->settings->disk_timeout_ns);
    return th_memory_add(saver->memory, "core/saving/before_change", saver->before_change,
                         sizeof saver->before_change, error) &&
           th_memory_add(saver->memory, "core/saving", &saver->history, sizeof saver->history,
                         error) &&
           th_memory_add(saver->memory, "core/saving/bytes", &saver->measured_bytes,
                         sizeof saver->measured_bytes, error);
}

void th_saver_report(th_saver *saver) {
    if (saver->group->rank == 0 && !saver->left_behind) {
        th_catalog_set_goal(&saver->catalog, saver->settings->goal);
        th_checkpoints checkpoints = th_catalog_describe(&saver->catalog);
        th_post(saver->logs, &(th_record){.kind = TH_RECORD_CHECKPOINT,
                                          .name = saver->catalog.goal.metric,
                                          .data = &checkpoints,
                                          .bytes = sizeof checkpoints});
        th_find_leaders(&saver->leaders, &saver->catalog);
    }
}

static void note_cost(th_saver *saver, int64_t took_ns, int64_t bytes) {
    saver->history.longest_ns =
        took_ns > saver->history.longest_ns ? took_ns : saver->history.longest_ns;
    saver->measured_bytes = bytes > saver->measured_bytes ? bytes : saver->measured_bytes;
    saver->logs->outputs.tallies.save_ns = saver->history.longest_ns;
    saver->logs->outputs.tallies.save_bytes = saver->measured_bytes;
}

void th_saver_note_time(th_saver *saver, int64_t took_ns) {
    if (!saver->amending) {
        note_cost(saver, took_ns, saver->state_bytes);
    }
}

static void take_as_newest(th_saver *saver, th_manifest *manifest, int64_t step, bool finished) {
    th_manifest_free(&saver->saved);
    saver->saved = *manifest;
    *manifest = (th_manifest){0};
    saver->saved_step = step;
    saver->saved_as_finished = finished;
}

void th_saver_resume(th_saver *saver, th_manifest *restored, bool is_own) {
    take_as_newest(saver, restored, is_own ? restored->point.step : TH_UNSET,
                   is_own && json_is_string(json_object_get(restored->run, "finished")));
    /* A checkpoint can't know how long its own save took, so status.json says. */
    note_cost(saver, saver->logs->outputs.tallies.save_ns, saver->logs->outputs.tallies.save_bytes);
    saver->last_finite_step = saver->history.last_finite_step;
    if (!is_own) {
        saver->before_change[0] = saver->before_change[1] = TH_UNSET;
    }
}

void th_saver_note_change(th_saver *saver) {
    const th_listed *best = th_catalog_next_best(&saver->catalog, NULL);
    if (saver->before_change[0] < 0) {
        saver->before_change[0] = saver->saved_step;
        saver->before_change[1] = best ? best->step : TH_UNSET;
    }
}

/* This rank's shards and own tensors stand for every rank's. */
static void note_size(th_saver *saver, const th_tensors *shared, const th_tensors *own) {
    uint64_t ranks = (uint64_t)saver->group->ranks;
    uint64_t bytes = th_tensors_bytes(own) * ranks;
    for (size_t i = 0; i < shared->count; i++) {
        bytes += shared->items[i].bytes * (th_is_shard(&shared->items[i].tensor) ? ranks : 1);
    }
    saver->state_bytes = (int64_t)bytes;
}

static bool get_memory(th_saver *saver, th_error *error) {
    th_staging *staging = &saver->snapshot.staging;
    int64_t mebibytes = saver->settings->options.snapshot_mib;
    uint64_t most = mebibytes > 0 && mebibytes < INT32_MAX ? (uint64_t)mebibytes << 20 : 0;
    uint64_t bytes = th_snapshot_bytes(&saver->snapshot);
    if (!th_staging_prepare(staging, bytes, most, saver->group, error)) {
        return false;
    }
    if (most == 0 && bytes > staging->capacity && !saver->has_warned) {
        saver->has_warned = true;
        th_give_warning(saver->incidents,
                        "this host has too little free memory for a copy of the %llu MiB that this "
                        "rank saves, so the loop will wait for the disk; to use that memory all "
                        "the same, set snapshot_mib",
                        (unsigned long long)(bytes >> 20));
    }
    return true;
}

static void stop_warming(th_saver *saver) {
    if (saver->job.work == warm_job) {
        th_staging_cancel(&saver->snapshot.staging);
        th_job_finish(&saver->job);
    }
}

bool th_saver_prepare(th_saver *saver, th_plan_kind kind, th_error *error) {
    th_snapshot *snapshot = &saver->snapshot;
    snapshot->file_count = 0;
    stop_warming(saver);
    if (!th_make_plan(&snapshot->plan, &saver->frozen, kind, error)) {
        return th_request_failure(saver->group->requests, "%s", error->message);
    }
    note_size(saver, &snapshot->plan.shared, &snapshot->plan.own);
    /* After a failure nothing is reused, since the earlier file may be what is wrong. */
    bool may_reuse = saver->saved_step >= 0 && !saver->failure.message[0];
    th_snapshot_list_files(snapshot, saver->group->rank, may_reuse ? &saver->saved : NULL,
                           saver->settings->options.keep_last == 1);
    saver->planned_bytes = saver->state_bytes;
    if (!get_memory(saver, error)) {
        return false;
    }
    if (kind == TH_TRIAL_PLAN && snapshot->staging.capacity >= (size_t)LEAST_GROWTH_BYTES) {
        th_job_start(&saver->job, warm_job, &snapshot->staging, &(th_error){""});
    }
    return true;
}

void th_saver_survey(th_saver *saver) {
    th_tensors shared = {0};
    th_tensors own = {0};
    th_error error;
    if (!th_list_state(saver->state, &shared, &own, &error)) {
        th_request_failure(saver->group->requests, "%s", error.message);
    }
    note_size(saver, &shared, &own);
    th_tensors_free(&shared);
    th_tensors_free(&own);
}

/* Only before the first save, after which the memory is there. */
bool th_saver_needs_room(const th_saver *saver) {
    return !saver->has_begun && saver->state_bytes > saver->planned_bytes + LEAST_GROWTH_BYTES;
}

void th_saver_make_room(th_saver *saver) {
    th_error error;
    if (!saver->has_begun && th_on_any_rank(saver->group, th_saver_needs_room(saver)) &&
        !th_saver_prepare(saver, TH_TRIAL_PLAN, &error)) {
        th_request_failure(saver->group->requests, "%s", error.message);
    }
}

void th_saver_fence(th_saver *saver) {
    th_fence_late_copies(&saver->snapshot.late);
}

static void start_job(th_saver *saver, void (*job)(void *saver)) {
    saver->succeeded = false;
    th_job_start(&saver->job, job, saver, &saver->error);
}

/* Returns false if the job is stuck. */
static bool finish_job(th_saver *saver) {
    th_saver_fence(saver);
    if (!saver->left_behind && !th_job_finish(&saver->job)) {
        saver->left_behind = true;
        th_staging_cancel(&saver->snapshot.staging);
    }
    return !saver->left_behind;
}

static void describe_step(th_saver *saver) {
    th_manifest *manifest = &saver->manifest;
    th_save_order *order = &saver->order;
    const th_options *options = &saver->settings->options;
    th_catalog_set_goal(&saver->catalog, saver->settings->goal);
    saver->history.periodic_saves += order->periodic;
    saver->history.last_finite_step = saver->last_finite_step;
    manifest->permanent |= order->periodic && options->keep_every > 0 &&
                           saver->history.periodic_saves % options->keep_every == 0;
    if (th_would_lead(&saver->leaders, order->score)) {
        th_format(manifest->ranked_by, sizeof manifest->ranked_by, "%s", options->best_metric);
        th_add_leader(&saver->leaders, order->score);
    }
    /* Moved, so that the loop counts no references while the job does. */
    manifest->scores = order->scores;
    manifest->run = order->metadata;
    order->scores = NULL;
    order->metadata = NULL;
    manifest->point.epochs_done = order->epochs_done;
    manifest->point.hook_memory = th_memory_store(saver->memory);
    saver->marks = th_request_marks(&saver->logs->writer);
}

static void start_manifest(th_saver *saver) {
    th_manifest *manifest = &saver->manifest;
    const th_manifest *saved = &saver->saved;
    th_manifest_free(manifest);
    manifest->version = saver->amending ? saved->version : TH_FORMAT_VERSION;
    manifest->point.step = saver->order.step;
    manifest->ranks = saver->amending ? saved->ranks : saver->group->ranks;
    if (saver->amending) {
        th_buffer_add(&manifest->files, saved->files.data, saved->files.length);
        manifest->index = json_incref(saved->index);
        manifest->permanent = saved->permanent;
        memcpy(manifest->ranked_by, saved->ranked_by, sizeof saved->ranked_by);
        json_object_update_missing(saver->order.scores, saved->scores);
    }
    if (saver->group->rank == 0) {
        describe_step(saver);
    }
}

/* A rank with no files may still have digests to take. */
static void take_snapshot(th_saver *saver) {
    th_error error;
    saver->succeeded = true;
    if (saver->snapshot.file_count > 0) {
        start_job(saver, write_job);
    }
    th_copy_result result = saver->job.started || saver->snapshot.file_count == 0
                                ? th_snapshot_copy(&saver->snapshot, &error)
                                : TH_COPIED;
    if (result != TH_COPIED && finish_job(saver) && result == TH_PROVIDER_FAILED) {
        saver->succeeded = false;
        saver->error = error;
    }
    if (result == TH_PROVIDER_FAILED) {
        th_request_failure(saver->group->requests, "%s", error.message);
    }
}

/* A late copy can fail, and the save is then made at the next step. That won't do for a best one.
 */
static th_plan_kind choose_plan(th_saver *saver) {
    bool may_be_late = saver->order.goes_on && !saver->copies_at_once &&
                       !th_would_lead(&saver->leaders, saver->order.score);
    return th_on_any_rank(saver->group, !may_be_late) ? TH_PLAN_AT_ONCE : TH_PLAN_LATE;
}

static void begin_writing(th_saver *saver) {
    th_snapshot *snapshot = &saver->snapshot;
    th_group *group = saver->group;
    bool ready = th_saver_prepare(saver, choose_plan(saver), &saver->error);
    start_manifest(saver);
    saver->manifest.index = snapshot->plan.index;
    snapshot->plan.index = NULL;
    bool has_part = !ready || snapshot->file_count > 0 || snapshot->plan.awaited.length > 0;
    saver->commits_alone = !th_on_any_rank(group, group->rank > 0 && has_part) && !group->broken;
    saver->stage = saver->commits_alone ? TH_SAVE_COMMITTING : TH_SAVE_WRITING;
    if (ready) {
        take_snapshot(saver);
    }
}

static void begin_amending(th_saver *saver) {
    start_manifest(saver);
    saver->succeeded = true;
    if (saver->group->rank == 0) {
        start_job(saver, commit_job);
    }
}

void th_saver_start(th_saver *saver, th_save_order order) {
    int64_t began_ns = now_ns(saver);
    stop_warming(saver);
    saver->has_begun = true;
    saver->order = order;
    saver->amending = saver->saved_step == order.step;
    saver->stage = TH_SAVE_COMMITTING;
    saver->retry_ns = 0;
    saver->snapshot.late.failed = false;
    saver->left_behind = saver->left_behind && saver->job.running;
    saver->is_skipped = th_on_any_rank(saver->group, saver->left_behind);
    saver->order.periodic &= !saver->is_skipped && saver->group->rank == 0;
    if (!saver->left_behind) {
        saver->succeeded = saver->is_skipped; /* so that the message is the stuck rank's */
        saver->job_ns = 0;
    }
    if (!saver->is_skipped) {
        (saver->amending ? begin_amending : begin_writing)(saver);
    }
    json_decref(saver->order.scores);
    json_decref(saver->order.metadata);
    saver->pause_ns = now_ns(saver) - began_ns;
}

static bool local_result(const th_saver *saver, th_error *error) {
    if (saver->left_behind) {
        return th_set_error(error,
                            "a write in %s/" TH_CHECKPOINTS_FOLDER " has been stuck for over "
                            "%g s (4 x disk_timeout)",
                            saver->settings->folder.text, th_seconds(saver->job.pulse.timeout_ns));
    }
    const th_late_copies *late = &saver->snapshot.late;
    *error = late->failed ? late->error : saver->error;
    return saver->succeeded && !late->failed;
}

static void begin_commit(th_saver *saver) {
    th_buffer *files = &saver->manifest.files;
    th_part *parts = NULL;
    saver->stage = TH_SAVE_COMMITTING;
    saver->succeeded =
        th_gather(saver->group, (th_part){files->data, files->length}, &parts, &saver->error);
    for (int rank = 1; parts && rank < saver->group->ranks; rank++) {
        th_buffer_add(files, parts[rank].data, parts[rank].bytes);
    }
    if (parts) {
        start_job(saver, commit_job);
    }
    free(parts);
}

static void tell_mirror(const th_saver *saver) {
    json_t *steps = json_array();
    for (size_t i = 0; i < saver->catalog.count; i++) {
        json_array_append_new(steps, json_integer(saver->catalog.items[i].step));
    }
    th_mirror_note_steps(saver->mirror, steps);
}

static void take_success(th_saver *saver) {
    saver->stage = TH_SAVE_IDLE;
    saver->saved_in_doubt = false;
    saver->failure.message[0] = '\0';
    saver->retry_gap_ns = 0;
    take_as_newest(saver, &saver->manifest, saver->order.step, saver->order.as_finished);
    th_saver_note_time(saver, saver->pause_ns + saver->job_ns);
    th_saver_report(saver);
    tell_mirror(saver);
}

static void plan_retry(th_saver *saver, const th_error *error) {
    th_set_error(&saver->failure, "the checkpoint of step %lld was not saved: %s",
                 (long long)saver->order.step, error->message);
    if (saver->group->rank == 0 && !saver->is_last) {
        th_terminal_notice("warning: will try again", saver->failure.message);
        th_log_incident(saver->incidents, TH_SAVE_FAILED, saver->failure.message);
    }
    int64_t gap_ns = saver->retry_gap_ns ? 2 * saver->retry_gap_ns : FIRST_RETRY_NS;
    saver->retry_gap_ns = gap_ns < LONGEST_RETRY_NS ? gap_ns : LONGEST_RETRY_NS;
    saver->retry_ns = now_ns(saver) + saver->retry_gap_ns;
}

static void take_failure(th_saver *saver, const th_error *error) {
    bool may_clear =
        saver->group->rank == 0 && !saver->amending && !saver->left_behind && !saver->is_skipped;
    plan_retry(saver, error);
    saver->copies_at_once |= saver->snapshot.late.failed;
    th_saver_report(saver);
    saver->stage = TH_SAVE_CLEARING;
    if (th_on_any_rank(saver->group,
                       may_clear && th_catalog_find(&saver->catalog, saver->order.step))) {
        saver->saved_in_doubt = true;
        take_as_newest(saver, &saver->manifest, saver->order.step, saver->order.as_finished);
        return;
    }
    saver->history.periodic_saves -= saver->order.periodic;
    if (may_clear) {
        start_job(saver, clear_job);
    }
}

void th_saver_advance(th_saver *saver) {
    th_error error;
    th_saver_fence(saver);
    if (saver->stage == TH_SAVE_IDLE || saver->stage == TH_SAVE_CLEARING) {
        saver->stage = TH_SAVE_IDLE;
    } else if (!th_all_succeeded(saver->group, local_result(saver, &error), &error) ||
               (saver->stage == TH_SAVE_WRITING &&
                !th_compare_awaited(&saver->snapshot.plan, saver->group, &error))) {
        take_failure(saver, &error);
    } else if (saver->stage == TH_SAVE_WRITING) {
        begin_commit(saver);
    } else {
        take_success(saver);
    }
}

void th_saver_wait(th_saver *saver) {
    th_saver_fence(saver);
    while (saver->stage != TH_SAVE_IDLE) {
        /* The ranks meet again and again while any of them writes, so that a slow disk never looks
         * like a hung rank to a communicator with a time-out. */
        while (th_on_any_rank(saver->group, !saver->left_behind &&
                                                th_job_is_busy_after(&saver->job, TH_SECOND / 4))) {
        }
        finish_job(saver);
        th_saver_advance(saver);
    }
}

void th_saver_abandon(th_saver *saver) {
    th_saver_fence(saver);
    if (saver->stage == TH_SAVE_COMMITTING && finish_job(saver)) {
        th_saver_report(saver);
    }
}

bool th_saver_free(th_saver *saver) {
    th_saver_fence(saver);
    stop_warming(saver);
    bool finished = th_job_destroy(&saver->job);
    saver->closed = true;
    if (finished) {
        th_plan_free(&saver->snapshot.plan);
        th_tensors_free(&saver->frozen.first_seen);
        th_staging_free(&saver->snapshot.staging);
        th_manifest_free(&saver->manifest);
        th_manifest_free(&saver->saved);
        th_catalog_free(&saver->catalog);
        th_buffer_free(&saver->leaders.scores);
    }
    return finished;
}
