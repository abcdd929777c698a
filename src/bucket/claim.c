#include "bucket/claim.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

#include "formats/status.h"
#include "system/clock.h"
#include "system/terminal.h"
#include "system/text.h"

#define LONGEST_EXPIRY_SECONDS 600.0

/* Two processes with the same text see the same process ids. Empty if that is unknown. */
static th_path process_space(void) {
    th_buffer boot = {0};
    th_path space = {""};
    char name[64] = "";
    if (th_read_file("/proc/sys/kernel/random/boot_id", 64, &boot) &&
        readlink("/proc/self/ns/pid", name, sizeof name - 1) > 0) {
        th_buffer_add_text(&boot, name);
        th_format(space.text, sizeof space.text, "%s", th_key_of(boot.data, boot.length).text);
    }
    th_buffer_free(&boot);
    return space;
}

static bool write_lease(const th_claim *claim, const th_store *store, const char *status,
                        bool has_ended, th_error *error) {
    char host[65];
    th_host_name(host, sizeof host);
    json_t *lease =
        json_pack("{s:o, s:I, s:s, s:f, s:f, s:b, s:o}", "host", th_json_text(host), "pid",
                  (json_int_t)getpid(), "pid_space", process_space().text, "updated",
                  th_seconds(th_wall_ns()), "expiry_seconds", th_seconds(claim->expiry_ns), "ended",
                  has_ended, "status", th_json_text(status));
    bool ok = th_store_write(store, th_launch_object(claim->launch, "lease").text, lease,
                             claim->scratch.text, error);
    json_decref(lease);
    return ok;
}

/* Replaces `lease`, with NULL for one that can't be understood. */
static bool read_lease(const th_store *store, th_stamp launch, json_t **lease, th_error *error) {
    th_buffer text = {0};
    bool ok = !launch.text[0] ||
              th_store_read(store, th_launch_object(launch, "lease").text, &text, error);
    json_decref(*lease);
    *lease = th_json_parse(th_buffer_text(&text), text.length, 0, &(th_error){""});
    th_buffer_free(&text);
    return ok;
}

bool th_read_leased_status(const th_store *store, th_stamp launch, th_buffer *status,
                           th_error *error) {
    json_t *lease = NULL;
    bool ok = read_lease(store, launch, &lease, error);
    th_buffer_add_text(status, th_json_get_text(lease, "status"));
    json_decref(lease);
    return ok;
}

static double number_in(const json_t *lease, const char *key) {
    return json_number_value(json_object_get(lease, key));
}

static bool is_known_to_be_over(const json_t *lease) {
    const char *space = th_json_get_text(lease, "pid_space");
    double id = number_in(lease, "pid");
    return !lease || json_is_true(json_object_get(lease, "ended")) ||
           (space[0] && strcmp(space, process_space().text) == 0 && id > 0 && id < INT32_MAX &&
            kill((pid_t)id, 0) != 0 && errno == ESRCH);
}

/* A lease's age counts only past what the two hosts' clocks may differ by. */
static int64_t time_to_watch(const json_t *lease) {
    double expiry = fmin(number_in(lease, "expiry_seconds"), LONGEST_EXPIRY_SECONDS);
    double age = th_seconds(th_wall_ns()) - number_in(lease, "updated");
    return (int64_t)(1e9 * fmax(fmin(expiry, 5 * expiry - age), 0));
}

static bool await_end(const th_store *store, th_stamp launch, json_t **lease, th_error *error) {
    double first = number_in(*lease, "updated");
    int64_t wait_ns = is_known_to_be_over(*lease) ? 0 : time_to_watch(*lease);
    th_error holder;
    th_set_error(&holder, "process %.0f on %.64s", number_in(*lease, "pid"),
                 th_json_get_text(*lease, "host"));
    if (wait_ns > 0) {
        th_set_error(error, "up to %.0f s, to learn whether the job of %s is alive",
                     ceil(th_seconds(wait_ns)), holder.message);
        th_terminal_notice("waiting", error->message);
    }
    for (int64_t began_ns = th_monotonic_ns();
         th_monotonic_ns() - began_ns < wait_ns && !is_known_to_be_over(*lease);) {
        th_sleep(wait_ns / 8);
        if (!read_lease(store, launch, lease, error)) {
            return false;
        }
        if (!is_known_to_be_over(*lease) && number_in(*lease, "updated") != first) {
            return th_set_error(error, "%s is in use by %s; " TH_BUSY_REMEDY, store->address.text,
                                holder.message);
        }
    }
    return true;
}

