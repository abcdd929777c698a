/* The lock that keeps a run folder to one live job. The kernel drops it when the process dies. */
#ifndef TH_FOLDER_LOCK_H
#define TH_FOLDER_LOCK_H

#include <trainhooks/base.h>

#define TH_LOCK_FILE ".lock"
#define TH_BUSY_REMEDY "stop that job, or give this one another dir"

typedef enum th_lock_result {
    TH_LOCK_TAKEN,
    TH_LOCK_UNSUPPORTED, /* the file system has no locks */
    TH_LOCK_BUSY,
    TH_LOCK_ERROR
} th_lock_result;

/* Sets `file` to the descriptor that holds the lock, or to -1; close it to let go. A forked child
 * must close its copy. Every result but TH_LOCK_TAKEN comes with a message. */
th_lock_result th_lock_folder(const char *folder, int *file, th_error *error);

/* Who signed the lock last, as "process 7 on node3". Empty where that is unknown. */
typedef struct th_holder {
    char text[128];
    char token[32]; /* tells apart containers that have the same host name and process id */
    bool held;      /* it had a lock to sign */
} th_holder;

/* `held` is false where the file system has no locks. */
void th_sign_lock(const char *folder, bool held);
th_holder th_read_holder(const char *folder);

/* Whether `now` is known, and is another than `before`. */
bool th_has_changed_hands(const th_holder *before, const th_holder *now);
bool th_is_on_another_host(const th_holder *holder);

/* Whether a live process holds the lock. It takes nothing and writes nothing. */
bool th_is_locked(const char *folder);

/* This host's name, cut to fit. */
void th_host_name(char *name, size_t capacity);

#endif
