#include "bucket/mirror.h"

#include <stdlib.h>

#include "bucket/download.h"
#include "bucket/keeper.h"
#include "bucket/own_files.h"
#include "bucket/sender.h"
#include "bucket/view.h"
#include "system/clock.h"
#include "system/text.h"
#include "system/trees.h"

/* All times follow disk_timeout, which is 30 s by default, up to this. */
#define LONGEST_TIMEOUT_NS (600 * TH_SECOND)

/* Until an upload has been measured: 50 MB/s, and this many calls of rclone. */
#define GUESSED_NS_A_BYTE 20
#define CALLS_AT_THE_END 8

enum {
    NEWEST_KEPT_LOCALLY = 2 /* a save links to the frozen weights of both */
};

struct th_mirror {
    th_mirror_needs needs;
    int64_t timeout_ns;
    th_view view; /* of a run that is read_only, which has nothing of the rest */
    th_buffer owned;
    th_copy copy;
    th_claim claim;
    th_keeper keeper;
    th_sender sender;
    atomic_bool cancelled;
    int64_t call_ns; /* what one small call took */
    json_t *steps;   /* rank 0's checkpoints, as last noted */
    bool is_claimed;
    bool is_open;
    bool is_following; /* the launch has begun to write */
    bool is_flushed;
    bool has_given_up;
};

static bool is_writing(const th_mirror *mirror) {
    return mirror && mirror->is_open;
}

static bool connect_parts(th_mirror *mirror, th_error *error) {
    const th_mirror_needs *needs = &mirror->needs;
    int64_t timeout_ns = needs->settings->disk_timeout_ns;
    mirror->timeout_ns = timeout_ns < LONGEST_TIMEOUT_NS ? timeout_ns : LONGEST_TIMEOUT_NS;
    th_store store = {.timeout_ns = mirror->timeout_ns, .cancelled = &mirror->cancelled};
    th_format(store.address.text, sizeof store.address.text, "%s", needs->settings->options.dir);
    bool ok = th_capture_variables(&store, &mirror->owned, error);
    mirror->claim = (th_claim){.folder = mirror->copy.folder.text,
                               .expiry_ns = mirror->timeout_ns / 2,
                               .lease = needs->lease,
                               .address = mirror->copy.store.address.text};
    mirror->keeper = (th_keeper){.copy = &mirror->copy,
                                 .claim = needs->group->rank == 0 ? &mirror->claim : NULL,
                                 .store = store,
                                 .activity = needs->activity,
                                 .requests = needs->group->requests};
    mirror->sender = (th_sender){.group = needs->group,
                                 .incidents = needs->incidents,
                                 .uploader = {.copy = &mirror->copy,
                                              .claim = &mirror->claim,
                                              .store = store,
                                              .keep_last = INT64_MAX,
                                              .rewound_to = INT64_MAX}};
    /* The threads try again by themselves, and what the loop waits for can't. */
    mirror->copy.store = store;
    mirror->copy.store.patience_ns = mirror->timeout_ns;
    return th_all_succeeded(needs->group, ok, error);
}

/* Rank 0 goes first, so that no deputy takes its slot. */
static bool open_copies(th_mirror *mirror, th_error *error) {
    th_group *group = mirror->needs.group;
    const char *local_dir = mirror->needs.settings->options.local_dir;
    bool ok = group->rank > 0 || th_copy_open(&mirror->copy, local_dir, TH_JOB_SLOT, error);
    if (!th_all_succeeded(group, ok, error)) {
        return false;
    }
    if (group->rank > 0) {
        ok = th_copy_open(&mirror->copy, local_dir, th_own_prefix(group->rank).text, error);
        th_deputy_start(&mirror->keeper.deputy, &mirror->copy.store, local_dir);
    }
    if (ok) {
        th_remove_tree(th_join(mirror->copy.slot.text, TH_OUTGOING).text);
        th_sweep_other_copies(&mirror->copy);
        mirror->claim.scratch = th_join(mirror->copy.slot.text, ".lease");
    }
    return th_all_succeeded(group, ok, error);
}