static bool list_launches(const th_store *store, json_t *objects, th_error *error) {
    return th_store_list(store, TH_LAUNCHES_FOLDER "/", "/*", objects, error);
}

/* Checkpoints without an index would be taken for no run at all, and then for garbage. */
static bool check_layout(const th_store *store, json_t *objects, th_error *error) {
    const char *name = NULL;
    json_t *value = NULL;
    if (th_latest_stamp(objects, "index").text[0]) {
        return true;
    }
    json_object_foreach(objects, name, value) {
        if (strncmp(name, "checkpoints/step-", strlen("checkpoints/step-")) == 0) {
            return th_set_error(error,
                                "%s has checkpoints but no index in " TH_LAUNCHES_FOLDER
                                "/, as a folder that was copied there by hand has; use another "
                                "dir, with start_from set to a copy of it on a disk",
                                store->address.text);
        }
    }
    return true;
}

static bool find_last_launch(th_claim *claim, const th_store *store, th_stamp *last,
                             th_buffer *status, th_error *error) {
    json_t *objects = json_object();
    json_t *lease = NULL;
    bool ok = list_launches(store, objects, error);
    th_stamp indexed = th_launch_in(th_latest_stamp(objects, "index").text);
    *last = th_latest_stamp(objects, "lease");
    ok = ok && read_lease(store, *last, &lease, error) && await_end(store, *last, &lease, error);
    claim->has_ousted = !is_known_to_be_over(lease);
    *last = strcmp(indexed.text, last->text) > 0 ? indexed : *last;
    th_buffer_add_text(status, th_json_get_text(lease, "status"));
    json_decref(lease);
    json_decref(objects);
    return ok;
}

bool th_take_claim(th_claim *claim, const th_store *store, th_contents *contents, th_buffer *status,
                   th_error *error) {
    th_stamp last;
    if (!find_last_launch(claim, store, &last, status, error)) {
        return false;
    }
    claim->launch = th_next_launch(last);
    claim->confirmed_ns = th_read_clock(CLOCK_BOOTTIME);
    if (!write_lease(claim, store, th_buffer_text(status), false, error) ||
        !th_read_contents(store, contents, error)) {
        return false;
    }
    /* Our own lease in the listing also proves that an empty place is empty. */
    int order = strcmp(th_latest_stamp(contents->objects, "lease").text, claim->launch.text);
    if (order != 0) {
        return th_set_error(error,
                            order > 0
                                ? "%s is in use by a job that has just started; " TH_BUSY_REMEDY
                                : "%s does not list what was just written there; check the "
                                  "endpoint, and any RCLONE_ variables",
                            store->address.text);
    }
    if (!check_layout(store, contents->objects, error)) {
        write_lease(claim, store, th_buffer_text(status), true, &(th_error){""});
        return false;
    }
    return true;
}

bool th_renew_claim(th_claim *claim, const th_store *store, bool has_ended, th_error *error) {
    th_buffer status = {0};
    th_read_file(th_join(claim->folder, TH_STATUS_FILE).text, TH_MAX_STATUS_BYTES, &status);
    bool ok = write_lease(claim, store, th_buffer_text(&status), has_ended, error);
    th_buffer_free(&status);
    return ok;
}

bool th_lose_claim(th_claim *claim, const char *what_happened, th_error *error) {
    th_set_error(error, "%s %s, so this job leaves it alone", claim->address, what_happened);
    claim->lease->on_loss(claim->lease->user, error->message);
    claim->lease->lost = true;
    return false;
}

bool th_check_claim(th_claim *claim, const th_store *store, json_t *objects, th_error *error) {
    int64_t asked_ns = th_read_clock(CLOCK_BOOTTIME);
    if (!list_launches(store, objects, error)) {
        return false;
    }
    int order = strcmp(th_latest_stamp(objects, "lease").text, claim->launch.text);
    if (order > 0) {
        return th_lose_claim(claim, "has been taken over by another job", error);
    }
    if (order < 0) {
        return th_set_error(error, "%s does not list this job's lease", claim->address);
    }
    claim->confirmed_ns = asked_ns;
    return true;
}

bool th_claim_held_lately(th_claim *claim, const th_store *store, th_error *error) {
    json_t *objects = json_object();
    bool holds = th_read_clock(CLOCK_BOOTTIME) - claim->confirmed_ns < claim->expiry_ns ||
                 th_check_claim(claim, store, objects, error);
    json_decref(objects);
    return holds && (!claim->lease->lost ||
                     th_set_error(error, "%s is no longer this job's", claim->address));
}
