/* checkpoint_every=auto: the interval at which saves and crashes together waste the least time. */
#ifndef TH_CONTROL_SAVE_INTERVAL_H
#define TH_CONTROL_SAVE_INTERVAL_H

#include "system/buffer.h"

typedef struct th_save_facts {
    int64_t cost_ns;    /* what a save takes from the loop, or 0 until one was measured */
    int64_t durable_ns; /* from its start until it is on the disk */
    double run_seconds; /* of all launches */
    int64_t crashes;
} th_save_facts;

typedef struct th_save_interval {
    bool is_automatic;
    int64_t cost_ns;      /* as in th_save_facts; checkpoints hold this */
    bool is_measuring;    /* a save is in flight */
    int64_t cost_from_ns; /* the loop's pauses for checkpoints before it */
    int64_t told_ns;      /* the interval that the console last showed, or 0 */
} th_save_interval;

int64_t th_best_save_interval(th_save_facts facts);

/* Takes in what one more save has cost. */
void th_note_save_cost(th_save_interval *interval, int64_t cost_ns);

/* Adds a line about the choice, unless that is within a factor of two of the last one told. */
bool th_tell_save_interval(th_save_interval *interval, th_save_facts facts, th_buffer *line);

#endif
