/* Who writes what in one save, so that each byte is written once.
 *
 * A shard is written by the rank that holds it. What several ranks hold is compared by its digests,
 * and they divide it. Where it differs, the first of them writes it as the shared tensor, and each
 * of the others as its own. */
#ifndef TH_CHECKPOINT_PLAN_H
#define TH_CHECKPOINT_PLAN_H

#include "checkpoint/copying.h"
#include "checkpoint/frozen.h"
#include "checkpoint/roster.h"

typedef enum th_plan_kind {
    TH_TRIAL_PLAN, /* only for the sizes and the checks of shards: nothing is compared */
    TH_PLAN_AT_ONCE,
    TH_PLAN_LATE /* `late` tensors that were alike before are taken to be so, until compared */
} th_plan_kind;

/* Starts as zeros, and serves one save after another. */
typedef struct th_plan {
    th_roster roster;
    th_tensors shared; /* as this rank has listed them */
    th_tensors own;

    /* This rank's pieces, laid out for its files. Each names what it is `listed` as. */
    th_tensors files[TH_FILE_KINDS];
    bool has_whole[TH_FILE_KINDS];

    json_t *index;     /* on rank 0 */
    th_buffer awaited; /* th_entry *: those that are yet to be compared, the same on all ranks */
} th_plan;

/* Lists the state and plans its save. All ranks get one result. Collective. */
bool th_make_plan(th_plan *plan, th_frozen *frozen, th_plan_kind kind, th_error *error);

/* Adds the digests that the comparison of the awaited tensors needs. */
void th_add_awaited_digests(const th_plan *plan, th_copies *copies);

/* With those done, fails if one of them differs after all. Collective. */
bool th_compare_awaited(th_plan *plan, th_group *group, th_error *error);

void th_plan_free(th_plan *plan);

#endif
