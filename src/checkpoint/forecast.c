#include "checkpoint/forecast.h"

#include <fcntl.h>
#include <math.h>
#include <unistd.h>

#include "formats/display.h"
#include "formats/safetensors.h"
#include "system/text.h"

/* Until a save has been measured: 250 MB/s, and the syncs. */
#define GUESSED_NS_A_BYTE 4
#define GUESSED_FIXED_NS (50 * TH_MILLISECOND)

/* Time grows with the state, but a tiny save says little of a large one. */
#define MOST_GROWTH 8

static bool check_disk(const char *folder, uint64_t needed, th_error *error) {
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

bool th_check_room(th_saver *saver, th_error *error) {
    bool ok = th_saver_prepare(saver, TH_TRIAL_PLAN, error);
    double bytes = (double)(th_snapshot_bytes(&saver->snapshot) +
                            2 * TH_BLOCK_BYTES * saver->snapshot.file_count);
    th_all_reduce(saver->group, &bytes, 1, TH_SUM);
    const char *folder = saver->catalog.folder.text;
    /* What a killed save left may be what fills the disk. */
    ok = ok && (saver->group->rank != 0 || check_disk(folder, (uint64_t)bytes, error) ||
                (th_catalog_clear_unfinished(&saver->catalog, TH_UNSET, error) &&
                 check_disk(folder, (uint64_t)bytes, error)));
    return th_all_succeeded(saver->group, ok, error);
}

int64_t th_forecast_save_ns(const th_saver *saver) {
    double longest_ns = (double)saver->history.longest_ns;
    double bytes = (double)saver->state_bytes;
    double measured = saver->measured_bytes > 0 ? (double)saver->measured_bytes : bytes;
    double covered = longest_ns > 0 ? fmin(bytes, MOST_GROWTH * measured) : 0;
    double growth = covered > measured ? covered / measured : 1;
    /* A quarter more, since disks vary. A save in flight must end first. */
    int64_t one = (int64_t)(1.25 * growth * longest_ns + (bytes - covered) * GUESSED_NS_A_BYTE);
    int64_t all = GUESSED_FIXED_NS + (saver->stage == TH_SAVE_IDLE ? one : 2 * one);
    all += th_mirror_forecast_ns(saver->mirror, saver->state_bytes);
    return saver->settings->saves ? all : 0;
}
