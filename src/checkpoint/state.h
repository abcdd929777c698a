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
} th_state;

/* As th_keep and th_provide. */
bool th_state_keep(th_state *state, const th_tensor *tensor, th_error *error);
bool th_state_provide(th_state *state, const th_provider *provider, th_error *error);

/* Lists the shared and the per-rank tensors as they are now, by name. Every provider
 * is asked even after one has failed, since other ranks may wait for this one in its `list`. */
bool th_list_state(const th_state *state, th_tensors *shared, th_tensors *own, th_error *error);

/* Adds one provider's tensors. */
bool th_list_provider(const th_provider *provider, th_tensors *tensors, th_error *error);

/* The provider whose name is the prefix of a stored tensor's, or NULL. */
const th_provider *th_provider_of(const th_state *state, const char *name);

/* Checks the names, and that the ranks keep the same shared state, and have the same
 * `lines`, to which it adds. Collective. */
bool th_check_state(th_state *state, th_group *group, th_buffer *lines, th_error *error);

void th_state_free(th_state *state);

#endif
