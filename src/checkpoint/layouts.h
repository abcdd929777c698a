/* Who holds which box of each sharded tensor. Tensors that are split alike share a layout, and the
 * ranks exchange their boxes once for each layout. */
#ifndef TH_CHECKPOINT_LAYOUTS_H
#define TH_CHECKPOINT_LAYOUTS_H

#include "checkpoint/roster.h"

/* Sets the last four fields of the sharded entries, and on rank 0 adds the layouts to `index`.
 * Fails on a gap or an overlap. Collective. */
bool th_find_layouts(th_roster *roster, th_group *group, json_t **index, th_error *error);

#endif
