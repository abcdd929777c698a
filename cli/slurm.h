/* Requeueing the batch job that we run in. */
#ifndef TH_CLI_SLURM_H
#define TH_CLI_SLURM_H

/* Does nothing outside a batch job, or in one that was cancelled or is being requeued already. */
void requeue_unless_cancelled(void);

#endif
