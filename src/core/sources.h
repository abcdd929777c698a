/* Where a launch's state comes from. Rank 0 picks, and every rank loads and verifies. */
#ifndef TH_CORE_SOURCES_H
#define TH_CORE_SOURCES_H

#include "formats/manifest.h"
#include "system/files.h"

typedef struct th_source {
    bool resumed; /* there is a checkpoint, and `manifest` is its own */
    bool own;     /* it is in this run's folder */
    bool named;   /* start_from chose it */
    th_path path; /* of the checkpoint, or of the weights, or empty */
    th_manifest manifest;
} th_source;

/* Loads the newest whole checkpoint, or the one that start_from names. With neither, broadcasts the
 * state and loads weights_from. Changes nothing on the disk. Collective. */
bool th_load_source(th_run *run, th_source *source, th_error *error);

#endif
