/* Which tensors are frozen. The program's word only says where to look: a tensor counts while it
 * has the very content that it had when this launch first saw it. */
#ifndef TH_CHECKPOINT_FROZEN_H
#define TH_CHECKPOINT_FROZEN_H

#include "checkpoint/reader.h"
#include "checkpoint/state.h"

/* Starts as zeros, apart from the first three fields. */
typedef struct th_frozen {
    const th_state *state;
    th_group *group;
    bool leaves_out; /* keep_frozen is off */

    /* By name, with their digests. Those that are `left_out` are the base: the program made them so
     * before any checkpoint was loaded, and so would again. They have fingerprints. */
    th_tensors first_seen;
} th_frozen;

/* On a fresh start: takes the frozen tensors as the base, if they are to be left out. Collective.
 */
bool th_take_base(th_frozen *frozen, th_error *error);

/* Before a checkpoint is loaded: does the same, unless only its weights are wanted, and fails
 * unless the program has the tensors that it left out, apart from the list `skipped`. Collective.
 */
bool th_check_base(th_frozen *frozen, const th_checkpoint_reader *reader, bool weights_only,
                   const char *skipped, th_error *error);

/* For a save: leaves `frozen` set on the tensors that are unchanged, and sets `left_out` and the
 * fingerprint on those that need not be stored. A trial hashes only those that are new. */
bool th_find_unchanged(th_frozen *frozen, th_tensors *shared, bool is_trial, th_error *error);

#endif
