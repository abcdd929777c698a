#include "system/trees.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* NOLINTNEXTLINE(misc-no-recursion): the length of a path bounds it */
bool th_remove_tree(const char *path) {
    if (unlink(path) == 0 || errno == ENOENT) {
        return true;
    }
    th_names names = {0};
    bool ok = errno == EISDIR && th_list_folder(path, &names);
    for (size_t i = 0; ok && i < names.count; i++) {
        ok = th_remove_tree(th_join(path, th_name_at(&names, i)).text);
    }
    th_names_free(&names);
    return ok && (rmdir(path) == 0 || errno == ENOENT);
}

/* What goes wrong here shows when the file is made. */
static void make_parents(const char *path) {
    th_path parent = th_absolute(path);
    for (char *slash = parent.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(parent.text, 0777);
        *slash = '/';
    }
}

int th_open_new_file(const char *path, uint64_t kept_bytes) {
    make_parents(path);
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (file >= 0 && ftruncate(file, (off_t)kept_bytes) != 0) {
        th_close_file(file, false);
        return -1;
    }
    return file;
}

bool th_write_new_file(const char *path, const void *data, size_t bytes) {
    int file = th_open_new_file(path, 0);
    return file >= 0 && th_close_file(file, th_write_at(file, data, bytes, 0));
}

bool th_link_file(const char *existing, const char *path) {
    make_parents(path);
    return th_remove_file(path) && link(existing, path) == 0;
}

bool th_append_range(const char *path, uint64_t offset, uint64_t bytes, const char *destination) {
    char piece[1 << 16];
    int from = th_open_to_read(path, &(uint64_t){0});
    int to = from < 0 ? -1 : open(destination, O_WRONLY | O_CLOEXEC);
    off_t end = to < 0 ? -1 : lseek(to, 0, SEEK_END);
    bool ok = end >= 0;
    for (uint64_t done = 0; ok && done < bytes; done += sizeof piece) {
        size_t count = bytes - done < sizeof piece ? bytes - done : sizeof piece;
        ok = th_read_at(from, piece, count, offset + done) &&
             th_write_at(to, piece, count, (uint64_t)end + done);
    }
    return from >= 0 && th_close_file(from, to >= 0 && th_close_file(to, ok));
}

bool th_sum_range(const char *path, uint64_t offset, uint64_t bytes,
                  uint32_t (*add)(uint32_t sum, const void *data, size_t bytes), uint32_t *sum) {
    char piece[1 << 16];
    int file = th_open_to_read(path, &(uint64_t){0});
    bool ok = file >= 0;
    *sum = 0;
    for (uint64_t done = 0; ok && done < bytes; done += sizeof piece) {
        size_t count = bytes - done < sizeof piece ? bytes - done : sizeof piece;
        ok = th_read_at(file, piece, count, offset + done);
        *sum = ok ? add(*sum, piece, count) : 0;
    }
    return file >= 0 && th_close_file(file, ok);
}

bool th_is_plain_folder(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}
