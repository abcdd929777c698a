/* Keeps a run folder to one job, also where the lock alone can't: a network file system may keep a
 * dead host's lock for minutes, give away that of a host that it can't reach, or keep each host's
 * locks to itself. A live job refreshes status.json, so that decides in those cases. */
#ifndef TH_FOLDER_LEASE_H
#define TH_FOLDER_LEASE_H

#include <stdatomic.h>

#include "folder/lock.h"

typedef struct th_patience {
    int64_t most_ns;           /* for the lock of another host that shows no sign of life */
    bool (*pause)(void *user); /* waits a moment, and returns false to give up */
    void *user;
} th_patience;

/* As th_lock_folder, for a lock in `lock_folder`. It is also TH_LOCK_BUSY while a job on another
 * host is at work in `run_folder`. */
th_lock_result th_lock_when_free(const char *lock_folder, const char *run_folder,
                                 th_patience patience, int *file, th_error *error);

/* A job's hold on its folder. A host that was cut off from the file system loses its lock without a
 * word, and may come back to a folder that a later launch has taken. Any thread may ask. */
typedef struct th_lease {
    const char *folder;
    int lock_file;        /* or -1 */
    th_holder own;        /* as the lock read on rank 0, once it was ours; or empty */
    th_holder first_seen; /* and on this rank, whose host may have an older copy */
    uint64_t inode;       /* of the folder, or 0 if this rank did not see it */
    void (*on_loss)(void *user, const char *message);
    void *user;
    _Atomic int64_t checked_ns;
    atomic_bool lost;
} th_lease;

/* Notes who has signed the lock, and which folder this is. */
void th_begin_lease(th_lease *lease, const char *folder);

/* Returns false once another job has signed the lock, or the folder was moved or deleted. Nothing
 * more may then be changed in the folder. It reads the disk. */
bool th_lease_holds(th_lease *lease);

/* The same, but it reads the disk only now and then. */
bool th_lease_held_lately(th_lease *lease);

/* Safe in a forked child, which must do so. */
void th_end_lease(th_lease *lease);

#endif
