#include "folder/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "system/clock.h"
#include "system/files.h"
#include "system/text.h"

#define NOT_HELD "unlocked\n"

void th_host_name(char *name, size_t capacity) {
    struct utsname system;
    th_format(name, capacity, "%s", uname(&system) == 0 ? system.nodename : "unknown");
}

/* A full disk may lose it. */
void th_sign_lock(const char *folder, bool held) {
    char host[65];
    char note[128];
    th_host_name(host, sizeof host);
    size_t length = th_format(note, sizeof note, "process %ld on %s\n%lld\n%s", (long)getpid(),
                              host, (long long)th_wall_ns(), held ? "" : NOT_HELD);
    int file = open(th_join(folder, TH_LOCK_FILE).text, O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (file >= 0) { /* closing it hands the note to the other hosts */
        th_close_file(file, th_write_at(file, note, length, 0));
    }
}

th_holder th_read_holder(const char *folder) {
    th_holder holder = {0};
    th_buffer text = {0};
    if (th_read_file(th_join(folder, TH_LOCK_FILE).text, sizeof holder.text, &text)) {
        const char *note = th_buffer_text(&text);
        size_t length = strcspn(note, "\n");
        th_format(holder.text, sizeof holder.text, "%.*s", (int)length, note);
        th_format(holder.token, sizeof holder.token, "%s", note + length);
        holder.held = length > 0 && !strstr(note + length, NOT_HELD);
    }
    th_buffer_free(&text);
    return holder;
}

bool th_has_changed_hands(const th_holder *before, const th_holder *now) {
    return now->text[0] &&
           (strcmp(before->text, now->text) != 0 || strcmp(before->token, now->token) != 0);
}

bool th_is_on_another_host(const th_holder *holder) {
    char host[65];
    th_host_name(host, sizeof host);
    const char *place = strstr(holder->text, " on ");
    return place && strcmp(place + strlen(" on "), host) != 0;
}

static th_lock_result explain_refusal(const char *folder, th_error *error) {
    if (errno != EAGAIN && errno != EACCES) {
        th_set_error(error, "%s can't be locked (%s), so take care that only one job uses it",
                     folder, strerror(errno));
        return TH_LOCK_UNSUPPORTED;
    }
    th_holder holder = th_read_holder(folder);
    th_set_error(error, "%s is in use by %s; " TH_BUSY_REMEDY, folder,
                 holder.text[0] ? holder.text : "another process");
    return TH_LOCK_BUSY;
}

th_lock_result th_lock_folder(const char *folder, int *file, th_error *error) {
    th_path path = th_join(folder, TH_LOCK_FILE);
    *file = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*file < 0) {
        th_file_error(error, "write", path.text);
        return TH_LOCK_ERROR;
    }
    /* A lock on the open file works over NFS. Unlike a classic record lock it also keeps out a
     * second run in this process, and survives when the program itself reads the file. */
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(*file, F_OFD_SETLK, &lock) == 0) {
        return TH_LOCK_TAKEN;
    }
    th_lock_result result = explain_refusal(folder, error);
    close(*file);
    *file = -1;
    return result;
}

bool th_is_locked(const char *folder) {
    uint64_t bytes = 0;
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    int file = th_open_to_read(th_join(folder, TH_LOCK_FILE).text, &bytes);
    bool held = file >= 0 && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    if (file >= 0) {
        close(file);
    }
    return held;
}
