/* Shards, and how ranks divide what they all have. */
#include <sys/stat.h>
#include <unistd.h>

#include "formats/boxes.h"
#include "thread_ranks.h"

static th_run *open_rank(int64_t stop_at) {
    return OPEN(.max_steps = 9, .stop_at = stop_at, .comm = &comm, .quiet = true,
                .host_every = "never");
}

static void take_steps(th_run *run) {
    while (th_next(run)) {
    }
}

static uint64_t size_of(int step, const char *name) {
    char path[100];
    struct stat status;
    snprintf(path, sizeof path, "run/checkpoints/step-%010d/%s.safetensors", step, name);
    return stat(path, &status) == 0 ? (uint64_t)status.st_size : 0;
}

/* A tensor of three dimensions, each of whose elements is its own index. The ranks form a grid, and
 * any that are left over hold copies. */
static size_t whole[3];
static size_t grid[3];
static int64_t stop_at;

static void train_on_box(void) {
    th_tensor shard = TH_TENSOR(.name = "w", .dtype = TH_U32, .ndim = 3);
    for (size_t i = 0, place = (size_t)rank; i < 3; place /= grid[i++]) {
        size_t each = (whole[i] + grid[i] - 1) / grid[i];
        size_t begin = place % grid[i] * each < whole[i] ? place % grid[i] * each : whole[i];
        shard.global_shape[i] = whole[i];
        shard.offset[i] = begin;
        shard.shape[i] = whole[i] - begin < each ? whole[i] - begin : each;
    }
    size_t count = th_tensor_bytes(&shard) / sizeof(uint32_t);
    uint32_t *values = calloc(count + 1, sizeof *values);
    shard.data = values;
    th_run *run = open_rank(stop_at);
    th_keep(run, &shard);
    assert_true(th_restore(run));
    bool is_empty = shard.shape[1] == 0 || shard.shape[2] == 0;
    for (size_t i = 0; !is_empty && i < count; i++) {
        size_t row = shard.offset[0] + i / shard.shape[2] / shard.shape[1];
        size_t line = shard.offset[1] + i / shard.shape[2] % shard.shape[1];
        uint32_t index =
            (uint32_t)((row * whole[1] + line) * whole[2] + shard.offset[2] + i % shard.shape[2]);
        assert_true(th_step(run) == 0 || values[i] == index);
        values[i] = index;
    }
    assert_int_equal(th_step(run), stop_at - 1);
    take_steps(run);
    close_with(run, TH_STOPPED);
    free(values);
}

CASE(any_grid_of_shards_is_restored_on_any_other) {
    uint64_t seed = 1;
    for (int trial = 0; trial < 6; trial++) {
        for (size_t i = 0; i < 3; i++) { /* the large ones span several checksums' blocks */
            whole[i] = 1 + next_random(&seed) % (trial % 2 ? 4 : 60) + (trial % 2 ? 0 : 60);
        }
        for (stop_at = 1; stop_at <= 5; stop_at++) {
            size_t count = 1 + next_random(&seed) % 2;
            for (size_t i = 0; i < 3; i++) {
                grid[i] = 1 + next_random(&seed) % (i == (size_t)stop_at % 3 ? 3 : 2);
                count *= grid[i];
            }
            on_ranks((int)count, train_on_box);
        }
        char used[16];
        snprintf(used, sizeof used, "used-%d", trial);
        assert_int_equal(rename("run", used), 0);
    }
}

static struct {
    size_t offsets[2];
    size_t sizes[2];
    size_t wholes[2];
    const char *complaint;
} line;

static void keep_line(void) {
    float values[16] = {7};
    th_run *run = open_rank(1);
    th_keep(run, &TH_TENSOR(.name = "moments", .dtype = TH_F32, .ndim = 1, .data = values,
                            .shape = {line.sizes[rank]}, .offset = {line.offsets[rank]},
                            .global_shape = {line.wholes[rank]}));
    values[0] = line.complaint ? -1 : 7;
    take_steps(run);
    assert_has(close_with(run, line.complaint ? TH_FAILED : TH_STOPPED),
               line.complaint ? line.complaint : "");
    assert_true(!line.complaint || values[0] == -1);
}

#define LINE(...) (line = (__typeof__(line)){__VA_ARGS__}, on_ranks(2, keep_line))

CASE(shards_that_do_not_fit_together_are_named_before_the_first_step) {
    LINE({0, 5}, {4, 3}, {8, 8}, "a shard of tensor \"moments\" is missing: the ranks have 7 of");
    LINE({0, 3}, {4, 4}, {8, 8}, "the shards of tensor \"moments\" on ranks 0 and 1 overlap");
    LINE({0, 0}, {4, 4}, {8, 8}, "a shard of tensor \"moments\" is missing");
    LINE({0, 4}, {4, 4}, {8, 9}, "\"moments\" is F32 [8] on one rank, and F32 [9] on another");
    LINE({0, 5}, {4, 4}, {8, 8}, "\"moments\" has 4 from offset 5 in dimension 0");
    LINE({0, 4}, {4, 4}, {0, 0}, "\"moments\" has an offset and no global_shape");
    assert_string_equal(checkpoints(), "");
}

