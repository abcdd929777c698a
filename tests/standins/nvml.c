/* A libnvidia-ml.so.1 for machines with no GPU, compiled against NVIDIA's own header.
 *
 *   FAKE_GPUS   their names, parted by commas; unset, there is no driver. NVML's order is the
 *               reverse of the bus's. GPU n has the UUID GPU-nnnnnnnn-..., and uses n + 1 GiB.
 *   FAKE_TROUBLE  lost (GPU 0, after its third reading), blocked (power of GPU 0), blocked_start,
 *               mismatch, or denied (GPU 0)
 *
 * With OLD_DRIVER it lacks the newer calls. GPU 1 has a MIG slice. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "observe/nvml.h"

#define SAME_FIELD(ours, field, theirs, their_field)                                               \
    _Static_assert(sizeof(ours) == sizeof(theirs) &&                                               \
                       offsetof(ours, field) == offsetof(theirs, their_field),                     \
                   #field)
SAME_FIELD(th_nvml_memory, used, nvmlMemory_t, used);
SAME_FIELD(th_nvml_memory_v2, free, nvmlMemory_v2_t, free);
SAME_FIELD(th_nvml_utilization, memory, nvmlUtilization_t, memory);
SAME_FIELD(th_nvml_temperature, degrees, nvmlTemperature_t, temperature);
SAME_FIELD(th_nvml_pci, device, nvmlPciInfo_t, device);
_Static_assert((int)TH_NVML_FUNCTION_NOT_FOUND == NVML_ERROR_FUNCTION_NOT_FOUND, "a code");
_Static_assert(TH_GPU_TEXT >= NVML_DEVICE_UUID_V2_BUFFER_SIZE, "a UUID");

#define GIBIBYTE (1ULL << 30)
#define SLICE_UUID "MIG-55555555-5555-5555-5555-555555555555"

enum {
    SLICE = 8
};

static char gpus[SLICE + 1];
static atomic_int readings;

static nvmlDevice_t handle_of(unsigned number) {
    return (nvmlDevice_t)(void *)&gpus[number];
}

static unsigned number_of(nvmlDevice_t device) {
    return (unsigned)((char *)device - gpus);
}

static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text ? text : "";
}

static bool has_trouble(const char *kind) {
    return strcmp(variable("FAKE_TROUBLE"), kind) == 0;
}

static unsigned gpu_count(void) {
    unsigned count = 1;
    for (const char *letter = variable("FAKE_GPUS"); *letter; letter++) {
        count += *letter == ',';
    }
    return count;
}

static nvmlReturn_t health(nvmlDevice_t device) {
    return has_trouble("lost") && number_of(device) == 0 && readings > 3 ? NVML_ERROR_GPU_IS_LOST
                                                                         : NVML_SUCCESS;
}

static nvmlReturn_t whole_gpus_only(nvmlDevice_t device) {
    return number_of(device) == SLICE ? NVML_ERROR_NOT_SUPPORTED : health(device);
}

nvmlReturn_t nvmlInit_v2(void) {
    sleep(has_trouble("blocked_start") ? 1000 : 0);
    if (has_trouble("mismatch")) {
        return NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    }
    return getenv("FAKE_GPUS") ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t nvmlShutdown(void) {
    printf("NVML is shut down\n");
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) {
    return result == NVML_ERROR_NOT_SUPPORTED ? "Not Supported" : "Another Error";
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *deviceCount) {
    *deviceCount = gpu_count();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    *device = handle_of(index);
    return has_trouble("denied") && index == 0 ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    *device = handle_of(SLICE);
    return strcmp(uuid, SLICE_UUID) == 0 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device) {
    unsigned number = 9 - (unsigned)strtoul(strchr(pciBusId, ':') + 1, NULL, 16);
    *device = handle_of(number % SLICE);
    return number < gpu_count() ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    *pci = (nvmlPciInfo_t){.bus = 9 - number_of(device)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    const char *start = variable("FAKE_GPUS");
    for (unsigned i = 0; i < number_of(device) % SLICE; i++) {
        start = strchrnul(start, ',') + 1;
    }
    snprintf(name, length, "%.*s", (int)strcspn(start, ","), start);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    snprintf(uuid, length, "GPU-%08u-0000-0000-0000-000000000000", number_of(device) * 11111111);
    if (number_of(device) == SLICE) {
        snprintf(uuid, length, SLICE_UUID);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = number_of(device) == 1 ? 7 : 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t *migDevice) {
    *migDevice = handle_of(SLICE);
    return number_of(device) == 1 && index == 2 ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = 3;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = 0;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    unsigned long long used = (number_of(device) + 2) * GIBIBYTE; /* with the driver's reserve */
    *memory = (nvmlMemory_t){.total = 80 * GIBIBYTE, .free = 80 * GIBIBYTE - used, .used = used};
    return health(device);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    *utilization = (nvmlUtilization_t){.gpu = 90, .memory = 40};
    return whole_gpus_only(device);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *power) {
    sleep(has_trouble("blocked") && number_of(device) == 0 ? 1000 : 0);
    *power = 250500;
    return whole_gpus_only(device);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensorType,
                                      unsigned *temp) {
    *temp = sensorType == NVML_TEMPERATURE_GPU ? 60 : 0;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned *clock) {
    *clock = type == NVML_CLOCK_SM ? 1410 : 0;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksThrottleReasons(nvmlDevice_t device,
                                                       unsigned long long *clocksThrottleReasons) {
    *clocksThrottleReasons =
        number_of(device) == 0 ? nvmlClocksEventReasonSwPowerCap : nvmlClocksEventReasonGpuIdle;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t errorType,
                                         nvmlEccCounterType_t counterType,
                                         unsigned long long *eccCounts) {
    *eccCounts = errorType == NVML_MEMORY_ERROR_TYPE_CORRECTED ? 7 : 2;
    return counterType == NVML_VOLATILE_ECC ? health(device) : NVML_ERROR_INVALID_ARGUMENT;
}

#ifndef OLD_DRIVER
nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    unsigned long long used = (number_of(device) + 1) * GIBIBYTE;
    readings += number_of(device) == 0;
    if (memory->version != nvmlMemory_v2) {
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    }
    *memory = (nvmlMemory_v2_t){
        .total = 80 * GIBIBYTE, .reserved = GIBIBYTE, .free = 79 * GIBIBYTE - used, .used = used};
    return health(device);
}

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *temperature) {
    temperature->temperature = 61;
    return temperature->version == nvmlTemperature_v1 ? health(device)
                                                      : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long *clocksEventReasons) {
    *clocksEventReasons = number_of(device) == 0 ? nvmlClocksEventReasonSwThermalSlowdown
                                                 : nvmlClocksEventReasonGpuIdle;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *energy) {
    *energy = 5000;
    return health(device);
}
#endif
