/* A local copy of a run in a bucket: an ordinary run folder, whose checkpoints' tensors are fetched
 * when they are read. It lies in LOCAL_DIR/trainhooks-UID/NAME-HASH/SLOT/NAME, where the slot is
 * "run" for a job's rank 0, "rank-N" for its others, and "read-N" for a reader. */
#ifndef TH_BUCKET_COPY_H
#define TH_BUCKET_COPY_H

#include "bucket/contents.h"
#include "control/group.h"

#define TH_JOB_SLOT "run"

/* In a slot: the files on their way. */
#define TH_INCOMING ".incoming"
#define TH_OUTGOING ".outgoing"

/* Starts as zeros, apart from `store`. */
typedef struct th_copy {
    th_store store;
    th_path slot;
    th_path folder;
    th_path folder_of_rank_zero;
    int lock_file; /* or 0 */
    int64_t opened_ns;
    json_t *checkpoints; /* as in the index */
    struct th_copy *next_open;
} th_copy;

/* The option as an absolute path, or with NULL its default. */
th_path th_local_dir(const char *given);

/* Makes the folder of a slot, below one that is private to this user. `local_dir` may be NULL. */
bool th_make_copy_folder(const char *address, const char *local_dir, const char *slot,
                         th_path *folder, th_error *error);

/* Locks that slot or, with NULL, the first reader's that is free. Close it whatever the result. */
bool th_copy_open(th_copy *copy, const char *local_dir, const char *slot, th_error *error);

/* Says what can be fetched. Any thread may call these two; the second gives a copy. */
void th_copy_set_checkpoints(th_copy *copy, const json_t *checkpoints);
json_t *th_copy_get_checkpoints(th_copy *copy);

/* Gives all ranks' copies rank 0's checkpoints and the place of its folder. Collective. */
bool th_copy_share(th_copy *copy, th_group *group, th_error *error);

/* Notes in the slot that it may have work which the bucket lacks. With NULL, that it has none. */
bool th_copy_mark(const th_copy *copy, const char *text, th_error *error);
bool th_copy_has_mark(const th_copy *copy, const char *text);

/* Empties the copies of other runs that nobody uses, unless they were marked within a week. */
void th_sweep_other_copies(const th_copy *copy);

/* Deletes the tensors in a checkpoint's folder, and leaves its manifest. */
void th_drop_tensors(const char *checkpoint);

/* Also for a forked child, which must do that and no more. */
void th_copy_unlock(th_copy *copy);
void th_copy_close(th_copy *copy);

/* This rank's name for a path in one of rank 0's copies. Any other path stays as it is. */
th_path th_path_on_this_rank(const char *path);

/* Where the files of a checkpoint in an open copy come from. */
typedef struct th_supply {
    th_store store;
    th_path slot;
    int64_t opened_ns;
    json_t *entry; /* the caller's; NULL if the bucket has no such checkpoint */
} th_supply;

/* Returns false for a folder that is in none. */
bool th_find_supply(const char *checkpoint, th_supply *supply);

#endif