static th_file_name mark_of(const th_mirror *mirror, th_stamp launch) {
    th_file_name mark;
    th_format(mark.text, sizeof mark.text, "%s %d", launch.text, mirror->needs.group->ranks);
    return mark;
}

/* A launch that failed before it changed anything must not cost an earlier one its unsent work. */
static th_stamp find_own_predecessor(const th_mirror *mirror) {
    const json_t *launches =
        json_object_get(mirror->sender.uploader.contents.index, TH_EARLIER_LAUNCHES);
    for (size_t i = 0; i < json_array_size(launches); i++) {
        th_stamp launch = th_launch_in(json_string_value(json_array_get(launches, i)));
        if (th_copy_has_mark(&mirror->copy, mark_of(mirror, launch).text)) {
            return launch;
        }
    }
    return (th_stamp){""};
}

/* `indexed` becomes this copy's last launch, if no other has changed the bucket since. */
static bool take_over(th_mirror *mirror, th_stamp *indexed, th_error *error) {
    th_uploader *uploader = &mirror->sender.uploader;
    th_buffer status = {0};
    mirror->is_claimed =
        th_take_claim(&mirror->claim, &mirror->copy.store, &uploader->contents, &status, error);
    bool ok = mirror->is_claimed && th_place_status(&mirror->copy, &status, error) &&
              th_keeper_start(&mirror->keeper, error);
    th_buffer_free(&status);
    int64_t began_ns = th_monotonic_ns();
    ok = ok && th_adopt_index(uploader, &mirror->copy.store, error);
    mirror->call_ns = th_monotonic_ns() - began_ns;
    *indexed = find_own_predecessor(mirror);
    return ok;
}

/* Where all ranks have the folders of the very launch that the bucket had last, those are ahead of
 * it, if anything. They go up first. One that has lost a file counts for nothing. */
static bool send_leftovers(th_mirror *mirror, th_stamp indexed, th_error *error) {
    bool is_ahead = th_copy_has_mark(&mirror->copy, mark_of(mirror, indexed).text);
    if (th_on_any_rank(mirror->needs.group, !is_ahead)) {
        return th_all_succeeded(mirror->needs.group, th_pass_over_own_files(&mirror->copy, error),
                                error);
    }
    th_copy_mark(&mirror->copy, mark_of(mirror, mirror->claim.launch).text, error);
    return th_sender_flush(&mirror->sender, mirror->timeout_ns, false, error) != TH_UNUSABLE;
}

static bool fill_copy(th_mirror *mirror, th_error *error) {
    th_copy *copy = &mirror->copy;
    th_group *group = mirror->needs.group;
    bool ok =
        th_copy_mark(copy, NULL, error) &&
        (group->rank > 0 || th_download(copy, &mirror->sender.uploader.contents, true, error)) &&
        th_copy_mark(copy, mark_of(mirror, mirror->claim.launch).text, error);
    return th_all_succeeded(group, ok, error) && th_copy_share(copy, group, error);
}

static bool open_to_write(th_mirror *mirror, th_error *error) {
    th_group *group = mirror->needs.group;
    th_stamp indexed = {""};
    if (!connect_parts(mirror, error) || !open_copies(mirror, error)) {
        return false;
    }
    mirror->needs.settings->folder = mirror->copy.folder;
    bool ok = (group->rank == 0 ? take_over(mirror, &indexed, error)
                                : th_keeper_start(&mirror->keeper, error)) &&
              th_sender_start(&mirror->sender, error);
    if (!th_all_succeeded(group, ok, error)) {
        return false;
    }
    th_stamp launch = mirror->claim.launch;
    th_broadcast(group, &indexed, sizeof indexed, 0);
    th_broadcast(group, &launch, sizeof launch, 0);
    if (group->rank > 0) {
        mirror->claim.launch = launch;
    }
    mirror->is_open = send_leftovers(mirror, indexed, error) && fill_copy(mirror, error);
    if (mirror->is_open && group->rank > 0) {
        th_keeper_follow_incidents(&mirror->keeper, group->rank, launch);
    }
    return mirror->is_open;
}

