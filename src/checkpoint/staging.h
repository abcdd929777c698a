/* The memory through which a save's bytes pass from the loop to the saver thread.
 *
 * It is a ring. Where it holds the whole state, the loop only copies. Where memory is short it is
 * smaller, and the loop waits for the disk. The saver never touches the program's own memory, so it
 * can be left behind if it gets stuck. */
#ifndef TH_CHECKPOINT_STAGING_H
#define TH_CHECKPOINT_STAGING_H

#include "control/group.h"
#include "system/threads.h"

typedef struct th_staging {
    char *memory;
    size_t capacity;
    th_job *saver; /* the fields below are inside its monitor */
    uint64_t filled;
    uint64_t drained;
    bool cancelled;

    uint64_t put; /* the loop's own count, which `filled` follows */
} th_staging;

/* Gets ready for a stream of `bytes`, with at most `most` bytes of memory. With 0 it takes room for
 * all if the host has that for all of its ranks. The saver must not be running. Collective. */
bool th_staging_prepare(th_staging *staging, uint64_t bytes, uint64_t most, th_group *group,
                        th_error *error);

/* The loop's side. Each call that can fail does so if the stream was cancelled, or the saver is
 * stuck. A stream that fits can also be written in place, with `put` set to its length. */

/* Adds `bytes` from `data`, or zeros if that is NULL. */
bool th_staging_put(th_staging *staging, const void *data, uint64_t bytes);

/* Lets the saver have all that was added. */
void th_staging_publish(th_staging *staging);

/* The saver's side. Waits for the next whole blocks, at most `most` bytes, and gives their size.
 * Returns NULL if the stream was cancelled. */
const char *th_staging_take(th_staging *staging, uint64_t most, size_t *bytes);
void th_staging_release(th_staging *staging, size_t bytes);

/* On the saver's side, before a stream: makes all pages exist, unless it is cancelled first. */
void th_staging_warm(th_staging *staging);

/* Either side. */
void th_staging_cancel(th_staging *staging);

void th_staging_free(th_staging *staging);

#endif
