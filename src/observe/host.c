/* This process's use of the host, and the memory that is left to it. */
#include <stdlib.h>

#include "formats/cadence.h"
#include "observe/standard_gauges.h"
#include "system/clock.h"
#include "system/memory.h"
#include "system/text.h"

#define MEBIBYTE 1048576.0
#define READINGS_A_LOG 10

typedef struct totals {
    int64_t wall_ns;
    int64_t cpu_ns;
    bool has_disk;
    uint64_t read_bytes;
    uint64_t written_bytes;
} totals;

typedef struct host {
    totals last;
    char query_every[32];
} host;

static totals read_totals(void) {
    totals now = {.wall_ns = th_monotonic_ns(), .cpu_ns = th_read_clock(CLOCK_PROCESS_CPUTIME_ID)};
    now.has_disk = th_read_figure("/proc/self/io", "read_bytes:", &now.read_bytes) &&
                   th_read_figure("/proc/self/io", "write_bytes:", &now.written_bytes);
    return now;
}

static void add(th_readings *readings, const char *name, double value, const char *unit) {
    th_add_reading(readings, &TH_READING(.name = name, .value = value, .unit = unit));
}

static void add_rates(th_readings *readings, const totals *from, const totals *to) {
    double seconds = th_seconds(to->wall_ns - from->wall_ns);
    add(readings, "cpu", 100 * th_seconds(to->cpu_ns - from->cpu_ns) / seconds, "%");
    if (from->has_disk && to->has_disk) {
        add(readings, "disk_read", (double)(to->read_bytes - from->read_bytes) / MEBIBYTE / seconds,
            "MiB/s");
        add(readings, "disk_write",
            (double)(to->written_bytes - from->written_bytes) / MEBIBYTE / seconds, "MiB/s");
    }
}

static void read_host(void *user, th_readings *readings) {
    totals *last = &((host *)user)->last;
    totals now = read_totals();
    if (last->wall_ns > 0 && now.wall_ns > last->wall_ns) {
        add_rates(readings, last, &now);
    }
    *last = now;
    uint64_t kibibytes = 0;
    if (th_read_figure("/proc/self/status", "VmRSS:", &kibibytes)) {
        add(readings, "mem_resident", (double)kibibytes / 1024, "MiB");
    }
    uint64_t left = th_memory_left("");
    if (left != UINT64_MAX) {
        add(readings, "mem_left", (double)left / MEBIBYTE, "MiB");
    }
}

bool th_host_gauge(const th_options *options, th_gauge *gauge, th_error *error) {
    host *self = calloc(1, sizeof *self);
    if (!self) {
        return th_set_error(error, "no memory for the host's gauge");
    }
    *gauge = TH_GAUGE(.prefix = "host", .user = self, .log_every = options->host_every,
                      .read = read_host, .release = free);
    /* With one reading a period, the one that is logged could be a whole period old. */
    th_cadence cadence;
    if (th_read_cadence(options->host_every, &cadence, error) && cadence.unit == TH_CADENCE_TIME &&
        cadence.amount >= TH_SECOND) {
        th_format(self->query_every, sizeof self->query_every, "%lldms",
                  (long long)(cadence.amount / READINGS_A_LOG / TH_MILLISECOND));
        gauge->query_every = self->query_every;
        gauge->window = READINGS_A_LOG;
    }
    return true;
}
