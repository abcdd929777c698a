/* A communicator that breaks at its first collective, then at its second, and so on. */
#include <pthread.h>
#include <unistd.h>

#include "harness.h"
#include "system/files.h"

enum {
    RANKS = 2,
    EVERY_RANK = -1
};

/* The victim fails at collective `breaks_at`. Another rank completes that one and fails at the
 * next, as when a rank dies just after it has sent its part. */
static int breaks_at;
static int victim;
static bool has_rank_state;
static pthread_barrier_t barrier;
static const void *offered[RANKS];
static _Thread_local int rank;
static _Thread_local int collectives;

/* Rank 0's. */
static int64_t newest_seen;
static int collectives_in_all;

static void look_for_manifests(void) {
    for (int64_t step = newest_seen + 1; step <= 7; step++) {
        char path[64];
        snprintf(path, sizeof path, "run/checkpoints/step-%010d/manifest.json", (int)step);
        newest_seen = th_exists(path) ? step : newest_seen;
    }
}

static bool all_gather(void *user, const void *mine, void *all, size_t bytes) {
    (void)user;
    if (++collectives >= breaks_at) {
        usleep(10000); /* a saver that can still commit does so */
    }
    if (rank == 0) {
        look_for_manifests();
    }
    if (collectives > breaks_at) {
        return false;
    }
    offered[rank] = mine;
    pthread_barrier_wait(&barrier);
    bool fails = collectives == breaks_at && (victim == rank || victim == EVERY_RANK);
    for (size_t i = 0; i < RANKS && !fails; i++) {
        memcpy((char *)all + i * bytes, offered[i], bytes);
    }
    pthread_barrier_wait(&barrier);
    return !fails;
}

static bool all_reduce(void *user, double *values, size_t count, th_reduction reduction) {
    double all[RANKS * 16];
    assert_in_range(count, 1, 16);
    bool ok = all_gather(user, values, all, count * sizeof(double));
    for (size_t i = 0; ok && i < count; i++) {
        values[i] = reduction == TH_SUM ? all[i] + all[count + i] : fmax(all[i], all[count + i]);
    }
    return ok;
}

static bool broadcast(void *user, void *data, size_t bytes, int root) {
    char *all = calloc(RANKS, bytes);
    bool ok = all_gather(user, data, all, bytes);
    if (ok) {
        memcpy(data, all + (size_t)root * bytes, bytes);
    }
    free(all);
    return ok;
}

typedef struct launch {
    int rank;
    int64_t stop_at;
    int64_t restored_step;
    int code;
} launch;

static void *train(void *argument) {
    launch *self = argument;
    rank = self->rank;
    th_comm comm = TH_COMM(.rank = rank, .ranks = RANKS, .all_reduce = all_reduce,
                           .broadcast = broadcast, .all_gather = all_gather);
    th_error error;
    double steps[2] = {0, rank};
    th_run *run =
        th_open(&TH_OPTIONS(.dir = "run", .max_steps = 7, .checkpoint_every = "2", .keep_last = 1,
                            .quiet = true, .comm = &comm, .host_every = "never",
                            .stop_at = self->stop_at, .clock = fake_clock),
                &error);
    self->code = TH_FAILED;
    if (run) {
        keep_number(run, "shared", &steps[0]);
        th_keep(run, &TH_TENSOR(.name = "own", .dtype = TH_F64, .data = &steps[1],
                                .per_rank = has_rank_state));
        self->restored_step = th_restore(run) ? th_step(run) : TH_UNSET;
        while (th_next(run)) {
            assert_near(++steps[0], (double)th_step(run));
            assert_near(++steps[1], steps[0] + (has_rank_state ? rank : 0));
            usleep(breaks_at < INT32_MAX && th_step(run) == 5 ? 10000 : 0);
        }
        self->code = th_close(run, &error);
    }
    if (rank == 0) {
        collectives_in_all = collectives;
    }
    return NULL;
}

static launch launch_ranks(int break_at, int64_t stop_at) {
    pthread_t threads[RANKS];
    launch launches[RANKS] = {{.rank = 0, .stop_at = stop_at}, {.rank = 1, .stop_at = stop_at}};
    breaks_at = break_at;
    for (int i = 0; i < RANKS; i++) {
        pthread_create(&threads[i], NULL, train, &launches[i]);
    }
    for (int i = 0; i < RANKS; i++) {
        pthread_join(threads[i], NULL);
    }
    return launches[0];
}

static void break_each_collective(void) {
    setenv("CMOCKA_TEST_ABORT", "1", 1); /* a failed check can't jump out of another thread */
    pthread_barrier_init(&barrier, NULL, RANKS);
    bool was_reached = true;
    int at = 0;
    while (was_reached) {
        char used[32];
        victim = (++at + has_rank_state) % (RANKS + 1) - 1;
        newest_seen = 0;
        assert_int_equal(launch_ranks(INT32_MAX, 1).code, TH_STOPPED);
        launch_ranks(at, 0);
        was_reached = collectives_in_all >= at;
        int64_t committed = newest_seen;
        launch next = launch_ranks(INT32_MAX, 0);
        assert_int_equal(next.code, TH_FINISHED);
        assert_in_range(next.restored_step, committed, 7);
        snprintf(used, sizeof used, "used-%d", at);
        assert_int_equal(rename("run", used), 0);
    }
    assert_true(at > 50);
    pthread_barrier_destroy(&barrier);
    unsetenv("CMOCKA_TEST_ABORT");
}

CASE(no_failed_collective_costs_a_checkpoint_that_rank_zero_writes_alone) {
    has_rank_state = false;
    break_each_collective();
}

CASE(nor_one_that_all_ranks_write) {
    has_rank_state = true;
    break_each_collective();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(no_failed_collective_costs_a_checkpoint_that_rank_zero_writes_alone),
        TEST(nor_one_that_all_ranks_write),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
