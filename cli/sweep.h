/* Runs side by side: their order by score, and the hyperparameters that tell them apart. */
#ifndef TH_CLI_SWEEP_H
#define TH_CLI_SWEEP_H

#include "folder.h"
#include "parameters.h"

typedef struct sweep_run {
    const char *folder;
    th_status status;
    /* The program's latest, with the options that define an experiment, such as the seed. */
    json_t *hyperparameters;
    bool maximizes;
    size_t place;       /* on the command line */
    size_t score_place; /* that of the first run with the same kind of score, once ranked */
} sweep_run;

typedef struct sweep {
    sweep_run *runs; /* with room for every folder */
    size_t count;
} sweep;

/* Borrows `folder`. Fails as read_run_status does. */
bool add_to_sweep(sweep *self, const char *folder, th_error *error);

/* Best first. Runs that are scored by another metric or direction come as a group of their own, and
 * those with no score last. Ties keep their order. */
void rank_sweep(sweep *self);

/* A new object, with their names as keys. A run that has recorded nothing yet differs from none. */
json_t *differing_hyperparameters(const sweep *self);

void free_sweep(sweep *self);

#endif
