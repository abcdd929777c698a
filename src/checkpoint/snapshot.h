/* One rank's share of a save: its tensors are copied on the loop's thread, and written on the
 * saver's. */
#ifndef TH_CHECKPOINT_SNAPSHOT_H
#define TH_CHECKPOINT_SNAPSHOT_H

#include "checkpoint/staging.h"
#include "formats/manifest.h"
#include "formats/tensors.h"

typedef struct th_snapshot_file {
    th_file_name name;
    th_tensors tensors;
    th_file_seal seal; /* set by th_snapshot_write */
} th_snapshot_file;

typedef struct th_snapshot {
    th_staging staging;
    th_snapshot_file files[2]; /* the shared state on rank 0, then this rank's own */
    size_t file_count;
} th_snapshot;

/* Forgets the last save's files, and keeps the staging. */
void th_snapshot_clear(th_snapshot *snapshot);

/* Adds a file, for the caller to fill with tensors that are laid out. */
th_tensors *th_snapshot_add_file(th_snapshot *snapshot, const char *name);

/* The size of the stream that the files' data makes. */
uint64_t th_snapshot_bytes(const th_snapshot *snapshot);

/* Copies one tensor to host memory, through its provider if that has `copy`. */
bool th_copy_tensor(const th_stored *item, void *destination, th_error *error);

typedef enum th_copy_result {
    TH_COPIED,
    TH_SAVER_GAVE_UP,
    TH_PROVIDER_FAILED
} th_copy_result;

/* On the loop's thread, while the saver runs th_snapshot_write. */
th_copy_result th_snapshot_copy(th_snapshot *snapshot, th_error *error);

/* On the saver's thread: makes the checkpoint's folder, and returns when the files are durable. */
bool th_snapshot_write(th_snapshot *snapshot, const char *checkpoint, th_error *error);

#endif
