/* The only code of a save that reads the program's memory: to copy it, or to hash it. */
#ifndef TH_CHECKPOINT_COPYING_H
#define TH_CHECKPOINT_COPYING_H

#include "formats/tensors.h"
#include "system/threads.h"

/* Copies one listed tensor to host memory, through its provider if it is not there. */
bool th_copy_tensor(const th_stored *item, void *destination, th_error *error);

/* A list of such work. It starts as zeros. */
typedef struct th_copies {
    th_buffer on_host; /* any thread may take these */
    th_buffer by_provider;
    uint64_t host_bytes;
    atomic_size_t taken;
} th_copies;

/* A piece of a listed tensor. */
void th_add_copy(th_copies *copies, const th_stored *piece, char *destination);

/* These set the item's `digest`, and the second also its `fingerprint`. */
void th_add_digest(th_copies *copies, th_stored *item);
void th_add_fingerprint(th_copies *copies, th_stored *item);

/* Does it all now, with host memory on several threads, and empties the list. */
bool th_do_copies(th_copies *copies, th_error *error);

/* Work that goes on beside the next step. It starts as zeros, apart from `done` and `user`. */
typedef struct th_late_copies {
    void (*done)(void *user, bool succeeded); /* called once, on any thread */
    void *user;
    th_copies copies;

    bool running; /* until it is fenced */
    bool failed;  /* and why; to be read after the fence */
    th_error error;
    th_buffer probes;
    atomic_size_t unfinished;
    pthread_t thread;
} th_late_copies;

/* A tensor in host memory that is seen to change before the work is done makes it fail. */
void th_start_late_copies(th_late_copies *late);

/* Helps with what is left, and returns when the program's memory is no longer read. */
void th_fence_late_copies(th_late_copies *late);

#endif
