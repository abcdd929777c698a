/* Public structs start with their size, so that a program and the library can be of different ages.
 */
#ifndef TH_SYSTEM_SIZED_STRUCTS_H
#define TH_SYSTEM_SIZED_STRUCTS_H

#include <trainhooks/base.h>

/* Copies the caller's struct into ours, whose other fields become zero. Fails for NULL, and for a
 * struct that sets fields which this release doesn't know. `type` is for the message. */
bool th_copy_sized(void *ours, size_t our_size, const void *theirs, const char *type,
                   th_error *error);

#endif
