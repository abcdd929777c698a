/* Where a launch's state comes from. Rank 0 picks, and every rank loads and verifies. */
#ifndef TH_CHECKPOINT_CHOICE_H
#define TH_CHECKPOINT_CHOICE_H

#include "checkpoint/catalog.h"
#include "checkpoint/loading.h"

typedef struct th_choice {
    bool resumed;        /* `reader` is a checkpoint's; if not, its path is the weights' or empty */
    bool own;            /* it is in this run's folder */
    bool named;          /* start_from chose it */
    bool start_is_spent; /* start_from took effect in an earlier launch */
    bool has_base;       /* a fresh start was made, for the frozen tensors that were not kept */
    th_checkpoint_reader reader;
} th_choice;

/* The same text for all paths to one start_from. A word or a step stays as it is. */
th_path th_start_place(const th_settings *settings, const char *name);

/* Fills in rank 0's catalog. Then loads the newest whole checkpoint, or the one that start_from
 * names. With neither, broadcasts the state and loads weights_from. Changes nothing on the disk.
 * `choice` starts as zeros; close its reader whatever the result. Collective. */
bool th_choose_and_load(const th_loader *loader, th_catalog *catalog, th_choice *choice,
                        th_error *error);

/* Loads the checkpoint that rank 0 chose once more. It may be in a bucket. Collective. */
bool th_load_again(const th_loader *loader, const char *source, th_error *error);

#endif
