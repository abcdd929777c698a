#include "observe/gpu_queries.h"

#include <stdlib.h>

#include "system/buffer.h"
#include "system/text.h"

#define MEBIBYTE 1048576.0

/* The newer call leaves out what the driver reserves, as nvidia-smi does. */
static int ask_memory(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    th_nvml_memory_v2 newer = {.version = TH_NVML_VERSION(th_nvml_memory_v2, 2U)};
    int code = TH_NVML_CALL(nvml, memory_v2, gpu, &newer);
    th_nvml_memory memory = {newer.total, newer.free, newer.used};
    if (code != TH_NVML_SUCCESS) {
        code = TH_NVML_CALL(nvml, memory, gpu, &memory);
    }
    values[0] = (double)memory.used / MEBIBYTE;
    values[1] = (double)memory.free / MEBIBYTE;
    values[2] = (double)memory.total / MEBIBYTE;
    return code;
}

static int ask_utilization(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    th_nvml_utilization rates = {0};
    int code = TH_NVML_CALL(nvml, utilization, gpu, &rates);
    values[0] = rates.gpu;
    values[1] = rates.memory;
    return code;
}

static int ask_power(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    unsigned milliwatts = 0;
    int code = TH_NVML_CALL(nvml, power, gpu, &milliwatts);
    values[0] = milliwatts / 1000.0;
    return code;
}

static int ask_energy(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    unsigned long long millijoules = 0;
    int code = TH_NVML_CALL(nvml, energy, gpu, &millijoules);
    values[0] = (double)millijoules / 1000;
    return code;
}

static int ask_temperature(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    th_nvml_temperature newer = {.version = TH_NVML_VERSION(th_nvml_temperature, 1U)};
    unsigned degrees = 0;
    int code = TH_NVML_CALL(nvml, temperature_v, gpu, &newer);
    values[0] = newer.degrees;
    if (code != TH_NVML_SUCCESS) {
        code = TH_NVML_CALL(nvml, temperature, gpu, 0, &degrees);
        values[0] = degrees;
    }
    return code;
}

static int ask_clock(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    const int multiprocessors = 1;
    unsigned megahertz = 0;
    int code = TH_NVML_CALL(nvml, clock, gpu, multiprocessors, &megahertz);
    values[0] = megahertz;
    return code;
}

static int ask_throttling(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    /* The power cap, a hardware slowdown, both thermal ones and the power brake; not idleness. */
    const unsigned long long slowing = 0x4 | 0x8 | 0x20 | 0x40 | 0x80;
    unsigned long long reasons = 0;
    int code = nvml->clock_events ? nvml->clock_events(gpu, &reasons)
                                  : TH_NVML_CALL(nvml, throttling, gpu, &reasons);
    values[0] = (reasons & slowing) != 0;
    return code;
}

static int ask_ecc(const th_nvml *nvml, th_gpu_handle gpu, int uncorrected, double *values) {
    const int since_driver_load = 0;
    unsigned long long errors = 0;
    int code = TH_NVML_CALL(nvml, ecc_errors, gpu, uncorrected, since_driver_load, &errors);
    values[0] = (double)errors;
    return code;
}

static int ask_corrected(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    return ask_ecc(nvml, gpu, 0, values);
}

static int ask_uncorrected(const th_nvml *nvml, th_gpu_handle gpu, double *values) {
    return ask_ecc(nvml, gpu, 1, values);
}

const th_gpu_query th_gpu_queries[TH_QUERY_COUNT] = {
    {ask_memory, {"mem_used", "mem_free", "mem_total"}, "MiB", false},
    {ask_utilization, {"util", "mem_util"}, "%", false},
    {ask_power, {"power"}, "W", false},
    {ask_energy, {"energy"}, "J", true},
    {ask_temperature, {"temperature"}, "C", false},
    {ask_clock, {"sm_clock"}, "MHz", false},
    {ask_throttling, {"throttled"}, NULL, false},
    {ask_corrected, {"ecc_corrected"}, NULL, true},
    {ask_uncorrected, {"ecc_uncorrected"}, NULL, true},
};

/* Also lists every valid name. */
static bool choose_stat(const char *word, unsigned *wanted, th_buffer *valid) {
    bool found = false;
    valid->length = 0;
    for (size_t query = 0; query < TH_QUERY_COUNT; query++) {
        const char *const *names = th_gpu_queries[query].names;
        for (size_t i = 0; i < TH_MOST_STATS_A_QUERY && names[i]; i++) {
            bool named = th_is_word(word, names[i]) || th_is_word(word, "all");
            wanted[query] |= (unsigned)named << i;
            found |= named;
            th_buffer_print(valid, ", %s", names[i]);
        }
    }
    return found;
}

bool th_read_gpu_stats(const char *text, unsigned *wanted, th_error *error) {
    const char *separators = ", \t";
    th_buffer valid = {0};
    bool ok = true;
    for (text += strspn(text, separators); ok && *text; text += strspn(text, separators)) {
        char word[64];
        size_t length = strcspn(text, separators);
        th_format(word, sizeof word, "%.*s", (int)length, text);
        text += length;
        ok = choose_stat(word, wanted, &valid) ||
             th_set_error(error,
                          "option gpu_stats has \"%s\", which is no statistic; choose from all%s",
                          word, th_buffer_text(&valid));
    }
    th_buffer_free(&valid);
    return ok;
}
