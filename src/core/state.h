/* The training state that the program named, and the hooks' own small state. */
#ifndef TH_CORE_STATE_H
#define TH_CORE_STATE_H

#include <trainhooks/state.h>

#include "formats/manifest.h"
#include "formats/tensors.h"

typedef struct th_remembered {
    char *key;
    const void *data;
    size_t bytes;
} th_remembered;

typedef struct th_state {
    th_tensors kept;
    th_provider **providers;
    size_t provider_count;
    json_t *indices; /* of providers: by NAME, and by FOLDER/ for one that lies in that folder */
    th_buffer remembered; /* of th_remembered */
    bool has_rank_files;  /* some rank has per-rank state */
} th_state;

/* Lists the shared or the per-rank tensors as they are now, laid out for a file. Every provider
 * is asked even after one has failed, since other ranks may wait for this one in its `list`. */
bool th_list_state(const th_state *state, bool per_rank, th_tensors *tensors, th_error *error);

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

/* Checks the names, and that the ranks keep the same shared state. Collective. */
bool th_check_state(th_run *run, th_error *error);

/* Gives every rank the shared state of broadcast_root. Collective. */
bool th_broadcast_state(th_run *run, th_error *error);

/* The remembered state, as a manifest holds it. */
json_t *th_remembered_json(const th_state *state);

void th_state_free(th_state *state);

#endif
