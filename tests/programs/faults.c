/* Disk faults for a program that links the static library with --wrap.
 *
 *   FAULT_PATH   words, parted by commas: only calls on a path that has one of them count
 *   FAULT_CALLS  the same for the call's name; by default all but `write`, which only logs use
 *   FAULT_AT     the first such call to hit, from 1
 *   FAULT_COUNT  how many to hit from there on (default 1)
 *   FAULT        ENOSPC, EIO, ENOENT, ENOLCK, EROFS, ESTALE, kill, term, or milliseconds to sleep;
 *                or as on NFS: `lose` and `hole` fail after dropping earlier data, `repeat`
 *                fails a rename that it has made, and `slow_stale` once the file is deleted
 *   DURABLE      a folder in which to note what each fsync made durable, for a power cut */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_open(const char *path, int flags, ...);
int __real_fsync(int file);
int __real_rename(const char *from, const char *to);
int __real_fcntl(int file, int command, ...);
ssize_t __real_write(int file, const void *data, size_t bytes);

static bool has_one_of(const char *text, const char *words, bool whole) {
    char copy[256];
    char *rest = NULL;
    snprintf(copy, sizeof copy, "%s", words);
    for (char *word = strtok_r(copy, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        if (whole ? strcmp(text, word) == 0 : strstr(text, word) != NULL) {
            return true;
        }
    }
    return false;
}

static long number(const char *name, long otherwise) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : otherwise;
}

static bool is_fault(const char *name) {
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

#define LOST_BYTES ((off_t)1001)

static _Atomic off_t synced_bytes; /* of the file that is to lose data */

static bool loses_data(void) {
    return is_fault("lose") || is_fault("hole");
}

static off_t size_of(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : 0;
}

static void lose_data(const char *path) {
    const off_t bytes = LOST_BYTES;
    struct stat status;
    int file = __real_open(path, O_WRONLY);
    if (fstat(file, &status) == 0 && status.st_size > 2 * bytes) {
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, status.st_size - 2 * bytes,
                  bytes);
        if (is_fault("lose") && truncate(path, status.st_size - 2 * bytes) != 0) {
            abort();
        }
    }
    close(file);
}

/* Returns whether the call is to fail, with errno set. */
static bool hit(const char *call, const char *path) {
    static atomic_long calls;
    static const struct {
        const char *name;
        int number;
    } errors[] = {{"ENOSPC", ENOSPC},     {"EIO", EIO},       {"ENOENT", ENOENT},
                  {"ENOLCK", ENOLCK},     {"EROFS", EROFS},   {"ESTALE", ESTALE},
                  {"slow_stale", ESTALE}, {"repeat", ENOENT}, {"lose", EDQUOT},
                  {"hole", EDQUOT}};
    const char *fault = getenv("FAULT");
    const char *chosen = getenv("FAULT_CALLS");
    if (!fault || !has_one_of(path, getenv("FAULT_PATH"), false)) {
        return false;
    }
    /* No disk loses what it has synced. */
    bool too_early = loses_data() && size_of(path) - synced_bytes <= 2 * LOST_BYTES;
    synced_bytes = strcmp(call, "fsync") == 0 ? size_of(path) : synced_bytes;
    if (too_early || !(chosen ? has_one_of(call, chosen, true) : strcmp(call, "write") != 0)) {
        return false;
    }
    long index = ++calls - number("FAULT_AT", 1);
    if (index < 0 || index >= number("FAULT_COUNT", 1)) {
        return false;
    }
    if (index == 0) {
        dprintf(STDOUT_FILENO, "fault in %s of %s\n", call, path);
    }
    while (is_fault("slow_stale") && access(path, F_OK) == 0) {
        usleep(1000);
    }
    if (loses_data()) {
        lose_data(path);
    }
    for (size_t i = 0; i < sizeof errors / sizeof errors[0]; i++) {
        if (strcmp(fault, errors[i].name) == 0) {
            errno = errors[i].number;
            return true;
        }
    }
    if (strcmp(fault, "kill") == 0 || strcmp(fault, "term") == 0) {
        kill(getpid(), fault[0] == 'k' ? SIGKILL : SIGTERM);
    }
    usleep((useconds_t)(1000 * number("FAULT", 0)));
    return false;
}

typedef struct path_text {
    char text[PATH_MAX];
} path_text;

static path_text link_of(int file) {
    path_text link;
    snprintf(link.text, sizeof link.text, "/proc/self/fd/%d", file);
    return link;
}

