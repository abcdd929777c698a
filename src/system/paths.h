/* Paths as people type them. */
#ifndef TH_SYSTEM_PATHS_H
#define TH_SYSTEM_PATHS_H

#include "system/files.h"

/* Drops spaces and quotes around a path and slashes after it, and expands a leading ~. Refuses what
 * a shell should have dealt with and we can't. The message doesn't name the path. */
bool th_clean_path(const char *typed, th_path *path, th_error *error);

/* The same text for all paths to one place, whether or not anything is there yet. An address
 * in a bucket stays as it is. */
th_path th_place_of(const char *path);

/* Of an absolute path. */
th_path th_parent_of(const char *path);

bool th_is_same_place(const char *left, const char *right);

#endif