CASE(a_lost_shard_or_another_global_shape_is_named_and_changes_nothing) {
    LINE({0, 4}, {4, 4}, {8, 8}, NULL);
    LINE({0, 4}, {4, 5}, {9, 9}, "tensor \"moments\" is F32 [8] in");
    assert_int_equal(unlink("run/checkpoints/step-0000000001/rank-00001.safetensors"), 0);
    LINE({0, 4}, {4, 4}, {8, 8}, "a shard of tensor \"moments\" is missing: can't read");
    assert_string_equal(checkpoints(), "1");
}

enum {
    FLOATS = 1 << 20
};

static bool statistics_are_weights;
static int expected_code;

/* One large tensor and several small ones that all ranks have, and one that comes to differ. */
static void train_replicas(void) {
    float *values = calloc(2 * (size_t)FLOATS, sizeof *values);
    double statistic = 0;
    th_run *run = open_rank(stop_at);
    th_keep(run, &TH_TENSOR(.name = "large", .dtype = TH_F32, .ndim = 2,
                            .shape = {FLOATS / 512, 512}, .data = values));
    for (size_t i = 0; i < 16; i++) {
        char name[8] = {(char)('a' + i)};
        th_keep(run, &TH_BLOB(name, values + FLOATS + i * FLOATS / 16, FLOATS / 4));
    }
    th_keep(run, &TH_TENSOR(.name = "statistic", .dtype = TH_F64, .data = &statistic,
                            .training_only = !statistics_are_weights));
    bool is_restored = th_restore(run) && th_step(run) > 0;
    for (size_t i = 0; i < 2 * (size_t)FLOATS; i++) {
        assert_true(!is_restored || values[i] == (float)i);
        values[i] = (float)i;
    }
    assert_true(!is_restored || statistic == (ranks == 3 ? 10 + rank : 10));
    while (th_next(run)) {
        statistic = 10 + rank;
    }
    assert_has(close_with(run, expected_code),
               expected_code == TH_FAILED ? "since \"statistic\" differs by rank" : "");
    free(values);
}

static void launch_replicas(int count, int64_t step, int code) {
    stop_at = step;
    expected_code = code;
    on_ranks(count, train_replicas);
}

CASE(ranks_divide_what_they_share_and_each_saves_what_differs) {
    statistics_are_weights = false;
    launch_replicas(3, 1, TH_STOPPED);
    uint64_t sizes[] = {size_of(1, "state"), size_of(1, "rank-00001"), size_of(1, "rank-00002")};
    assert_in_range(sizes[0] + sizes[1] + sizes[2], 8 * FLOATS, 8 * FLOATS + 3 * 8192);
    for (size_t i = 0; i < 3; i++) {
        assert_within((double)sizes[i], 8.0 * FLOATS / 3, 0.1);
    }
    launch_replicas(3, 2, TH_STOPPED);
    launch_replicas(2, 3, TH_FAILED);
    statistics_are_weights = true;
    launch_replicas(2, 3, TH_STOPPED);
    assert_string_equal(checkpoints(), "1 2 3");
}

static size_t tensor_count;
static size_t last_traffic;

static void measure_traffic(void) {
    static char values[8];
    th_run *run = open_rank(2);
    for (size_t i = 0; i < tensor_count; i++) {
        char name[32];
        snprintf(name, sizeof name, "t%04zu", i);
        th_tensor tensor = TH_BLOB(name, values, 1 + i % 4);
        tensor.global_shape[0] = tensor.shape[0] * (size_t)ranks;
        tensor.offset[0] = tensor.shape[0] * (size_t)rank;
        th_keep(run, &tensor);
    }
    take_steps(run);
    close_with(run, TH_STOPPED);
    if (rank == 1) {
        last_traffic = traffic;
    }
}

static size_t traffic_of(int count, size_t tensors) {
    char used[32];
    tensor_count = tensors;
    on_ranks(count, measure_traffic);
    snprintf(used, sizeof used, "used-%d-%zu", count, tensors);
    assert_int_equal(rename("run", used), 0);
    return last_traffic;
}

CASE(more_tensors_cost_a_rank_the_same_traffic_on_any_number_of_ranks) {
    size_t few = traffic_of(2, 400) - traffic_of(2, 200);
    size_t many = traffic_of(16, 400) - traffic_of(16, 200);
    assert_within((double)many, (double)few, 0.02);
}

CASE(slabs_go_through_a_tensor_in_order) {
    th_tensor all = TH_TENSOR(.name = "w", .dtype = TH_F32, .ndim = 3, .shape = {3, 5, 7});
    for (uint64_t most = 4; most <= 440; most += 4) {
        size_t next = 0;
        for (th_tensor slab = {0}; th_next_slab(&all, most, &slab);) {
            th_runs runs = th_runs_between(&all, &slab);
            assert_true(runs.count == 1 && runs.bytes <= most);
            assert_int_equal(th_run_start(&runs, 0, 0), next);
            next += runs.bytes;
        }
        assert_int_equal(next, th_tensor_bytes(&all));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(any_grid_of_shards_is_restored_on_any_other),
        TEST(shards_that_do_not_fit_together_are_named_before_the_first_step),
        TEST(a_lost_shard_or_another_global_shape_is_named_and_changes_nothing),
        TEST(ranks_divide_what_they_share_and_each_saves_what_differs),
        TEST(more_tensors_cost_a_rank_the_same_traffic_on_any_number_of_ranks),
        TEST(slabs_go_through_a_tensor_in_order),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
