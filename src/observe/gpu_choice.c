#include "observe/gpu_choice.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "system/text.h"

/* Takes the next entry of a list that commas part, without its spaces. Returns false at the end. */
static bool take_entry(const char **list, char *entry) {
    if (!*list) {
        return false;
    }
    const char *start = th_skip_spaces(*list);
    size_t length = strcspn(start, ",");
    *list = start[length] ? start + length + 1 : NULL;
    while (length > 0 && th_is_space(start[length - 1])) {
        length--;
    }
    th_format(entry, TH_GPU_TEXT, "%.*s", (int)length, start);
    return true;
}

static bool starts_with(const char *text, const char *start) {
    return strncasecmp(text, start, strlen(start)) == 0;
}

static bool is_keyword(const char *devices) {
    return th_is_word(devices, "visible") || th_is_word(devices, "all");
}

bool th_check_gpu_devices(const char *devices, th_error *error) {
    char entry[TH_GPU_TEXT];
    for (const char *rest = is_keyword(devices) ? NULL : devices; take_entry(&rest, entry);) {
        if (!starts_with(entry, "GPU-") && !starts_with(entry, "MIG-") && !strchr(entry, ':')) {
            return th_set_error(error,
                                "option gpu_devices has \"%s\": it must be visible, all, or a "
                                "list of UUIDs and PCI ids, like GPU-8932f937 or 0000:1A:00.0",
                                entry);
        }
    }
    return true;
}

/* Adds a device, unless it is NULL. */
static bool add_gpu(const th_nvml *nvml, th_gpu_list *list, th_gpu_handle handle, unsigned number) {
    if (!handle || list->count == TH_MAX_GPUS) {
        return false;
    }
    th_gpu *gpu = &list->items[list->count++];
    th_nvml_pci pci;
    *gpu = (th_gpu){.handle = handle, .bus_order = number};
    th_format(gpu->tag, sizeof gpu->tag, "%u", number);
    if (TH_NVML_CALL(nvml, name, handle, gpu->name, TH_GPU_TEXT) != TH_NVML_SUCCESS) {
        th_format(gpu->name, sizeof gpu->name, "GPU %u", number); /* unlike any other */
    }
    if (TH_NVML_CALL(nvml, uuid, handle, gpu->uuid, TH_GPU_TEXT) != TH_NVML_SUCCESS) {
        gpu->uuid[0] = '\0';
    }
    if (TH_NVML_CALL(nvml, pci, handle, &pci) == TH_NVML_SUCCESS) {
        gpu->bus_order = (uint64_t)pci.domain << 32 | pci.bus << 16 | pci.device;
    }
    return true;
}

/* GPUs that are not ours to use are left out, as CUDA leaves them out. */
static bool list_all(const th_nvml *nvml, th_gpu_list *all) {
    const int no_permission = 4;
    unsigned count = 0;
    bool complete = TH_NVML_CALL(nvml, count, &count) == TH_NVML_SUCCESS;
    for (unsigned index = 0; complete && index < count; index++) {
        th_gpu_handle handle = NULL;
        int code = TH_NVML_CALL(nvml, by_index, index, &handle);
        if (code == TH_NVML_SUCCESS) {
            add_gpu(nvml, all, handle, index);
        }
        all->has_gaps |= code != TH_NVML_SUCCESS && code != no_permission;
    }
    return complete;
}

static th_gpu_handle by_unique_prefix(const th_gpu_list *all, const char *prefix) {
    th_gpu_handle found = NULL;
    for (int i = 0; i < all->count; i++) {
        if (starts_with(all->items[i].uuid, prefix)) {
            if (found) {
                return NULL;
            }
            found = all->items[i].handle;
        }
    }
    return found;
}

/* The older name of a slice: MIG-GPU-uuid/instance/compute instance. */
static th_gpu_handle by_instances(const th_nvml *nvml, const th_gpu_list *all, const char *entry) {
    char parent_uuid[TH_GPU_TEXT];
    const char *numbers = strchr(entry, '/');
    th_format(parent_uuid, sizeof parent_uuid, "%.*s", (int)(numbers - entry) - 4, entry + 4);
    th_gpu_handle parent = by_unique_prefix(all, parent_uuid);
    unsigned count = 0;
    if (!parent || TH_NVML_CALL(nvml, slice_count, parent, &count) != TH_NVML_SUCCESS) {
        return NULL;
    }
    for (unsigned index = 0; index < count; index++) {
        th_gpu_handle slice = NULL;
        unsigned instance = 0;
        unsigned compute = 0;
        char own[32];
        bool exists = TH_NVML_CALL(nvml, slice, parent, index, &slice) == TH_NVML_SUCCESS &&
                      TH_NVML_CALL(nvml, gpu_instance, slice, &instance) == TH_NVML_SUCCESS &&
                      TH_NVML_CALL(nvml, compute_instance, slice, &compute) == TH_NVML_SUCCESS;
        th_format(own, sizeof own, "/%u/%u", instance, compute);
        if (exists && strcmp(own, numbers) == 0) {
            return slice;
        }
    }
    return NULL;
}

static th_gpu_handle by_name(const th_nvml *nvml, const th_gpu_list *all, const char *entry) {
    th_gpu_handle handle = NULL;
    int code = TH_NVML_FUNCTION_NOT_FOUND;
    if (starts_with(entry, "GPU-")) {
        return by_unique_prefix(all, entry);
    }
    if (starts_with(entry, "MIG-")) {
        code = TH_NVML_CALL(nvml, by_uuid, entry, &handle);
        handle = code == TH_NVML_SUCCESS ? handle : NULL;
        return !handle && strchr(entry, '/') ? by_instances(nvml, all, entry) : handle;
    }
    return NULL;
}

