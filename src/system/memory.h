/* How much memory is left, and large blocks of it. */
#ifndef TH_SYSTEM_MEMORY_H
#define TH_SYSTEM_MEMORY_H

#include <trainhooks/base.h>

/* In these two `root` is "", or a folder that stands in for / in tests. Both count the file cache
 * as free, and return UINT64_MAX where they find no figure. */

/* The bytes left under the tightest limit of this process's cgroup and its parents. */
uint64_t th_cgroup_memory_left(const char *root);

/* The lesser of that and what the host has. */
uint64_t th_memory_left(const char *root);

/* Reads the number after `key` at the start of a line, as in /proc/meminfo. With an empty key,
 * reads the file's first number. */
bool th_read_figure(const char *path, const char *key, uint64_t *value);

/* Page-aligned memory that a forked child doesn't get. Returns NULL on failure. */
char *th_map_memory(size_t bytes);
void th_unmap(char *memory, size_t bytes);

/* For memory that is about to be written for the first time, which then faults in faster. */
void th_prefer_huge_pages(void *memory, size_t bytes);

/* As memcpy, for a copy that won't be read soon: large ones leave the processor's cache alone. */
void th_copy_past_cache(char *destination, const char *source, size_t bytes);

#endif
