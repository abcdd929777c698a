/* The GPU statistics, and the driver's calls that give them. */
#ifndef TH_OBSERVE_GPU_QUERIES_H
#define TH_OBSERVE_GPU_QUERIES_H

#include "observe/nvml.h"

#define TH_QUERY_COUNT 9
#define TH_MOST_STATS_A_QUERY 3

typedef struct th_gpu_query {
    /* Returns NVML's code, and on success fills in a value for each name. */
    int (*ask)(const th_nvml *nvml, th_gpu_handle gpu, double *values);
    const char *names[TH_MOST_STATS_A_QUERY];
    const char *unit;
    bool is_total;
} th_gpu_query;

extern const th_gpu_query th_gpu_queries[TH_QUERY_COUNT];

/* Reads the option gpu_stats. Bit i of wanted[query] stands for that query's name i. */
bool th_read_gpu_stats(const char *text, unsigned *wanted, th_error *error);

#endif
