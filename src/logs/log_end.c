#include "logs/log_end.h"

#include <fcntl.h>
#include <math.h>
#include <sys/stat.h>
#include <unistd.h>

#include "system/clock.h"
#include "system/files.h"

#define LOOK_EVERY_NS (2 * TH_SECOND)

static void trust_up_to(th_log_file *log, uint64_t end) {
    log->sound_bytes = end;
    log->later_records = 0;
    log->mark_number = 0;
}

/* The records before `pending` turn out to end at another place than was thought. */
static void move_end(th_log_file *log, uint64_t end) {
    log->whole_bytes = end;
    log->mark_number = 0;
    log->offered = 0;
    if (end < log->sound_bytes) {
        trust_up_to(log, end);
    }
}

static bool open_file(th_log_file *log) {
    th_path path = th_join(log->outputs->folder, log->name);
    struct stat status;
    log->is_stream = stat(path.text, &status) == 0 && !S_ISREG(status.st_mode);
    int access = log->is_stream ? O_WRONLY : O_RDWR;
    int file = open(path.text, access | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0) {
        return false;
    }
    if (fstat(file, &status) != 0) {
        return th_close_file(file, false);
    }
    log->file = file;
    log->whole_bytes = (uint64_t)status.st_size;
    log->pending_written = 0;
    log->in_doubt = false;
    trust_up_to(log, log->whole_bytes);
    return true;
}

/* Finds where the whole items end that the file really holds, of those before `pending`. */
static bool find_sound_end(const th_log_file *log, uint64_t size, uint64_t *end) {
    th_log_reader reader;
    th_slice item;
    bool opened = th_log_reader_share(
        &reader, log->file, size < log->whole_bytes ? size : log->whole_bytes, log->sound_bytes);
    th_read_result result = opened ? TH_READ_ITEM : TH_READ_ERROR;
    *end = log->sound_bytes;
    while (result == TH_READ_ITEM && (result = log->read_item(&reader, &item)) == TH_READ_ITEM) {
        *end = reader.offset;
        th_pulse_beat(log->pulse);
    }
    th_log_reader_close(&reader);
    return result != TH_READ_ERROR;
}

static bool ends_with_written_part(const th_log_file *log, uint64_t size) {
    char piece[1 << 16];
    bool same = size == log->whole_bytes + log->pending_written;
    for (size_t done = 0; same && done < log->pending_written; done += sizeof piece) {
        size_t left = log->pending_written - done;
        size_t bytes = left < sizeof piece ? left : sizeof piece;
        same = th_read_at(log->file, piece, bytes, log->whole_bytes + done) &&
               memcmp(piece, log->pending.data + done, bytes) == 0;
    }
    return same;
}

/* How many records were lost is reckoned from their share of the bytes. */
static void count_loss(th_log_file *log, uint64_t end) {
    double share = (double)(log->whole_bytes - end) / (double)(log->whole_bytes - log->sound_bytes);
    log->outputs->tallies.dropped += (int64_t)ceil(share * (double)log->later_records);
}

static bool cut_written_part(th_log_file *log) {
    log->pending_written = 0;
    return ftruncate(log->file, (off_t)log->whole_bytes) == 0;
}

static bool settle_doubt(th_log_file *log) {
    struct stat status;
    if (log->is_stream) {
        return true;
    }
    fsync(log->file); /* whatever it reports, the file then holds what it will hold */
    if (fstat(log->file, &status) != 0 || status.st_nlink == 0) { /* deleted, to make room */
        close(log->file);
        log->file = -1;
        log->offered = 0;
        return open_file(log);
    }
    uint64_t size = (uint64_t)status.st_size;
    uint64_t end = 0;
    if (size < log->sound_bytes) { /* or emptied */
        move_end(log, size);
    }
    if (!find_sound_end(log, size, &end)) {
        return false;
    }
    if (end < log->whole_bytes) {
        count_loss(log, end);
        move_end(log, end);
    }
    trust_up_to(log, end);
    log->in_doubt = !ends_with_written_part(log, size) && !cut_written_part(log);
    return !log->in_doubt;
}

static void follow_seals(th_log_file *log) {
    /* An error is reported once, so a seal that followed one of ours proves nothing. */
    if (!log->in_doubt && log->mark_number != 0 && log->mark_number == log->sealed) {
        log->sound_bytes = log->mark.bytes;
        log->later_records -= log->marked_records;
        log->mark_number = 0;
    }
    log->in_doubt |= atomic_exchange(&log->sync_failed, false);
}

/* Unlike fstat, this costs NFS nothing. */
void th_log_follow_position(th_log_file *log) {
    off_t position = lseek(log->file, 0, SEEK_CUR);
    off_t start = position - (off_t)log->pending_written;
    if (!log->is_stream && position >= 0 && start != (off_t)log->whole_bytes) {
        move_end(log, start > 0 ? (uint64_t)start : 0);
    }
}

static void notice_deletion(th_log_file *log) {
    struct stat status;
    int64_t now_ns = th_monotonic_ns();
    if (log->file >= 0 && now_ns - log->looked_ns > LOOK_EVERY_NS) {
        log->looked_ns = now_ns;
        log->in_doubt |= fstat(log->file, &status) == 0 && status.st_nlink == 0;
    }
}

bool th_log_find_end(th_log_file *log) {
    follow_seals(log);
    notice_deletion(log);
    if (log->file < 0) {
        return open_file(log);
    }
    return !log->in_doubt || settle_doubt(log);
}

bool th_log_take_back_pending(th_log_file *log) {
    return settle_doubt(log) && cut_written_part(log);
}
