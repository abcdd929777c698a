/* One rank's share of a save: its pieces are copied out of the program's memory, and written on the
 * saver's thread. */
#ifndef TH_CHECKPOINT_SNAPSHOT_H
#define TH_CHECKPOINT_SNAPSHOT_H

#include "checkpoint/catalog.h"
#include "checkpoint/plan.h"
#include "checkpoint/staging.h"

typedef struct th_snapshot {
    th_staging staging;
    th_plan plan;
    th_late_copies late;
    th_data_file files[TH_FILE_KINDS]; /* th_snapshot_write sets their seals */
    size_t file_count;

    /* The steps of the checkpoints from which the frozen file is reused. The first is TH_UNSET if
     * that is to be written. */
    int64_t link_step;
    int64_t spare_step;
} th_snapshot;

/* After the plan is made: lists this rank's files. `newest` is the last checkpoint's manifest, or
 * NULL. Two checkpoints in a row share no file, unless `stands_alone` says that the older goes. */
void th_snapshot_list_files(th_snapshot *snapshot, int rank, const th_manifest *newest,
                            bool stands_alone);

/* The size of the stream that the data of the files makes, apart from a reused one. */
uint64_t th_snapshot_bytes(const th_snapshot *snapshot);

typedef enum th_copy_result {
    TH_COPIED,
    TH_SAVER_GAVE_UP,
    TH_PROVIDER_FAILED
} th_copy_result;

/* On the loop's thread, while the saver runs th_snapshot_write. If the staging has room for all,
 * the late tensors are copied after the return, until `late` is fenced. */
th_copy_result th_snapshot_copy(th_snapshot *snapshot, th_error *error);

/* On the saver's thread: makes the checkpoint's folder, and returns when the files are durable. */
bool th_snapshot_write(th_snapshot *snapshot, const th_catalog *catalog, int64_t step,
                       th_error *error);

#endif
