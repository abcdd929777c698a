/* Which checkpoints are kept. */
#ifndef TH_CHECKPOINT_RETENTION_H
#define TH_CHECKPOINT_RETENTION_H

#include "checkpoint/catalog.h"

/* The scores to beat, best first. The loop keeps them, since a save's thread has the catalog. */
typedef struct th_leaders {
    const th_goal *goal;
    int64_t places;
    th_buffer scores;
} th_leaders;

bool th_would_lead(const th_leaders *leaders, double score);
void th_add_leader(th_leaders *leaders, double score);
void th_find_leaders(th_leaders *leaders, const th_catalog *catalog);

typedef struct th_retention {
    int64_t keep_last;
    int64_t keep_best;
    int64_t last_finite_step; /* the newest checkpoint before this step is known to be healthy */
    int64_t before_change[2]; /* the last and the best step before the run's first change, or -1 */
} th_retention;

/* Deletes the checkpoints that no rule keeps. It goes on past one that can't be deleted. */
bool th_prune(th_catalog *catalog, th_retention retention, th_error *error);

#endif
