/* Files and folders. A call that fails returns false and leaves errno set. */
#ifndef TH_SYSTEM_FILES_H
#define TH_SYSTEM_FILES_H

#include <limits.h>

#include "system/buffer.h"

typedef struct th_path {
    char text[PATH_MAX];
} th_path;

/* Both give an empty path, which names no file, in place of one that is too long. */
th_path th_join(const char *folder, const char *name);
th_path th_absolute(const char *path);

/* Sets the message "can't ACTION PATH: CAUSE" from errno, with a remedy where one is known. */
bool th_file_error(th_error *error, const char *action, const char *path);

bool th_exists(const char *path);
bool th_is_folder(const char *path);

/* Makes a folder, durably. Others may be making it at the same time. Only the second makes its
 * parents too, and so is never used inside a run folder, which may have been moved away. */
bool th_make_folder(const char *path);
bool th_make_folders(const char *path);

/* Opens /dev/null as standard input, output or error where one is closed. The next file that we
 * open would otherwise get its number, and with it all that is printed. */
void th_guard_standard_descriptors(void);

/* Makes a network file system look again, where it would go by what it remembers of the names in a
 * folder that another host has changed. */
void th_refresh_folder(const char *path);

/* As rename. It also succeeds where NFS has done it, lost the answer, and failed a second try. */
bool th_rename(const char *from, const char *to);

/* Flushes a file's data, or a folder's entries, to the disk. */
bool th_sync_path(const char *path);

bool th_write_at(int file, const void *data, size_t bytes, uint64_t offset);

/* Fails with ENODATA if the file ends early. */
bool th_read_at(int file, void *data, size_t bytes, uint64_t offset);

/* Opens a regular file to read, and gives its size. Returns -1 on failure. */
int th_open_to_read(const char *path, uint64_t *bytes);

/* Closes a file whose earlier calls had the result `ok`, and keeps the first errno. */
bool th_close_file(int file, bool ok);

/* Adds a whole file to `contents`. Fails with EFBIG past `limit` bytes. Works in /proc too. */
bool th_read_file(const char *path, size_t limit, th_buffer *contents);

/* Writes a file so that readers see the old one or the new one, by way of NAME.tmp. With `durable`,
 * it is on the disk at the return. */
bool th_replace_file(const char *folder, const char *name, const void *data, size_t bytes,
                     bool durable);

/* Removes a file; one that is not there counts as removed. */
bool th_remove_file(const char *path);

typedef struct th_names {
    struct dirent **entries;
    size_t count;
} th_names;

/* Lists a folder in byte order, without "." and "..". A missing folder is empty. */
bool th_list_folder(const char *path, th_names *names);
const char *th_name_at(const th_names *names, size_t index);
void th_names_free(th_names *names);

/* The bytes that this user may still write on the file system of `path`. */
bool th_free_space(const char *path, uint64_t *bytes);

#endif
