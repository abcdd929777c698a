#include "system/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "system/files.h"
#include "system/text.h"

void th_host_name(char *name, size_t capacity) {
    struct utsname system;
    th_format(name, capacity, "%s", uname(&system) == 0 ? system.nodename : "unknown");
}

/* The note only makes a refusal more helpful, so a full disk may lose it. */
static void note_holder(int file) {
    char host[65];
    char note[128];
    th_host_name(host, sizeof host);
    size_t length = th_format(note, sizeof note, "process %ld on %s", (long)getpid(), host);
    if (ftruncate(file, 0) == 0) {
        th_write_at(file, note, length, 0);
    }
}

static th_lock_result explain_refusal(const char *folder, int file, th_error *error) {
    if (errno != EAGAIN && errno != EACCES) {
        th_set_error(error, "%s can't be locked (%s), so take care that only one job uses it",
                     folder, strerror(errno));
        return TH_LOCK_UNSUPPORTED;
    }
    char holder[128] = "";
    bool known = pread(file, holder, sizeof holder - 1, 0) > 0;
    th_set_error(error, "%s is in use by %s; stop that job, or give this one another dir", folder,
                 known ? holder : "another process");
    return TH_LOCK_BUSY;
}

th_lock_result th_lock_folder(const char *folder, int *file, th_error *error) {
    th_path path = th_join(folder, ".lock");
    *file = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*file < 0) {
        th_file_error(error, "write", path.text);
        return TH_LOCK_ERROR;
    }
    /* A lock on the open file works over NFS. Unlike a classic record lock it also keeps out a
     * second run in this process, and survives when the program itself reads the file. */
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(*file, F_OFD_SETLK, &lock) == 0) {
        note_holder(*file);
        return TH_LOCK_TAKEN;
    }
    th_lock_result result = explain_refusal(folder, *file, error);
    close(*file);
    *file = -1;
    return result;
}

bool th_is_locked(const char *folder) {
    uint64_t bytes = 0;
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    int file = th_open_to_read(th_join(folder, ".lock").text, &bytes);
    bool held = file >= 0 && fcntl(file, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    if (file >= 0) {
        close(file);
    }
    return held;
}
