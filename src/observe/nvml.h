/* The part of NVIDIA's management library that we use, loaded at run time. The declarations are our
 * own, and the tests check them against NVIDIA's header. Any function may be missing. */
#ifndef TH_OBSERVE_NVML_H
#define TH_OBSERVE_NVML_H

#include <trainhooks/base.h>

enum {
    TH_NVML_SUCCESS = 0,
    TH_NVML_DRIVER_NOT_LOADED = 9,
    TH_NVML_FUNCTION_NOT_FOUND = 13,
    TH_NVML_GPU_IS_LOST = 15
};

typedef void *th_gpu_handle;

typedef struct th_nvml_memory {
    unsigned long long total;
    unsigned long long free;
    unsigned long long used;
} th_nvml_memory;

typedef struct th_nvml_memory_v2 {
    unsigned version;
    unsigned long long total;
    unsigned long long reserved;
    unsigned long long free;
    unsigned long long used;
} th_nvml_memory_v2;

typedef struct th_nvml_utilization {
    unsigned gpu;
    unsigned memory;
} th_nvml_utilization;

typedef struct th_nvml_temperature {
    unsigned version;
    int sensor;
    int degrees;
} th_nvml_temperature;

typedef struct th_nvml_pci {
    char old_bus_id[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned device_id;
    unsigned subsystem_id;
    char bus_id[32];
} th_nvml_pci;

#define TH_NVML_VERSION(type, number) ((unsigned)sizeof(type) | (number) << 24)

/* clang-format off */
#define TH_NVML_FUNCTIONS(X) \
    X(init, "nvmlInit_v2", (void)) \
    X(shutdown, "nvmlShutdown", (void)) \
    X(count, "nvmlDeviceGetCount_v2", (unsigned *)) \
    X(by_index, "nvmlDeviceGetHandleByIndex_v2", (unsigned, th_gpu_handle *)) \
    X(by_uuid, "nvmlDeviceGetHandleByUUID", (const char *, th_gpu_handle *)) \
    X(by_bus_id, "nvmlDeviceGetHandleByPciBusId_v2", (const char *, th_gpu_handle *)) \
    X(name, "nvmlDeviceGetName", (th_gpu_handle, char *, unsigned)) \
    X(uuid, "nvmlDeviceGetUUID", (th_gpu_handle, char *, unsigned)) \
    X(pci, "nvmlDeviceGetPciInfo_v3", (th_gpu_handle, th_nvml_pci *)) \
    X(slice_count, "nvmlDeviceGetMaxMigDeviceCount", (th_gpu_handle, unsigned *)) \
    X(slice, "nvmlDeviceGetMigDeviceHandleByIndex", (th_gpu_handle, unsigned, th_gpu_handle *)) \
    X(gpu_instance, "nvmlDeviceGetGpuInstanceId", (th_gpu_handle, unsigned *)) \
    X(compute_instance, "nvmlDeviceGetComputeInstanceId", (th_gpu_handle, unsigned *)) \
    X(memory, "nvmlDeviceGetMemoryInfo", (th_gpu_handle, th_nvml_memory *)) \
    X(memory_v2, "nvmlDeviceGetMemoryInfo_v2", (th_gpu_handle, th_nvml_memory_v2 *)) \
    X(utilization, "nvmlDeviceGetUtilizationRates", (th_gpu_handle, th_nvml_utilization *)) \
    X(power, "nvmlDeviceGetPowerUsage", (th_gpu_handle, unsigned *)) \
    X(energy, "nvmlDeviceGetTotalEnergyConsumption", (th_gpu_handle, unsigned long long *)) \
    X(temperature, "nvmlDeviceGetTemperature", (th_gpu_handle, int, unsigned *)) \
    X(temperature_v, "nvmlDeviceGetTemperatureV", (th_gpu_handle, th_nvml_temperature *)) \
    X(clock, "nvmlDeviceGetClockInfo", (th_gpu_handle, int, unsigned *)) \
    X(clock_events, "nvmlDeviceGetCurrentClocksEventReasons", (th_gpu_handle, unsigned long long *)) \
    X(throttling, "nvmlDeviceGetCurrentClocksThrottleReasons", (th_gpu_handle, unsigned long long *)) \
    X(ecc_errors, "nvmlDeviceGetTotalEccErrors", (th_gpu_handle, int, int, unsigned long long *))
/* clang-format on */

typedef struct th_nvml {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */
#define TH_NVML_FIELD(field, symbol, parameters) int(*field) parameters;
    TH_NVML_FUNCTIONS(TH_NVML_FIELD)
#undef TH_NVML_FIELD
    const char *(*error_string)(int);
} th_nvml;

#define TH_NVML_CALL(nvml, function, ...)                                                          \
    ((nvml)->function ? (nvml)->function(__VA_ARGS__) : TH_NVML_FUNCTION_NOT_FOUND)

/* Loads and starts the library, which may block. With no library, the driver is "not loaded". */
int th_nvml_start(th_nvml *nvml);

const char *th_nvml_error(const th_nvml *nvml, int code);

#define TH_GPU_TEXT 96

/* The UUIDs of CUDA's devices, in its order and without "GPU-" or "MIG-". Returns -1 unless the
 * program has started CUDA; we never do, since a process can't fork freely after that. */
int th_ask_cuda(char (*uuids)[TH_GPU_TEXT], int capacity);

#endif