static bool hit_file(const char *call, int file) {
    path_text path = {""};
    return getenv("FAULT") && readlink(link_of(file).text, path.text, sizeof path.text - 1) > 0 &&
           hit(call, path.text);
}

/* Durable copies go by inode number, so no number may be used twice. */
static void pin_inode(const char *path) {
    if (getenv("DURABLE")) {
        __real_open(path, O_PATH);
    }
}

static void copy_contents(int file, const struct stat *status, FILE *copy) {
    if (S_ISDIR(status->st_mode)) {
        DIR *folder = opendir(link_of(file).text);
        for (struct dirent *entry = readdir(folder); entry; entry = readdir(folder)) {
            fprintf(copy, "%lu %d %s\n", (unsigned long)entry->d_ino, entry->d_type == DT_DIR,
                    entry->d_name);
        }
        closedir(folder);
        return;
    }
    char piece[65536];
    int source = __real_open(link_of(file).text, O_RDONLY);
    for (ssize_t count = 0; (count = read(source, piece, sizeof piece)) > 0;) {
        fwrite(piece, 1, (size_t)count, copy);
    }
    close(source);
}

static void note_durable(int file) {
    struct stat status;
    path_text draft;
    path_text final;
    fstat(file, &status);
    snprintf(draft.text, sizeof draft.text, "%s/draft-%d", getenv("DURABLE"), gettid());
    snprintf(final.text, sizeof final.text, "%s/%lu", getenv("DURABLE"),
             (unsigned long)status.st_ino);
    FILE *copy = fdopen(__real_open(draft.text, O_WRONLY | O_CREAT | O_TRUNC, 0666), "w");
    copy_contents(file, &status, copy);
    fclose(copy);
    __real_rename(draft.text, final.text);
}

int __wrap_fsync(int file) {
    if (hit_file("fsync", file)) {
        return -1;
    }
    if (getenv("DURABLE")) {
        note_durable(file);
    }
    return __real_fsync(file);
}

int __wrap_open(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return hit(flags & O_APPEND ? "write" : "open", path) ? -1 : __real_open(path, flags, mode);
}

int __wrap_fcntl(int file, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return command == F_OFD_SETLK && hit_file("lock", file) ? -1
                                                            : __real_fcntl(file, command, argument);
}

/* A disk that fills up takes part of a write before it refuses. */
ssize_t __wrap_write(int file, const void *data, size_t bytes) {
    static atomic_bool torn;
    if (file <= STDERR_FILENO || !hit_file("write", file)) {
        return __real_write(file, data, bytes);
    }
    return atomic_exchange(&torn, true) || errno == EDQUOT ? -1
                                                           : __real_write(file, data, bytes / 2);
}

int __wrap_rename(const char *from, const char *to) {
    pin_inode(to);
    if (!hit("rename", to)) {
        int result = __real_rename(from, to);
        if (result == 0 && getenv("FAULT") && strstr(to, "/manifest.json")) {
            dprintf(STDOUT_FILENO, "committed %s\n", to);
        }
        return result;
    }
    if (is_fault("repeat")) {
        __real_rename(from, to);
        return __real_rename(from, to);
    }
    return -1;
}

#define WRAP(type, name, parameters, arguments, fails, failure)                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return (fails) ? (failure) : __real_##name arguments;                                      \
    }

/* clang-format off */
WRAP(ssize_t, pwrite, (int file, const void *data, size_t bytes, off_t offset), (file, data, bytes, offset), hit_file("pwrite", file), -1)
WRAP(ssize_t, pread, (int file, void *data, size_t bytes, off_t offset), (file, data, bytes, offset), hit_file("read", file), -1)
WRAP(ssize_t, read, (int file, void *data, size_t bytes), (file, data, bytes), hit_file("read", file), -1)
WRAP(int, ftruncate, (int file, off_t length), (file, length), hit_file("ftruncate", file), -1)
WRAP(int, unlink, (const char *path), (path), (pin_inode(path), hit("unlink", path)), -1)
WRAP(int, rmdir, (const char *path), (path), (pin_inode(path), hit("rmdir", path)), -1)
WRAP(int, mkdir, (const char *path, mode_t mode), (path, mode), hit("mkdir", path), -1)
WRAP(int, lstat, (const char *path, struct stat *status), (path, status), hit("lstat", path), -1)
WRAP(FILE *, fopen, (const char *path, const char *mode), (path, mode), hit("open", path), NULL)
WRAP(int, scandir, (const char *path, void *list, void *filter, void *order), (path, list, filter, order), hit("scandir", path), -1)
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
