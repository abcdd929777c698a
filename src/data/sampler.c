/* A shuffle with no table: a Feistel network permutes the numbers below a power of four, and a
 * result past the data's end is permuted again until it falls inside.
 *
 * Runs resume across releases, so nothing that decides the order may ever change. */
#include "data/sampler.h"

#include "formats/cadence.h"
#include "system/sized_structs.h"

/* Narrow halves mix slowly, and small data sets have them. */
enum {
    ROUNDS = 8,
    LEAST_HALF_BITS = 4
};

typedef struct shuffle {
    uint64_t keys[ROUNDS];
    uint64_t size;
    int half_bits;
} shuffle;

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t value) {
    value = (value ^ value >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    value = (value ^ value >> 27) * UINT64_C(0x94D049BB133111EB);
    return value ^ value >> 31;
}

static shuffle make_shuffle(int64_t size, int64_t seed, int64_t pass) {
    const uint64_t golden = UINT64_C(0x9E3779B97F4A7C15);
    shuffle order = {.size = (uint64_t)size, .half_bits = LEAST_HALF_BITS};
    while (UINT64_C(1) << 2 * order.half_bits < order.size) {
        order.half_bits++;
    }
    uint64_t state = mix(mix((uint64_t)seed + golden) + (uint64_t)pass);
    for (int round = 0; round < ROUNDS; round++) {
        state += golden;
        order.keys[round] = mix(state);
    }
    return order;
}

static int64_t sample_at(const shuffle *order, int64_t position) {
    uint64_t mask = (UINT64_C(1) << order->half_bits) - 1;
    uint64_t index = (uint64_t)position;
    do {
        uint64_t left = index >> order->half_bits;
        uint64_t right = index & mask;
        for (int round = 0; round < ROUNDS; round++) {
            uint64_t mixed = (left + mix(right ^ order->keys[round])) & mask;
            left = right;
            right = mixed;
        }
        index = left << order->half_bits | right;
    } while (index >= order->size);
    return (int64_t)index;
}

th_range th_share_of(int64_t rows, int rank, int ranks) {
    int64_t each = rows / ranks;
    int64_t extra = rows % ranks;
    int64_t begin = rank * each + (rank < extra ? rank : extra);
    return (th_range){begin, begin + each + (rank < extra)};
}

int64_t th_step_size(const th_sampler *sampler) {
    return sampler->global_batch_size > 0 ? sampler->global_batch_size
                                          : sampler->batch_size * sampler->ranks;
}

int64_t th_steps_in_pass(const th_sampler *sampler, int64_t sample) {
    int64_t step_size = th_step_size(sampler);
    int64_t left = sampler->dataset_size > sample ? sampler->dataset_size - sample : 0;
    return (left + (sampler->drop_last ? 0 : step_size - 1)) / step_size;
}

static bool is_count(int64_t number) {
    return number >= 0 && number <= TH_MAX_COUNT;
}

bool th_sampler_makes_sense(const th_sampler *sampler) {
    if (sampler->rank < 0 || sampler->rank >= sampler->ranks) {
        return false;
    }
    bool has_batch_size =
        sampler->global_batch_size > 0
            ? is_count(sampler->global_batch_size)
            : sampler->batch_size > 0 && sampler->batch_size <= TH_MAX_COUNT / sampler->ranks;
    return has_batch_size && is_count(sampler->dataset_size) && is_count(sampler->start.step) &&
           is_count(sampler->start.pass) && is_count(sampler->start.sample) &&
           th_steps_in_pass(sampler, 0) > 0;
}

th_data_place th_place_after(const th_sampler *sampler, int64_t step) {
    const th_data_place *start = &sampler->start;
    int64_t taken = step - start->step;
    int64_t in_first_pass = th_steps_in_pass(sampler, start->sample);
    if (taken < in_first_pass) {
        return (th_data_place){step, start->pass, start->sample + taken * th_step_size(sampler)};
    }
    int64_t later = taken - in_first_pass;
    int64_t in_pass = th_steps_in_pass(sampler, 0);
    return (th_data_place){step, start->pass + 1 + later / in_pass,
                           later % in_pass * th_step_size(sampler)};
}

void th_sampler_go_on_from(th_sampler *sampler, th_data_place place) {
    sampler->start = (th_data_place){0};
    if (!th_sampler_makes_sense(sampler)) {
        return;
    }
    th_data_place usual = th_place_after(sampler, place.step);
    bool is_valid = is_count(place.pass) && is_count(place.sample);
    if (is_valid && (usual.pass != place.pass || usual.sample != place.sample)) {
        sampler->start = place;
    }
}

size_t th_sampler_batch(const th_sampler *given, int64_t step, int64_t *indices) {
    th_sampler sampler;
    th_error ignored;
    bool taken = th_copy_sized(&sampler, sizeof sampler, given, "th_sampler", &ignored);
    sampler.ranks += sampler.ranks == 0;
    if (!taken || !th_sampler_makes_sense(&sampler) || step <= sampler.start.step) {
        return 0;
    }
    th_data_place place = th_place_after(&sampler, step - 1);
    int64_t step_size = th_step_size(&sampler);
    int64_t left = sampler.dataset_size - place.sample;
    th_range share = th_share_of(left < step_size ? left : step_size, sampler.rank, sampler.ranks);
    shuffle order = make_shuffle(sampler.dataset_size, sampler.seed, place.pass);
    for (int64_t i = share.begin; indices && i < share.end; i++) {
        indices[i - share.begin] = sample_at(&order, place.sample + i);
    }
    return (size_t)(share.end - share.begin);
}
