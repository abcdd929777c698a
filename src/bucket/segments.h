/* Cuts what a working copy's logs have gained into segments. */
#ifndef TH_BUCKET_SEGMENTS_H
#define TH_BUCKET_SEGMENTS_H

#include "bucket/contents.h"

typedef struct th_cutting {
    const char *folder;
    const char *outgoing; /* gets a file for each new segment */
    const th_contents *contents;
    th_stamp stamp; /* of the round */
    /* A series that began before this is not continued: past its end the bucket may have segments
     * of a failed round, or ones that no longer count. */
    th_stamp oldest_open;

    json_t *logs;    /* as in the index, and is brought up to date */
    json_t *objects; /* gets the new segments, with their sizes */
    bool has_dropped;
} th_cutting;

/* `found` is the set of logs' paths in the folder. A segment ends with a whole record. Segments
 * that a log no longer has, as after a resume, are dropped. */
bool th_cut_segments(th_cutting *cutting, json_t *found, th_error *error);

#endif
