/* Which epoch a step is in. An epoch is a pass of the sampler, a fixed number of steps, or whatever
 * lies between two ends that the program gives. */
#ifndef TH_DATA_EPOCHS_H
#define TH_DATA_EPOCHS_H

#include <trainhooks/data.h>
#include <trainhooks/hooks.h>

typedef struct th_epochs {
    const th_sampler *sampler; /* or NULL */
    int64_t fixed_steps;       /* or TH_UNSET */
    struct {                   /* the program's; checkpoints hold this */
        int64_t in_use;
        int64_t done;
        int64_t last_end; /* the step with which the latest ended */
        int64_t steps;    /* in one, or 0 while that is unknown */
    } own;
    int64_t expected_end; /* of the program's open epoch, or 0 */
} th_epochs;

/* Moves `progress` to a step, and fills in its figures on epochs. */
void th_locate_step(th_epochs *epochs, int64_t step, th_progress *progress);

/* The step with which `count` epochs are done, or TH_UNSET while that is unknown. */
int64_t th_step_of_epochs(const th_epochs *epochs, const th_progress *progress, int64_t count);

/* As th_expect_epoch_end and th_end_epoch. */
void th_expect_end(th_epochs *epochs, int64_t step);
void th_note_end(th_epochs *epochs, int64_t step);

#endif
