/* The checkpoints in a run folder: which exist, which are best, and which may go. */
#ifndef TH_CHECKPOINT_CATALOG_H
#define TH_CHECKPOINT_CATALOG_H

#include <trainhooks/hook_support.h>

#include "folder/superseded.h"
#include "formats/manifest.h"

#define TH_CHECKPOINTS_FOLDER "checkpoints"

/* A step's folder that has a manifest. */
typedef struct th_listed {
    int64_t step;
    bool sound; /* its manifest is; the other files are checked when they are read */
    bool permanent;
    double score; /* NaN where it has none */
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

th_path th_catalog_path(const th_catalog *catalog, int64_t step);
const th_listed *th_catalog_find(const th_catalog *catalog, int64_t step);

/* The best scored checkpoint that ranks after `previous` (NULL for the very best), or NULL. Of two
 * with one score, the older ranks first. */
const th_listed *th_catalog_next_best(const th_catalog *catalog, const th_listed *previous);

th_checkpoints th_catalog_describe(const th_catalog *catalog);

/* A checkpoint's own folder as it is, or a run's newest or best checkpoint. */
bool th_find_checkpoint(const char *folder, bool best, th_path *found, th_error *error);

/* The scores to beat, best first. The loop keeps them, since a save's thread has the catalog. */
typedef struct th_leaders {
    th_goal goal;
    int64_t places;
    th_buffer scores;
} th_leaders;

bool th_would_lead(const th_leaders *leaders, double score);
void th_add_leader(th_leaders *leaders, double score);
void th_find_leaders(th_leaders *leaders, const th_catalog *catalog);

/* Writes the manifest, durably, once the files that it seals are durable. After a failure it may
 * be in place all the same, and is then listed. */
bool th_catalog_commit(th_catalog *catalog, const th_manifest *manifest, th_error *error);

typedef struct th_retention {
    int64_t keep_last;
    int64_t keep_best;
    int64_t last_finite_step; /* the newest checkpoint before this step is known to be healthy */
} th_retention;

/* Deletes the checkpoints that no rule keeps. It goes on past one that can't be deleted. */
bool th_catalog_prune(th_catalog *catalog, th_retention retention, th_error *error);

/* Sets aside the checkpoints past `step` (all of them for -1), and clears what unfinished saves
 * left. It can be killed and repeated. */
bool th_catalog_rewind(th_catalog *catalog, int64_t step, th_superseded *superseded,
                       th_error *error);

/* Deletes what a save of this step left, unless it has a manifest. */
bool th_catalog_clear_unfinished(th_catalog *catalog, int64_t step, th_error *error);

void th_catalog_free(th_catalog *catalog);

#endif
