/* What differs between the test programs' builds for one process and for MPI. */
#ifndef RANKS_H
#define RANKS_H

#include <trainhooks.h>

const th_comm *start_ranks(void);
int world_rank(void);
double sum_over_ranks(double value);

/* Call it in each step. At the end, rank 0 prints the library's collectives from step 2 on. */
void count_collectives(int64_t step);

int end_ranks(int code, bool abort_job);

#endif
