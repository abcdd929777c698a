/* A libcuda.so.1 that the program has started, whose one device is the stand-in's GPU 1. */
#include <string.h>

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return 0;
}

int cuDeviceGetUuid_v2(unsigned char *uuid, int device) {
    memset(uuid, 0, 16);
    memset(uuid, 0x11, 4);
    return device;
}
