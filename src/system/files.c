#include "system/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "system/text.h"

th_path th_join(const char *folder, const char *name) {
    th_path path;
    if (!folder[0] ||
        th_format(path.text, sizeof path.text, "%s/%s", folder, name) >= sizeof path.text) {
        path.text[0] = '\0';
    }
    return path;
}

th_path th_absolute(const char *path) {
    th_path result = {""};
    if (path[0] != '/') {
        return getcwd(result.text, sizeof result.text) ? th_join(result.text, path) : (th_path){""};
    }
    if (th_format(result.text, sizeof result.text, "%s", path) >= sizeof result.text) {
        result.text[0] = '\0';
    }
    return result;
}

static const char *remedy_for(int problem) {
    switch (problem) {
    case ENOSPC:
    case EDQUOT:
        return "; the disk is full, so free some space or use another";
    case EACCES:
    case EPERM:
    case EROFS:
        return "; check the permissions, or use another folder";
    default:
        return "";
    }
}

bool th_file_error(th_error *error, const char *action, const char *path) {
    int problem = errno;
    return th_set_error(error, "can't %s %s: %s%s", action, path, strerror(problem),
                        remedy_for(problem));
}

bool th_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0;
}

bool th_is_folder(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool th_close_file(int file, bool ok) {
    int problem = errno;
    bool closed = close(file) == 0;
    if (!ok) {
        errno = problem;
    }
    return ok && closed;
}

void th_refresh_folder(const char *path) {
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        close(folder);
    }
}

bool th_rename(const char *from, const char *to) {
    struct stat before;
    struct stat after;
    if (lstat(from, &before) != 0) {
        return false;
    }
    if (rename(from, to) == 0) {
        return true;
    }
    int problem = errno;
    bool moved = lstat(to, &after) == 0 && after.st_ino == before.st_ino && !th_exists(from);
    errno = problem;
    return moved;
}

bool th_sync_path(const char *path) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return false;
    }
    /* Some network file systems can't sync a folder, and have no need to. */
    return th_close_file(file, fsync(file) == 0 || errno == EINVAL);
}

bool th_make_folder(const char *path) {
    if (th_is_folder(path)) {
        return true;
    }
    if (mkdir(path, 0777) != 0) {
        return errno == EEXIST;
    }
    /* A parent that we may write but not read can't be opened to sync. */
    return th_sync_path(th_join(path, "..").text) || errno == EACCES;
}

bool th_make_folders(const char *path) {
    if (th_is_folder(path)) {
        return true;
    }
    th_path partial = th_absolute(path);
    for (char *slash = strchr(partial.text, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool made = slash == partial.text || th_make_folder(partial.text);
        *slash = '/';
        if (!made) {
            return false;
        }
    }
    return th_make_folder(partial.text);
}

void th_guard_standard_descriptors(void) {
    int file = open("/dev/null", O_RDWR);
    while (file >= 0 && file <= STDERR_FILENO) {
        file = open("/dev/null", O_RDWR);
    }
    if (file >= 0) {
        close(file);
    }
}

bool th_write_at(int file, const void *data, size_t bytes, uint64_t offset) {
    size_t done = 0;
    while (done < bytes) {
        ssize_t count =
            pwrite(file, (const char *)data + done, bytes - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR) {
            return false;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool th_read_at(int file, void *data, size_t bytes, uint64_t offset) {
    size_t done = 0;
    while (done < bytes) {
        ssize_t count = pread(file, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count == 0) {
            errno = ENODATA;
        }
        if (count <= 0 && errno != EINTR) {
            return false;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

int th_open_to_read(const char *path, uint64_t *bytes) {
    /* O_NONBLOCK, so that a pipe in a file's place can't hang us. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) {
        return -1;
    }
    struct stat status;
    if (fstat(file, &status) == 0) {
        if (S_ISREG(status.st_mode)) {
            *bytes = (uint64_t)status.st_size;
            return file;
        }
        errno = S_ISDIR(status.st_mode) ? EISDIR : ESPIPE;
    }
    th_close_file(file, false);
    return -1;
}

static bool read_to_end(int file, size_t limit, th_buffer *contents) {
    enum {
        PIECE = 16384
    };
    for (size_t total = 0; total <= limit;) {
        char *space = th_buffer_reserve(contents, PIECE);
        ssize_t count = space ? read(file, space, PIECE) : -1;
        if (count == 0) {
            return true;
        }
        if (count < 0 && errno != EINTR) {
            return false;
        }
        contents->length += count > 0 ? (size_t)count : 0;
        total += count > 0 ? (size_t)count : 0;
    }
    errno = EFBIG;
    return false;
}

static bool read_file_once(const char *path, size_t limit, th_buffer *contents) {
    uint64_t bytes = 0;
    int file = th_open_to_read(path, &bytes);
    if (file < 0) {
        return false;
    }
    errno = EFBIG;
    return th_close_file(file, bytes <= limit && read_to_end(file, limit, contents));
}

bool th_read_file(const char *path, size_t limit, th_buffer *contents) {
    enum {
        TRIES = 5
    };
    size_t length = contents->length;
    bool ok = read_file_once(path, limit, contents);
    /* On NFS a file that another host replaces is gone at once, even for those who have it open. */
    for (int i = 1; i < TRIES && !ok && errno == ESTALE; i++) {
        contents->length = length;
        ok = read_file_once(path, limit, contents);
    }
    return ok;
}

bool th_replace_file(const char *folder, const char *name, const void *data, size_t bytes,
                     bool durable) {
    char temporary_name[NAME_MAX + 1];
    th_format(temporary_name, sizeof temporary_name, "%s.tmp", name);
    th_path temporary = th_join(folder, temporary_name);
    int file = open(temporary.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0) {
        return false;
    }
    bool written = th_write_at(file, data, bytes, 0) && (!durable || fsync(file) == 0);
    if (!th_close_file(file, written) || !th_rename(temporary.text, th_join(folder, name).text)) {
        int problem = errno;
        unlink(temporary.text);
        errno = problem;
        return false;
    }
    return !durable || th_sync_path(folder);
}

bool th_remove_file(const char *path) {
    return unlink(path) == 0 || errno == ENOENT;
}

static int is_real_entry(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **left, const struct dirent **right) {
    return strcmp((*left)->d_name, (*right)->d_name);
}

bool th_list_folder(const char *path, th_names *names) {
    *names = (th_names){0};
    int count = scandir(path, &names->entries, is_real_entry, by_bytes);
    names->count = count > 0 ? (size_t)count : 0;
    return count >= 0 || errno == ENOENT;
}

const char *th_name_at(const th_names *names, size_t index) {
    return names->entries[index]->d_name;
}

void th_names_free(th_names *names) {
    for (size_t i = 0; i < names->count; i++) {
        free(names->entries[i]);
    }
    free(names->entries);
    *names = (th_names){0};
}

bool th_free_space(const char *path, uint64_t *bytes) {
    struct statvfs status;
    if (statvfs(path, &status) != 0) {
        return false;
    }
    /* File systems of no fixed size report no blocks at all. */
    *bytes = status.f_blocks == 0 ? UINT64_MAX : (uint64_t)status.f_bavail * status.f_frsize;
    return true;
}
