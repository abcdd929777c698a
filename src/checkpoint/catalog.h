/* The checkpoints in a run folder: which exist and which are best, and their commit and deletion.
 */
#ifndef TH_CHECKPOINT_CATALOG_H
#define TH_CHECKPOINT_CATALOG_H

#include <trainhooks/hook_support.h>

#include "checkpoint/reader.h"
#include "folder/superseded.h"
#include "formats/manifest.h"

#define TH_CHECKPOINTS_FOLDER "checkpoints"

/* A step's folder that has a manifest. */
typedef struct th_listed {
    int64_t step;
    bool sound; /* its manifest is; the other files are checked when they are read */
    bool permanent;
    double score;   /* NaN where it has none */
    json_t *scores; /* by metric */
} th_listed;

typedef struct th_catalog {
    th_path folder;
    th_goal goal;
    char recorded_goal[TH_MAX_NAME + 1]; /* the newest that a manifest was ranked by */
    th_buffer storage;
    th_listed *items; /* oldest first */
    size_t count;
} th_catalog;

/* Reads every manifest, and changes nothing. Fails on a read error or a later format. The catalog
 * starts as {0} or as an earlier scan left it, and borrows the goal's text. */
bool th_catalog_scan(th_catalog *catalog, const char *run_folder, th_goal goal, th_error *error);

/* The same for a reader, who ranks by the run's own goal. */
bool th_catalog_scan_as_recorded(th_catalog *catalog, const char *run_folder, th_error *error);

/* Ranks by another goal from now on. */
void th_catalog_set_goal(th_catalog *catalog, th_goal goal);

/* Opens the newest checkpoint whose manifest is sound. Without one, the manifest is empty. Fails on
 * a read error or a later format. `reader` starts as zeros; close it whatever the result. */
bool th_open_newest(const char *run_folder, th_checkpoint_reader *reader, th_error *error);

th_path th_catalog_path(const th_catalog *catalog, int64_t step);
const th_listed *th_catalog_find(const th_catalog *catalog, int64_t step);

static inline bool th_is_better(bool maximize, double score, double other) {
    return maximize ? score > other : score < other;
}

/* The best scored checkpoint that ranks after `previous` (NULL for the very best), or NULL. Of two
 * with one score, the older ranks first. */
const th_listed *th_catalog_next_best(const th_catalog *catalog, const th_listed *previous);

th_checkpoints th_catalog_describe(const th_catalog *catalog);

/* A checkpoint's own folder as it is, or a run's newest or best checkpoint. */
bool th_find_checkpoint(const char *folder, bool best, th_path *found, th_error *error);

/* Makes a checkpoint's folder, marked as unfinished. The commit turns that mark into the manifest,
 * and a deletion turns it back, so weights with neither are none of our leftovers. */
bool th_begin_checkpoint(const char *checkpoint);

/* Writes the manifest, durably, once the files that it seals are durable. After a failure it may
 * be in place all the same, and is then listed. */
bool th_catalog_commit(th_catalog *catalog, const th_manifest *manifest, th_error *error);

/* Deletes a listed checkpoint, and takes it off the list. */
bool th_catalog_delete(th_catalog *catalog, size_t index, th_error *error);

/* Supersedes the checkpoints past `step` (all of them for -1), also those that have lost their
 * manifest, and clears what unfinished saves left. It can be killed and repeated. */
bool th_catalog_rewind(th_catalog *catalog, int64_t step, th_superseded *superseded,
                       th_error *error);

/* Deletes what an unfinished save or deletion left, of this step or, with TH_UNSET, of any. */
bool th_catalog_clear_unfinished(th_catalog *catalog, int64_t step, th_error *error);

void th_catalog_free(th_catalog *catalog);

#endif
