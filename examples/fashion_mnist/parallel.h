/* What differs between one process (alone.c) and data-parallel ranks (mpi.c). */
#ifndef PARALLEL_H
#define PARALLEL_H

#include <trainhooks.h>

/* Returns the value of the option `comm`. */
const th_comm *start_ranks(void);

/* Replaces each value with its sum over the ranks. */
void sum_over_ranks(float *values, size_t count);

/* Returns `code`. */
int end_ranks(int code);

#endif
