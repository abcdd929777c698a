/* From a checkpoint's files into the program's state. Both calls are collective. */
#ifndef TH_CHECKPOINT_LOADING_H
#define TH_CHECKPOINT_LOADING_H

#include "checkpoint/reader.h"
#include "checkpoint/state.h"
#include "options/settings.h"

typedef struct th_loader {
    const th_settings *settings;
    const th_state *state;
    th_group *group;
} th_loader;

/* Providers get their state only when every rank has verified all of its files. */
th_verdict th_load_checkpoint(const th_loader *loader, const th_checkpoint_reader *reader,
                              th_error *error);

/* Loads only the weights. */
th_verdict th_load_weights(const th_loader *loader, const th_checkpoint_reader *reader,
                           th_error *error);

#endif
