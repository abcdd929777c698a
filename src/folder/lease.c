#include "folder/lease.h"

#include <errno.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "folder/status_file.h"
#include "system/files.h"
#include "system/terminal.h"
#include "system/text.h"

/* By this time after its last status, a live job has written the next. */
#define SURE_SIGN_NS (TH_HEARTBEAT_NS + 5 * TH_SECOND)

/* Far shorter than any file system takes to give a lock away. */
#define CHECK_EVERY_NS (2 * TH_SECOND)

static bool runs_on_another_host(const th_status *status) {
    char host[sizeof status->host];
    th_host_name(host, sizeof host);
    return strcmp(status->launch.state, "running") == 0 && strcmp(status->host, host) != 0;
}

static bool has_moved_on(const char *run_folder, const th_status *first, th_error *error) {
    th_status now;
    if (!th_read_status(run_folder, &now) || !runs_on_another_host(&now) ||
        now.updated == first->updated) {
        return false;
    }
    th_set_error(error, "%s is in use by process %lld on %s; " TH_BUSY_REMEDY, run_folder,
                 (long long)now.pid, now.host);
    return true;
}

static void announce_wait(const char *holder, int64_t most_ns) {
    th_error line;
    th_set_error(&line, "up to %.0f s, to learn whether the job of %s is alive",
                 ceil(th_seconds(most_ns)), holder);
    th_terminal_notice("waiting", line.message);
}

static th_lock_result await_lock(const char *lock_folder, const char *run_folder,
                                 th_patience patience, int *file, th_error *error) {
    th_lock_result result = th_lock_folder(lock_folder, file, error);
    th_holder holder = result == TH_LOCK_BUSY ? th_read_holder(lock_folder) : (th_holder){0};
    if (!th_is_on_another_host(&holder)) {
        return result;
    }
    th_status first;
    th_read_status(run_folder, &first);
    announce_wait(holder.text, patience.most_ns);
    for (int64_t began_ns = th_monotonic_ns(); th_monotonic_ns() - began_ns < patience.most_ns;) {
        if (!patience.pause(patience.user)) {
            return TH_LOCK_BUSY;
        }
        result = th_lock_folder(lock_folder, file, error);
        if (result != TH_LOCK_BUSY || has_moved_on(run_folder, &first, error)) {
            return result;
        }
    }
    th_set_error(error,
                 "%s is locked by %s, which shows no sign of life; stop that job or, if its host "
                 "is down, delete %s/" TH_LOCK_FILE,
                 run_folder, holder.text, lock_folder);
    return TH_LOCK_BUSY;
}

static bool may_be_in_use(const char *run_folder, th_patience patience, th_error *error) {
    th_status first;
    if (!th_read_status(run_folder, &first) || !runs_on_another_host(&first)) {
        return false;
    }
    double age_ns = fmax((double)th_wall_ns() - first.updated * 1e9, 0);
    int64_t wait_ns = (int64_t)fmax((double)SURE_SIGN_NS - age_ns, 0);
    if (wait_ns > 0) {
        announce_wait(first.host, wait_ns);
    }
    for (int64_t began_ns = th_monotonic_ns(); th_monotonic_ns() - began_ns < wait_ns;) {
        if (!patience.pause(patience.user) || has_moved_on(run_folder, &first, error)) {
            return true;
        }
    }
    return false;
}

th_lock_result th_lock_when_free(const char *lock_folder, const char *run_folder,
                                 th_patience patience, int *file, th_error *error) {
    th_lock_result result = await_lock(lock_folder, run_folder, patience, file, error);
    if (result != TH_LOCK_TAKEN && result != TH_LOCK_UNSUPPORTED) {
        return result;
    }
    if (!may_be_in_use(run_folder, patience, error)) {
        th_sign_lock(lock_folder, result == TH_LOCK_TAKEN);
        return result;
    }
    if (result == TH_LOCK_TAKEN) {
        close(*file);
        *file = -1;
    }
    return TH_LOCK_BUSY;
}

void th_begin_lease(th_lease *lease, const char *folder) {
    struct stat status;
    lease->folder = folder;
    lease->first_seen = th_read_holder(folder);
    lease->own = lease->first_seen;
    lease->inode = stat(folder, &status) == 0 ? status.st_ino : 0;
}

/* Some file systems change their inode numbers, so a new number counts only with no lock there. */
static bool has_gone(const th_lease *lease) {
    struct stat status;
    if (stat(lease->folder, &status) != 0) {
        return errno == ENOENT;
    }
    return status.st_ino != lease->inode &&
           stat(th_join(lease->folder, TH_LOCK_FILE).text, &status) != 0 && errno == ENOENT;
}

bool th_lease_holds(th_lease *lease) {
    if (!lease->folder || lease->lost) {
        return !lease->lost;
    }
    th_error message = {""};
    th_holder now = th_read_holder(lease->folder);
    if (lease->own.text[0] && th_has_changed_hands(&lease->own, &now) &&
        th_has_changed_hands(&lease->first_seen, &now)) {
        th_set_error(&message, "%s has been taken over by %s, so this job leaves it alone",
                     lease->folder, now.text);
    } else if (!now.text[0] && lease->inode != 0 && has_gone(lease)) {
        th_set_error(&message,
                     "%s was moved or deleted while the job ran; to go on from its last "
                     "checkpoint, give its new path as dir",
                     lease->folder);
    }
    if (message.message[0]) {
        lease->on_loss(lease->user, message.message);
        lease->lost = true;
    }
    return !lease->lost;
}

bool th_lease_held_lately(th_lease *lease) {
    int64_t now_ns = th_read_clock(CLOCK_BOOTTIME); /* this one also runs while a host sleeps */
    if (now_ns - lease->checked_ns >= CHECK_EVERY_NS) {
        th_lease_holds(lease);
        lease->checked_ns = now_ns;
    }
    return !lease->lost;
}

void th_end_lease(th_lease *lease) {
    if (lease->lock_file >= 0) {
        close(lease->lock_file);
        lease->lock_file = -1;
    }
}
