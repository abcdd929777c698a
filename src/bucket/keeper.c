#include "bucket/keeper.h"

#include <sys/stat.h>

#include "folder/incidents.h"
#include "system/clock.h"
#include "system/text.h"
#include "system/trees.h"

#define POLL_NS (250 * TH_MILLISECOND)

enum {
    RENEWALS_IN_AN_EXPIRY = 3
};

/* A request becomes the file that a local one would be. */
static void pass_on_requests(th_keeper *keeper, const json_t *listed) {
    static const char *const names[] = {"STOP", "SAVE"};
    json_t *taken = json_object();
    for (size_t i = 0; i < TH_COUNT_OF(names); i++) {
        th_path object = th_launch_object(keeper->claim->launch, names[i]);
        if (json_object_get(listed, object.text) &&
            th_write_new_file(th_join(keeper->copy->folder.text, names[i]).text, "", 0)) {
            json_object_set_new(taken, object.text, json_true());
        }
    }
    th_store_delete(&keeper->store, taken, &(th_error){""});
    json_decref(taken);
}

/* The uploads tell of an outage. */
static void renew(th_keeper *keeper) {
    json_t *listed = json_object();
    th_error ignored;
    if (!keeper->claim->lease->lost &&
        th_renew_claim(keeper->claim, &keeper->store, false, &ignored) &&
        th_check_claim(keeper->claim, &keeper->store, listed, &ignored)) {
        pass_on_requests(keeper, listed);
    }
    json_decref(listed);
}

static void send_incidents(th_keeper *keeper, bool is_last) {
    struct stat status;
    if (!keeper->follows_incidents || (!is_last && th_monotonic_ns() < keeper->incidents_due_ns) ||
        stat(keeper->incident_file.text, &status) != 0 ||
        status.st_size == keeper->incident_bytes_sent) {
        return;
    }
    th_path outgoing = th_join(keeper->copy->slot.text, ".incidents");
    th_path staged = th_join(outgoing.text, keeper->incident_object.text);
    if (th_remove_tree(outgoing.text) && th_write_new_file(staged.text, "", 0) &&
        th_append_range(keeper->incident_file.text, 0, (uint64_t)status.st_size, staged.text) &&
        th_store_upload(&keeper->store, outgoing.text, &(th_error){""})) {
        keeper->incident_bytes_sent = status.st_size;
    }
    th_remove_tree(outgoing.text);
    keeper->incidents_due_ns = th_monotonic_ns() + 2 * keeper->store.timeout_ns;
}

static bool has_step(const json_t *steps, int64_t step) {
    for (size_t i = 0; i < json_array_size(steps); i++) {
        if (json_integer_value(json_array_get(steps, i)) == step) {
            return true;
        }
    }
    return false;
}

/* Frees the checkpoints between two steps, but not those. Rank 0's manifests are retention's. */
static void free_between(const th_keeper *keeper, int64_t first, int64_t last,
                         const json_t *spared) {
    th_path folder = th_join(keeper->copy->folder.text, "checkpoints");
    th_names names;
    th_list_folder(folder.text, &names);
    for (size_t i = 0; i < names.count; i++) {
        th_path checkpoint = th_join(folder.text, th_name_at(&names, i));
        int64_t step = 0;
        if (!th_read_step_folder_name(th_name_at(&names, i), &step) || step <= first ||
            step >= last || has_step(spared, step)) {
            continue;
        }
        if (keeper->claim) {
            th_drop_tensors(checkpoint.text);
        } else {
            th_remove_tree(checkpoint.text);
        }
    }
    th_names_free(&names);
}

/* Returns false once the thread must end. */
static bool wait_and_free(th_keeper *keeper) {
    th_monitor *monitor = &keeper->job.monitor;
    th_monitor_enter(monitor);
    if (!keeper->must_end && !keeper->needed) {
        th_monitor_wait(monitor, POLL_NS);
    }
    json_t *needed = keeper->needed;
    bool must_end = keeper->must_end;
    keeper->needed = NULL;
    th_monitor_leave(monitor);
    if (json_array_size(needed) > 0) {
        const json_t *last = json_array_get(needed, json_array_size(needed) - 1);
        free_between(keeper, -1, json_integer_value(last), needed);
    }
    json_decref(needed);
    return !must_end;
}

static void keep(void *argument) {
    th_keeper *keeper = argument;
    int64_t renewed_ns = th_read_clock(CLOCK_BOOTTIME);
    while (wait_and_free(keeper)) {
        int64_t now_ns = th_read_clock(CLOCK_BOOTTIME);
        th_deputy_poll(&keeper->deputy, keeper->activity->step, keeper->requests);
        if (keeper->claim &&
            now_ns - renewed_ns >= keeper->claim->expiry_ns / RENEWALS_IN_AN_EXPIRY) {
            renewed_ns = now_ns;
            renew(keeper);
        }
        send_incidents(keeper, false);
    }
    send_incidents(keeper, true);
}

bool th_keeper_start(th_keeper *keeper, th_error *error) {
    th_job_init(&keeper->job, INT64_MAX / 16);
    keeper->is_started = true;
    return th_job_start(&keeper->job, keep, keeper, error);
}

void th_keeper_keep_only(th_keeper *keeper, json_t *steps) {
    th_monitor_enter(&keeper->job.monitor);
    json_decref(keeper->needed);
    keeper->needed = steps;
    th_monitor_leave_changed(&keeper->job.monitor);
}

void th_keeper_follow_incidents(th_keeper *keeper, int rank, th_stamp launch) {
    th_format(keeper->incident_file.text, sizeof(th_path),
              "%s/" TH_INCIDENT_FOLDER "/rank-%05d.log", keeper->copy->folder.text, rank);
    th_format(keeper->incident_object.text, sizeof(th_path), TH_INCIDENT_FOLDER "/rank-%05d.%s.log",
              rank, launch.text);
    th_remove_file(keeper->incident_file.text); /* an earlier launch's */
    keeper->follows_incidents = true;
}

void th_keeper_rewind(th_keeper *keeper, int64_t step) {
    free_between(keeper, step, INT64_MAX, NULL);
}

void th_keeper_stop(th_keeper *keeper) {
    if (keeper->is_started) {
        th_monitor_enter(&keeper->job.monitor);
        keeper->must_end = true;
        th_monitor_leave_changed(&keeper->job.monitor);
        th_job_destroy(&keeper->job);
        json_decref(keeper->needed);
        keeper->is_started = false;
    }
}
