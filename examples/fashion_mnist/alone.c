#include "parallel.h"

const th_comm *start_ranks(void) {
    return NULL;
}

void sum_over_ranks(float *values, size_t count) { /* NOLINT(readability-non-const-parameter) */
    (void)values;
    (void)count;
}

int end_ranks(int code) {
    return code;
}
