/* Ranks as threads, on a communicator filled in by hand as a user of NCCL would. */
#ifndef THREAD_RANKS_H
#define THREAD_RANKS_H

#include <pthread.h>

#include "harness.h"

enum {
    MOST_RANKS = 32
};

static int ranks;
static pthread_barrier_t barrier;
static const void *offered[MOST_RANKS];
static void (*rank_body)(void);
static _Thread_local int rank;
static _Thread_local th_comm comm;
static _Thread_local size_t traffic; /* the bytes that this rank's collectives have given it */

static void exchange(const void *mine, void *all, size_t bytes) {
    offered[rank] = mine;
    pthread_barrier_wait(&barrier);
    for (size_t i = 0; i < (size_t)ranks; i++) {
        memcpy((char *)all + i * bytes, offered[i], bytes);
    }
    pthread_barrier_wait(&barrier);
    offered[rank] = NULL;
}

static bool all_gather(void *user, const void *mine, void *all, size_t bytes) {
    (void)user;
    traffic += (size_t)ranks * bytes;
    exchange(mine, all, bytes);
    return true;
}

static bool all_reduce(void *user, double *values, size_t count, th_reduction reduction) {
    (void)user;
    double *all = calloc((size_t)ranks * count, sizeof(double));
    traffic += count * sizeof(double);
    exchange(values, all, count * sizeof(double));
    for (size_t i = 0; i < count; i++) {
        values[i] = all[i];
        for (size_t other = 1; other < (size_t)ranks; other++) {
            double value = all[other * count + i];
            values[i] = reduction == TH_SUM ? values[i] + value : fmax(values[i], value);
        }
    }
    free(all);
    return true;
}

static bool broadcast(void *user, void *data, size_t bytes, int root) {
    (void)user;
    traffic += bytes;
    offered[rank] = data;
    pthread_barrier_wait(&barrier);
    if (rank != root) {
        memcpy(data, offered[root], bytes);
    }
    pthread_barrier_wait(&barrier);
    offered[rank] = NULL;
    return true;
}

static void *run_rank(void *number) {
    rank = *(int *)number;
    comm = TH_COMM(.rank = rank, .ranks = ranks, .all_reduce = all_reduce, .broadcast = broadcast,
                   .all_gather = all_gather);
    rank_body();
    return NULL;
}

static void on_ranks(int count, void (*body)(void)) {
    pthread_t threads[MOST_RANKS];
    int numbers[MOST_RANKS];
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* a failed check can't jump out of another thread */
    ranks = count;
    rank_body = body;
    pthread_barrier_init(&barrier, NULL, (unsigned)count);
    for (int i = 0; i < count; i++) {
        numbers[i] = i;
        pthread_create(&threads[i], NULL, run_rank, &numbers[i]);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
    }
    pthread_barrier_destroy(&barrier);
    unsetenv("CMOCKA_TEST_ABORT");
}

#endif
