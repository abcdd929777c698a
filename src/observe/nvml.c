#include "observe/nvml.h"

#include <dlfcn.h>
#include <string.h>

#include "system/text.h"

/* ISO C has no cast from dlsym's result to a function. */
static void find(void *library, const char *symbol, void *function) {
    void *address = dlsym(library, symbol);
    memcpy(function, &address, sizeof address);
}

int th_nvml_start(th_nvml *nvml) {
    /* Never closed: a call that blocked may still be inside. */
    void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return TH_NVML_DRIVER_NOT_LOADED;
    }
#define FIND(field, symbol, parameters) find(library, symbol, &nvml->field);
    TH_NVML_FUNCTIONS(FIND)
#undef FIND
    find(library, "nvmlErrorString", &nvml->error_string);
    return nvml->init ? nvml->init() : TH_NVML_FUNCTION_NOT_FOUND;
}

const char *th_nvml_error(const th_nvml *nvml, int code) {
    if (code == TH_NVML_FUNCTION_NOT_FOUND) {
        return "this driver lacks the call";
    }
    return nvml->error_string ? nvml->error_string(code) : "an error in the driver";
}

static void write_uuid(char *text, const unsigned char *bytes) {
    for (size_t i = 0; i < 16; i++) {
        bool dash = i == 4 || i == 6 || i == 8 || i == 10;
        text += th_format(text, 4, "%s%02x", dash ? "-" : "", bytes[i]);
    }
}

int th_ask_cuda(char (*uuids)[TH_GPU_TEXT], int capacity) {
    int (*get_count)(int *) = NULL;
    int (*get_device)(int *, int) = NULL;
    int (*get_uuid)(unsigned char *, int) = NULL;
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) {
        return -1;
    }
    find(library, "cuDeviceGetCount", &get_count);
    find(library, "cuDeviceGet", &get_device);
    find(library, "cuDeviceGetUuid_v2", &get_uuid);
    int count = -1;
    bool ok = get_count && get_device && get_uuid && get_count(&count) == 0 && count <= capacity;
    for (int i = 0; ok && i < count; i++) {
        unsigned char bytes[16];
        int device = 0;
        ok = get_device(&device, i) == 0 && get_uuid(bytes, device) == 0;
        if (ok) {
            write_uuid(uuids[i], bytes);
        }
    }
    dlclose(library);
    return ok ? count : -1;
}
