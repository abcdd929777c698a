#include "ranks.h"

const th_comm *start_ranks(void) {
    return NULL;
}

int world_rank(void) {
    return 0;
}

double sum_over_ranks(double value) {
    return value;
}

void count_collectives(int64_t step) {
    (void)step;
}

int end_ranks(int code, bool abort_job) {
    (void)abort_job;
    return code;
}
