/* The training state that the program named. */
#ifndef TH_CHECKPOINT_STATE_H
#define TH_CHECKPOINT_STATE_H

#include <trainhooks/state.h>

#include "control/group.h"
#include "formats/tensors.h"

typedef struct th_state {
    th_tensors kept;
    th_provider **providers;
    size_t provider_count;
    json_t *indices; /* of providers: by NAME, and by FOLDER/ for one that lies in that folder */
    bool has_rank_files; /* some rank has per-rank state */
} th_state;

/* As th_keep and th_provide. */
bool th_state_keep(th_state *state, const th_tensor *tensor, th_error *error);
bool th_state_provide(th_state *state, const th_provider *provider, th_error *error);

/* Lists the shared and the per-rank tensors as they are now, laid out for files. Every provider
 * is asked even after one has failed, since other ranks may wait for this one in its `list`. */
bool th_list_state(const th_state *state, th_tensors *shared, th_tensors *own, th_error *error);

/* Adds one provider's tensors. */
bool th_list_provider(const th_provider *provider, th_tensors *tensors, th_error *error);

/* The provider whose name is the prefix of a stored tensor's, or NULL. */
const th_provider *th_provider_of(const th_state *state, const char *name);

/* Adds to `own`, as th_tensor, the tensors that have data and lie below `prefix`, named from there.
 * `tensors` is sorted by name. A NULL prefix takes all. */
void th_tensors_below(const char *prefix, const th_tensors *tensors, th_buffer *own);

/* These call a provider with such a list. */
bool th_check_provider(const th_provider *provider, const th_buffer *own, th_origin origin,
                       th_error *error);
bool th_restore_provider(const th_provider *provider, const th_buffer *own, th_error *error);

/* Checks the names, and that the ranks keep the same shared state, and have the same
 * `lines`, to which it adds. Collective. */
bool th_check_state(th_state *state, th_group *group, th_buffer *lines, th_error *error);

/* Gives every rank the shared state of `root`. Collective. */
bool th_broadcast_state(const th_state *state, th_group *group, int root, th_error *error);

void th_state_free(th_state *state);

#endif
