/* A fresh start: every rank takes the root's shared state, apart from shards. */
#ifndef TH_CHECKPOINT_BROADCAST_H
#define TH_CHECKPOINT_BROADCAST_H

#include "checkpoint/state.h"

/* Collective. */
bool th_broadcast_state(const th_state *state, th_group *group, int root, th_error *error);

#endif
