/* After a kill, the steps since the checkpoint are taken twice. If all state was kept, their losses
 * are the same both times. */
#ifndef TH_OBSERVE_REPLAY_H
#define TH_OBSERVE_REPLAY_H

#include "system/buffer.h"

#define TH_MOST_REPLAYED_STEPS 100000

typedef struct th_replay {
    int64_t start_step;
    bool is_due;      /* and not loaded yet, since the name of the loss is still to come */
    bool has_changes; /* of hyperparameters */
    bool on_gpu;      /* whose sums differ more from one run to the next */
    th_buffer first;  /* the first attempt's steps and losses */
    size_t next;

    int64_t steps;            /* compared so far */
    int64_t first_difference; /* or 0 */
    double first_values[2];   /* at that step, then and now */
    double total_size;        /* of the losses, against which a difference is measured */
    double noise;             /* the largest relative difference that was no jump */
    bool has_spoken;
} th_replay;

/* Reads the losses that earlier launches logged past `start_step`, and that restarts from that step
 * have moved to superseded/. `own_folder` is this launch's folder there, or empty. What can't be
 * read is not compared. */
void th_replay_load(th_replay *replay, const char *folder, const char *own_folder,
                    const char *loss_name);

typedef enum th_replay_finding {
    TH_REPLAY_NOTHING,
    TH_REPLAY_NOISE,
    TH_REPLAY_JUMP
} th_replay_finding;

/* These two give a finding once in all, with its message. Noise is found only when no step is left
 * that could show a jump. */
th_replay_finding th_replay_compare(th_replay *replay, int64_t step, double loss,
                                    th_error *message);
th_replay_finding th_replay_conclude(th_replay *replay, th_error *message);

static inline bool th_replay_goes_on(const th_replay *replay) {
    return replay->next < replay->first.length;
}

#endif
