/* One round of rank 0's uploads, which brings the bucket up to the working copy:
 *
 *     every rank's tensors -> manifests and log segments -> the index -> deletions
 *
 * The index is the commit. A kill before it leaves only objects that count for nothing. */
#ifndef TH_BUCKET_UPLOAD_H
#define TH_BUCKET_UPLOAD_H

#include "bucket/claim.h"
#include "bucket/copy.h"

/* How a round reaches the other ranks. `files` is as in th_selection. */
typedef struct th_other_ranks {
    void (*ask)(void *user, const json_t *files);
    th_verdict (*await)(void *user, th_error *error);
    void *user;
} th_other_ranks;

/* Starts as zeros, apart from the first six fields. Other threads use only the atomic ones. */
typedef struct th_uploader {
    th_copy *copy;
    th_claim *claim;
    th_store store;
    th_other_ranks others;
    _Atomic int64_t keep_last;
    _Atomic int64_t rewound_to; /* as in th_selection */

    _Atomic int64_t rewinds; /* odd while the folder is being taken back */
    _Atomic int64_t rewinds_sent;
    atomic_bool is_alone;      /* the other ranks can't be reached */
    _Atomic int64_t upload_ns; /* what a checkpoint's round takes, or 0; the index holds this */

    th_contents contents;
    int64_t rounds;
    th_stamp oldest_open;
    bool only_newest;
    bool is_tidy;
    th_error delete_failure; /* the latest, or empty */
} th_uploader;

/* TH_DAMAGED means that a checkpoint's file is not in its rank's folder. */
th_verdict th_upload_round(th_uploader *uploader, th_error *error);

/* Sends the index as it is under this launch's name, so that no earlier launch's can follow it. */
bool th_adopt_index(th_uploader *uploader, const th_store *store, th_error *error);

/* The two halves of one rank's part. The first is quick, and keeps the files from retention. */
th_verdict th_stage_tensors(const th_copy *copy, json_t *files, int rank, th_error *error);
bool th_send_staged(const th_copy *copy, const th_store *store, th_error *error);

#endif
