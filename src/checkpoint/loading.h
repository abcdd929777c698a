/* From a checkpoint's files into the program's state. Both calls are collective. */
#ifndef TH_CHECKPOINT_LOADING_H
#define TH_CHECKPOINT_LOADING_H

#include "checkpoint/frozen.h"
#include "checkpoint/reader.h"
#include "checkpoint/state.h"
#include "options/settings.h"

typedef struct th_loader {
    const th_settings *settings;
    const th_state *state;
    th_group *group;
    th_frozen *frozen;
} th_loader;

/* No memory is overwritten until every rank has found its names and shapes to fit, and no provider
 * is restored until every rank has verified all that it read. */
th_verdict th_load_checkpoint(const th_loader *loader, const th_checkpoint_reader *reader,
                              th_error *error);

/* Loads only the weights. */
th_verdict th_load_weights(const th_loader *loader, const th_checkpoint_reader *reader,
                           th_error *error);

#endif
