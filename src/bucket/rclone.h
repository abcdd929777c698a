/* Calling rclone: its settings for each kind of address, and what its failures mean. Keys reach it
 * only through the environment or its own configuration, and are taken out of what it says. */
#ifndef TH_BUCKET_RCLONE_H
#define TH_BUCKET_RCLONE_H

#include <stdatomic.h>

#include "system/files.h"

/* A place in a bucket, and how to deal with it. Several threads may use one. */
typedef struct th_store {
    th_path address;              /* as th_clean_address gives it */
    char *const *variables;       /* from th_capture_variables */
    int64_t timeout_ns;           /* for a connection that has gone silent */
    int64_t patience_ns;          /* how long a failure that may pass is tried again */
    const atomic_bool *cancelled; /* or NULL */
} th_store;

typedef struct th_rclone_call {
    const char *action;   /* for the message "can't ACTION ADDRESS" */
    const char *words[8]; /* ends with NULL */
    const char *input;    /* or NULL */
    th_buffer *output;    /* or NULL */
    bool may_be_missing;  /* a folder that has yet to be made is no failure */
} th_rclone_call;

/* Once the store has its address: takes rclone's environment from the process's, which other
 * threads can't safely read later. It lasts until th_free_all of `owned`. */
bool th_capture_variables(th_store *store, th_buffer *owned, th_error *error);

/* rclone's own name for what lies there. One that ends with a slash saves a request. */
th_path th_rclone_place(const th_store *store, const char *name);

/* The message has the cause and the remedy. */
bool th_call_rclone(const th_store *store, th_rclone_call call, th_error *error);

#endif
