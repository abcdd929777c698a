/* What the plan of a save costs one rank of thousands. The ranks are simulated in turn: each runs
 * the real planner on the results of the earlier collectives, and adds its part to the next one. */
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "checkpoint/plan.h"
#include "measure.h"
#include "system/text.h"

enum {
    MOST_COLLECTIVES = 64,
    TENSOR_RANKS = 8
};

static struct {
    int ranks;
    int tensors;
    int rank;
    th_buffer results[MOST_COLLECTIVES];
    size_t known; /* how many of those are complete */
    size_t next;
    double traffic;
    double memory_before;
    double most_memory;
    double index_bytes;
} world;

static double memory_in_use(void) {
    struct mallinfo2 figures = mallinfo2();
    return (double)(figures.uordblks + figures.hblkhd);
}

static bool replay(void *data, size_t bytes) {
    world.most_memory = fmax(world.most_memory, memory_in_use() - world.memory_before);
    world.traffic += (double)bytes;
    memcpy(data, world.results[world.next++].data, bytes);
    return true;
}

/* Rank 0 has every tensor and never fails, so what it says alone is also the maximum. */
static bool broadcast(void *user, void *data, size_t bytes, int root) {
    (void)user;
    (void)root;
    if (world.next == world.known) {
        th_buffer_add(&world.results[world.known++], data, bytes);
    }
    return replay(data, bytes);
}

static bool all_reduce(void *user, double *values, size_t count, th_reduction reduction) {
    if (world.next < world.known || count == 1) {
        return broadcast(user, values, count * sizeof *values, 0);
    }
    th_buffer *result = &world.results[world.known];
    if (world.rank == 0) {
        th_buffer_add(result, values, count * sizeof *values);
    }
    double *sums = TH_ITEMS(double, *result);
    for (size_t i = 0; world.rank > 0 && i < count; i++) {
        sums[i] = reduction == TH_SUM ? sums[i] + values[i] : fmax(sums[i], values[i]);
    }
    return false;
}

/* A transformer's layers on a mesh of data and tensor parallelism. Its norms have copies, which are
 * never read here but for their digests. */
static bool list(void *user, th_listing *listing, th_error *error) {
    static const size_t shapes[][2] = {
        {16384, 16384}, {4096, 16384}, {53248, 16384}, {16384, 53248}, {16384, 1}};
    static uint16_t values[16384]; /* a whole norm */
    (void)user;
    (void)error;
    size_t data_ranks = (size_t)world.ranks / TENSOR_RANKS;
    for (int i = 0; i < world.tensors; i++) {
        char name[48];
        const size_t *whole = shapes[(size_t)i % TH_COUNT_OF(shapes)];
        size_t columns = whole[1] > 1 ? whole[1] / TENSOR_RANKS : 1;
        size_t rows = whole[0] / data_ranks;
        th_format(name, sizeof name, "layers.%04d.feed_forward.weight", i);
        th_list(listing,
                &TH_TENSOR(.name = name, .dtype = TH_BF16, .ndim = 2, .shape = {rows, columns},
                           .data = values, .global_shape = {whole[0], whole[1]},
                           .offset = {(size_t)world.rank / TENSOR_RANKS * rows,
                                      (size_t)world.rank % TENSOR_RANKS * columns % whole[1]}));
    }
    return true;
}

static bool restore(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)user;
    (void)tensors;
    (void)count;
    return th_set_error(error, "a plan restores nothing");
}

/* Returns whether it got to the end. */
static bool run_rank(int rank) {
    th_requests requests = {0};
    th_group group = {.rank = rank,
                      .ranks = world.ranks,
                      .requests = &requests,
                      .comm = TH_COMM(.all_reduce = all_reduce, .broadcast = broadcast)};
    th_state state = {0};
    th_frozen frozen = {.state = &state, .group = &group};
    th_plan plan = {0};
    th_error error;
    world.rank = rank;
    world.next = 0;
    world.traffic = world.most_memory = 0;
    world.memory_before = memory_in_use();
    bool ok =
        th_state_provide(&state, &TH_PROVIDER(.name = "model", .list = list, .restore = restore),
                         &error) &&
        th_make_plan(&plan, &frozen, TH_PLAN_AT_ONCE, &error);
    if (!ok && !group.broken) {
        fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
    world.index_bytes = plan.index ? (double)json_dumpb(plan.index, NULL, 0, 0) : world.index_bytes;
    th_plan_free(&plan);
    th_state_free(&state);
    return ok;
}

typedef struct cost {
    double kibibytes[3]; /* a rank's traffic and memory, and the manifest's index */
} cost;

static cost simulate(int ranks, int tensors) {
    for (size_t i = 0; i < MOST_COLLECTIVES; i++) {
        th_buffer_free(&world.results[i]);
    }
    world.ranks = ranks;
    world.tensors = tensors;
    for (world.known = 0; !run_rank(0); world.known++) {
        for (int rank = 1; rank < ranks; rank++) {
            run_rank(rank);
        }
    }
    run_rank(ranks - 1);
    return (cost){{world.traffic / 1024, world.most_memory / 1024, world.index_bytes / 1024}};
}

/* Were a cost to grow with ranks times tensors, that of the large plan would be far above the sum
 * of what its ranks cost with few tensors, and what its tensors cost on few ranks. */
int main(void) {
    static const char *const names[] = {
        "Plan, 4,096 ranks x 2,000 tensors, traffic / ranks + tensors",
        "Plan, 4,096 ranks x 2,000 tensors, memory / ranks + tensors",
        "Plan, 4,096 ranks x 2,000 tensors, index / ranks + tensors"};
    cost of_ranks = simulate(4096, 20);
    cost of_tensors = simulate(32, 2000);
    cost of_both = simulate(4096, 2000);
    for (size_t i = 0; i < TH_COUNT_OF(names); i++) {
        comparison figures = {.name = names[i], .unit = "KiB", .target = 1};
        add_round(&figures, of_both.kibibytes[i], of_ranks.kibibytes[i] + of_tensors.kibibytes[i]);
        print_comparison(&figures);
    }
    return exit_code();
}
