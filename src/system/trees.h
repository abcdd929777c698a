/* Trees of files that can be made again, so nothing here is synced. Parents are made as needed. A
 * call that fails returns false and leaves errno set. */
#ifndef TH_SYSTEM_TREES_H
#define TH_SYSTEM_TREES_H

#include "system/files.h"

/* Removes a file, or a folder with all below it. Links are not followed. */
bool th_remove_tree(const char *path);

/* Returns a descriptor to write with, or -1. A file that was there is cut to `kept_bytes`. */
int th_open_new_file(const char *path, uint64_t kept_bytes);
bool th_write_new_file(const char *path, const void *data, size_t bytes);

/* A hard link, which takes the place of what was there. */
bool th_link_file(const char *existing, const char *path);

/* Adds a range of one file to the end of another, which exists. */
bool th_append_range(const char *path, uint64_t offset, uint64_t bytes, const char *destination);

/* Gives the checksum of a range, by a function that continues one from 0. */
bool th_sum_range(const char *path, uint64_t offset, uint64_t bytes,
                  uint32_t (*add)(uint32_t sum, const void *data, size_t bytes), uint32_t *sum);

/* A link to a folder is none. */
bool th_is_plain_folder(const char *path);

#endif