static void choose_named(const th_nvml *nvml, const th_gpu_list *all, const char *devices,
                         th_gpu_choice *choice) {
    char entry[TH_GPU_TEXT];
    choice->chosen.count = 0;
    for (unsigned number = 0; take_entry(&devices, entry); number++) {
        th_gpu_handle handle = by_name(nvml, all, entry);
        if (strchr(entry, ':') &&
            TH_NVML_CALL(nvml, by_bus_id, entry, &handle) != TH_NVML_SUCCESS) {
            handle = NULL;
        }
        if (!add_gpu(nvml, &choice->chosen, handle, number)) {
            th_set_error(&choice->complaint,
                         "gpu_devices names \"%s\", which is no one GPU of this "
                         "host; see nvidia-smi -L",
                         entry);
        }
    }
}

static bool choose_by_cuda(const th_nvml *nvml, const th_gpu_list *all, th_gpu_choice *choice) {
    char uuids[TH_MAX_GPUS][TH_GPU_TEXT];
    int count = th_ask_cuda(uuids, TH_MAX_GPUS);
    for (int i = 0; i < count; i++) {
        char entry[TH_GPU_TEXT + 4];
        th_format(entry, sizeof entry, "GPU-%s", uuids[i]);
        th_gpu_handle whole = by_name(nvml, all, entry);
        th_format(entry, sizeof entry, "MIG-%s", uuids[i]);
        add_gpu(nvml, &choice->chosen, whole ? whole : by_name(nvml, all, entry), (unsigned)i);
    }
    choice->usable = count;
    choice->by_cuda = count >= 0;
    return count >= 0;
}

static int by_bus(const void *left, const void *right) {
    uint64_t first = ((const th_gpu *)left)->bus_order;
    uint64_t second = ((const th_gpu *)right)->bus_order;
    return (first > second) - (first < second);
}

/* Unless told otherwise CUDA puts the fastest first, and equal GPUs in the order of the bus. */
static bool order_is_known(const th_gpu_list *all, const th_gpu_wish *wish) {
    bool alike = true;
    for (int i = 1; i < all->count; i++) {
        alike &= strcmp(all->items[i].name, all->items[0].name) == 0;
    }
    return !all->has_gaps && (wish->bus_order || alike);
}

static bool holds(const th_gpu_list *list, th_gpu_handle handle) {
    for (int i = 0; i < list->count; i++) {
        if (list->items[i].handle == handle) {
            return true;
        }
    }
    return false;
}

/* As CUDA reads the variable: an invalid entry ends the list, and a repeat empties it. */
static void follow_variable(const th_nvml *nvml, const th_gpu_list *all, const th_gpu_wish *wish,
                            th_gpu_choice *choice) {
    char entry[TH_GPU_TEXT];
    for (const char *rest = wish->visible; take_entry(&rest, entry);) {
        th_gpu_handle handle = by_name(nvml, all, entry);
        if (th_is_digit(entry[0])) {
            long number = strtol(entry, NULL, 10);
            handle = number < all->count ? all->items[number].handle : NULL;
            choice->needs_cuda |= handle && !order_is_known(all, wish);
        }
        if (holds(&choice->chosen, handle)) {
            choice->chosen.count = 0;
            return;
        }
        if (!add_gpu(nvml, &choice->chosen, handle, (unsigned)choice->chosen.count)) {
            return;
        }
    }
}

static void choose_visible(const th_nvml *nvml, th_gpu_list *all, const th_gpu_wish *wish,
                           th_gpu_choice *choice) {
    if (choose_by_cuda(nvml, all, choice)) {
        return;
    }
    qsort(all->items, (size_t)all->count, sizeof(th_gpu), by_bus);
    if (wish->visible) {
        follow_variable(nvml, all, wish, choice);
    }
    for (int i = 0; !wish->visible && i < all->count; i++) {
        add_gpu(nvml, &choice->chosen, all->items[i].handle, (unsigned)i);
        th_gpu *gpu = &choice->chosen.items[i];
        if (!order_is_known(all, wish) && gpu->uuid[0]) { /* a number might not be CUDA's */
            th_format(gpu->tag, sizeof gpu->tag, "%.12s", gpu->uuid);
        }
    }
    choice->usable = choice->chosen.count;
    choice->chosen.count = choice->needs_cuda ? 0 : choice->chosen.count;
}

void th_choose_gpus(const th_nvml *nvml, const th_gpu_wish *wish, th_gpu_choice *choice) {
    th_gpu_list all = {0};
    *choice = (th_gpu_choice){0};
    if (!list_all(nvml, &all)) {
        th_set_error(&choice->complaint,
                     "the driver can't list the GPUs, so their statistics are absent");
        return;
    }
    th_gpu_list in_driver_order = all;
    choose_visible(nvml, &all, wish, choice);
    if (th_is_word(wish->devices, "all")) {
        choice->chosen = in_driver_order;
    } else if (!is_keyword(wish->devices)) {
        choose_named(nvml, &all, wish->devices, choice);
    }
    choice->needs_cuda &= th_is_word(wish->devices, "visible");
    if (choice->needs_cuda) {
        th_set_error(
            &choice->complaint,
            "this host's GPUs differ, so CUDA_VISIBLE_DEVICES=%.100s doesn't tell which are "
            "ours. Their statistics wait until the program starts CUDA; to have them at "
            "once, set CUDA_DEVICE_ORDER=PCI_BUS_ID or name them in gpu_devices",
            wish->visible);
    }
}