static bool open_to_read(th_mirror *mirror, th_error *error) {
    th_group *group = mirror->needs.group;
    th_settings *settings = mirror->needs.settings;
    const char *local_dir = settings->options.local_dir;
    bool ok = group->rank > 0 || th_view_open(&mirror->view, settings->options.dir, local_dir,
                                              TH_VIEW_CHECKPOINTS, error);
    ok =
        th_all_succeeded(group, ok, error) && th_view_share(&mirror->view, group, local_dir, error);
    settings->folder = mirror->view.copy.folder;
    return ok;
}

bool th_mirror_open(th_mirror **opened, th_mirror_needs needs, th_error *error) {
    th_mirror *mirror = calloc(1, sizeof *mirror);
    *opened = mirror;
    th_set_error(error, "no memory for a mirror");
    if (!th_all_succeeded(needs.group, mirror, error) || !mirror) {
        return false;
    }
    mirror->needs = needs;
    return (needs.settings->options.read_only ? open_to_read : open_to_write)(mirror, error);
}

void th_mirror_begin_rewind(th_mirror *mirror, int64_t step) {
    if (!is_writing(mirror)) {
        return;
    }
    th_uploader *uploader = &mirror->sender.uploader;
    bool is_all_sent = uploader->rewinds == uploader->rewinds_sent;
    uploader->rewinds++;
    uploader->rewound_to = is_all_sent || step < uploader->rewound_to ? step : uploader->rewound_to;
    json_decref(mirror->steps);
    mirror->steps = NULL;
    th_keeper_keep_only(&mirror->keeper, NULL);
    if (mirror->needs.group->rank > 0) {
        th_keeper_rewind(&mirror->keeper, step);
    }
}

void th_mirror_end_rewind(th_mirror *mirror) {
    if (is_writing(mirror)) {
        mirror->sender.uploader.keep_last = mirror->needs.settings->options.keep_last;
        mirror->sender.uploader.rewinds++;
        mirror->is_following = true;
        th_sender_wake(&mirror->sender, 2 * mirror->timeout_ns);
    }
}

void th_mirror_wake(th_mirror *mirror) {
    if (is_writing(mirror)) {
        th_sender_wake(&mirror->sender, 0);
    }
}

/* The steps whose tensors stay on the disks: the newest, and those that the bucket lacks. */
static void add_needed_steps(th_mirror *mirror, th_buffer *text) {
    const th_uploader *uploader = &mirror->sender.uploader;
    bool is_current = uploader->rewinds == uploader->rewinds_sent;
    json_t *sent = th_copy_get_checkpoints(&mirror->copy);
    json_t *needed = json_array();
    size_t count = json_array_size(mirror->steps);
    for (size_t i = 0; i < count; i++) {
        json_t *step = json_array_get(mirror->steps, i);
        th_path path = th_join("checkpoints", th_step_folder_name(json_integer_value(step)).text);
        if (i + NEWEST_KEPT_LOCALLY >= count || !is_current || !json_object_get(sent, path.text)) {
            text->failed |= json_array_append(needed, step) != 0;
        }
    }
    th_json_add(text, needed, JSON_COMPACT);
    json_decref(needed);
    json_decref(sent);
}

bool th_mirror_calls(const th_mirror *mirror) {
    return mirror && mirror->sender.calls;
}

/* The question goes first, so that the files which it asks for are linked before any is freed. */
void th_mirror_meet(th_mirror *mirror) {
    if (!is_writing(mirror)) {
        return;
    }
    th_group *group = mirror->needs.group;
    th_buffer needed = {0};
    th_error ignored;
    if (group->rank == 0) {
        add_needed_steps(mirror, &needed);
    }
    th_sender_meet(&mirror->sender);
    if (th_copy_share(&mirror->copy, group, &ignored) &&
        th_broadcast_buffer(group, &needed, 0, &ignored)) {
        th_keeper_keep_only(&mirror->keeper,
                            th_json_parse(th_buffer_text(&needed), needed.length, 0, &ignored));
    }
    th_buffer_free(&needed);
}

