/* Which of a working copy's checkpoints go up in a round, and which the bucket keeps. */
#ifndef TH_BUCKET_SELECTION_H
#define TH_BUCKET_SELECTION_H

#include "bucket/contents.h"

typedef struct th_selection {
    const char *folder;
    const json_t *before; /* the index's checkpoints */
    th_stamp stamp;       /* of the round */
    int64_t keep_last;
    int64_t rewound_to; /* the lowest step that the folder went back to since, or INT64_MAX */
    bool only_newest;
    bool only_rank_zero; /* leaves out a checkpoint that has other ranks' files */

    /* The caller gives three empty JSON objects. */
    json_t *after;     /* the next index's checkpoints */
    json_t *files;     /* object: [rank, path in that rank's folder] */
    json_t *manifests; /* object: its text */
} th_selection;

/* `found` is the set of checkpoints' paths in the folder. The newest goes up, and all that are kept
 * for another reason than being recent. The bucket drops what the folder has dropped, once it has
 * keep_last newer ones. */
bool th_select_checkpoints(th_selection *selection, json_t *found, th_error *error);

#endif
