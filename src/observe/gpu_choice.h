/* Which GPUs to read, and what to call them. Where that is not certain, none is chosen. */
#ifndef TH_OBSERVE_GPU_CHOICE_H
#define TH_OBSERVE_GPU_CHOICE_H

#include "observe/nvml.h"

#define TH_MAX_GPUS 64

typedef struct th_gpu {
    th_gpu_handle handle;
    char tag[24]; /* its name in the logs */
    char uuid[TH_GPU_TEXT];
    char name[TH_GPU_TEXT];
    uint64_t bus_order;
} th_gpu;

typedef struct th_gpu_list {
    int count;
    bool has_gaps; /* a broken GPU is missing, and CUDA may or may not count it */
    th_gpu items[TH_MAX_GPUS];
} th_gpu_list;

typedef struct th_gpu_wish {
    char *devices;  /* the option gpu_devices */
    char *visible;  /* CUDA_VISIBLE_DEVICES, or NULL */
    bool bus_order; /* CUDA_DEVICE_ORDER says so */
} th_gpu_wish;

typedef struct th_gpu_choice {
    th_gpu_list chosen;
    int usable;         /* by this process */
    bool by_cuda;       /* CUDA said which they are */
    bool needs_cuda;    /* only CUDA can tell which they are */
    th_error complaint; /* empty, or a warning */
} th_gpu_choice;

/* Checks the form of the option. */
bool th_check_gpu_devices(const char *devices, th_error *error);

/* May block. */
void th_choose_gpus(const th_nvml *nvml, const th_gpu_wish *wish, th_gpu_choice *choice);

#endif