void th_mirror_note_steps(th_mirror *mirror, json_t *steps) {
    if (!is_writing(mirror)) {
        json_decref(steps);
        return;
    }
    json_decref(mirror->steps);
    mirror->steps = steps;
    th_mirror_meet(mirror);
}

int64_t th_mirror_forecast_ns(const th_mirror *mirror, int64_t bytes) {
    if (!is_writing(mirror) || mirror->needs.group->rank > 0) {
        return 0;
    }
    int64_t measured_ns = mirror->sender.uploader.upload_ns;
    int64_t one_ns = measured_ns > 0
                         ? measured_ns + measured_ns / 4
                         : bytes * GUESSED_NS_A_BYTE + CALLS_AT_THE_END * mirror->call_ns;
    return (mirror->sender.is_sending ? 2 : 1) * one_ns + CALLS_AT_THE_END * mirror->call_ns;
}

bool th_mirror_flush(th_mirror *mirror, bool together, th_error *error) {
    if (!is_writing(mirror) || !mirror->is_following) {
        return true;
    }
    mirror->sender.uploader.is_alone = !together;
    if (th_sender_flush(&mirror->sender, 4 * mirror->timeout_ns, true, error) == TH_SOUND) {
        mirror->is_flushed = !mirror->sender.uploader.is_alone;
        if (mirror->is_flushed) {
            th_mirror_meet(mirror);
        }
        return true;
    }
    mirror->has_given_up = true;
    return !mirror->needs.lease->lost &&
           th_set_error(error,
                        "the last checkpoint was not uploaded: %.600s. It lies in %.250s; to "
                        "upload it, run the same command on this machine",
                        error->message, mirror->copy.folder.text);
}

static void send_last_logs(th_mirror *mirror) {
    th_error error;
    mirror->sender.uploader.is_alone = true;
    if (th_sender_flush(&mirror->sender, mirror->timeout_ns, false, &error) != TH_SOUND) {
        th_give_warning(mirror->needs.incidents, "the last lines and files were not uploaded: %s",
                        error.message);
        mirror->has_given_up = true;
    }
}

void th_mirror_finish(th_mirror *mirror, const th_ending *ending) {
    if (!mirror) {
        return;
    }
    th_error error;
    bool is_lost = mirror->needs.lease->lost;
    if (mirror->is_following && !mirror->has_given_up && !is_lost) {
        send_last_logs(mirror);
    }
    /* A renewal that is cut off could still land, after the last one. */
    mirror->cancelled = mirror->has_given_up;
    th_keeper_stop(&mirror->keeper);
    mirror->cancelled = true;
    th_sender_stop(&mirror->sender);
    th_store store = mirror->copy.store;
    store.cancelled = NULL;
    store.patience_ns = mirror->has_given_up ? 0 : store.patience_ns;
    if (mirror->is_claimed && !is_lost && !th_renew_claim(&mirror->claim, &store, true, &error) &&
        !mirror->has_given_up) {
        th_give_warning(mirror->needs.incidents, "the last status was not uploaded: %s",
                        error.message);
    }
    if (mirror->is_flushed && !mirror->has_given_up) {
        th_copy_mark(&mirror->copy, NULL, &error);
    }
    th_deputy_end(&mirror->keeper.deputy, ending);
    mirror->is_open = false;
}

void th_mirror_unlock(th_mirror *mirror) {
    if (mirror) {
        th_copy_unlock(&mirror->copy);
        th_copy_unlock(&mirror->view.copy);
        th_copy_unlock(&mirror->keeper.deputy.copy);
    }
}

void th_mirror_free(th_mirror *mirror) {
    if (mirror) {
        th_contents_free(&mirror->sender.uploader.contents);
        json_decref(mirror->steps);
        th_copy_close(&mirror->copy);
        th_view_close(&mirror->view);
        th_free_all(&mirror->owned);
        free(mirror);
    }
}
