/* What a run's place in a bucket holds, and the names of its objects. docs/buckets.md has the
 * layout. Every name has a stamp of the launch that made it, so no launch writes another's object.
 * The index with the highest stamp says which objects make up the run folder:
 *
 *     "checkpoints": {FOLDER: {"manifest", "data", "frozen": where those are,
 *                              "manifest_key", "data_key", "frozen_key": digests of them,
 *                              "permanent": true, if it is}}
 *     "logs": {FILE: {SERIES: the offset up to which the segments of that series count}}
 *     "earlier_launches": [those that sent the same index before]
 */
#ifndef TH_BUCKET_CONTENTS_H
#define TH_BUCKET_CONTENTS_H

#include "bucket/store.h"
#include "formats/manifest.h"

#define TH_INDEX_VERSION 1
#define TH_LAUNCHES_FOLDER "launches"
#define TH_EARLIER_LAUNCHES "earlier_launches"

/* NUMBER-RANDOM for a launch, and NUMBER-RANDOM-ROUND for what it sends. Later ones sort higher. */
typedef struct th_stamp {
    char text[32];
} th_stamp;

/* `previous` is empty for the first. */
th_stamp th_next_launch(th_stamp previous);
th_stamp th_round_stamp(th_stamp launch, int64_t round);

/* The launch whose stamp is in the name, or an empty one. */
th_stamp th_launch_in(const char *name);

/* launches/STAMP.KIND, where the kind is lease, index, or a request's name. */
th_path th_launch_object(th_stamp stamp, const char *kind);

/* The highest stamp of that kind among the objects, or an empty one. */
th_stamp th_latest_stamp(json_t *objects, const char *kind);

/* Of its text, for the index. */
th_stamp th_key_of(const void *data, size_t bytes);

/* Whether a path in a run folder is that of a checkpoint, superseded or not, and whether it is that
 * of a log. Nothing else is mirrored. */
bool th_is_checkpoint_path(const char *path, int64_t *step);
bool th_is_log_path(const char *path);
bool th_is_superseded_path(const char *path);

/* Whether a name at the top of a run folder is ours, and not the program's. */
bool th_is_library_name(const char *name);

/* Adds the paths of those two kinds that exist in a folder to two sets. */
bool th_scan_run_folder(const char *folder, json_t *checkpoints, json_t *logs, th_error *error);

/* The object that has a file of a checkpoint, by its entry in the index. */
th_path th_data_object(const json_t *entry, const th_data_file *file);

/* A piece of a log, in the object FILE.OFFSET.SERIES.CRC. */
typedef struct th_segment {
    char log[256];
    uint64_t offset;
    uint64_t bytes;
    th_stamp series;
    uint32_t crc;
} th_segment;

th_path th_segment_object(const th_segment *segment);

/* Whether the log in this folder has the segment's bytes in their place. */
bool th_has_segment(const char *folder, const th_segment *segment);

typedef struct th_contents {
    json_t *objects; /* with their sizes */
    th_stamp stamp;  /* of the index, or empty if there is none */
    json_t *index;
} th_contents;

/* Adds the objects that may be the run's to the set. */
bool th_list_objects(const th_store *store, json_t *objects, th_error *error);

/* Lists the place, and reads its index. `contents` starts as zeros or as an earlier call left it.
 */
bool th_read_contents(const th_store *store, th_contents *contents, th_error *error);

/* Fills a buffer with the segments that count, by log and offset. */
void th_list_segments(const th_contents *contents, th_buffer *segments);

/* The set of objects that this launch or an earlier one has made, and that nothing needs. */
json_t *th_find_garbage(const th_contents *contents, th_stamp launch);

void th_contents_free(th_contents *contents);

#endif
