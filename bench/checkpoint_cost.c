/* Saving and restoring 1 GiB in 128 tensors, beside what the machine can do at best. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <trainhooks.h>

#include "measure.h"

#define STATE_BYTES ((size_t)1 << 30)
#define TENSOR_BYTES (STATE_BYTES / 128)

enum {
    ROUNDS = 5
};

static char *state;

static void require(bool condition, const char *what) {
    if (!condition) {
        perror(what);
        exit(2);
    }
}

static char *filled_memory(void) {
    uint64_t *words =
        mmap(NULL, STATE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(words != MAP_FAILED, "mmap");
    for (size_t i = 0; i < STATE_BYTES / sizeof *words; i++) {
        words[i] = i * UINT64_C(0x9E3779B97F4A7C15);
    }
    return (char *)words;
}

static double copy_ms(void) {
    char *copy = filled_memory();
    double start = wall_seconds();
    memcpy(copy, state, STATE_BYTES);
    __asm__ volatile("" : : "r"(copy) : "memory");
    double elapsed = wall_seconds() - start;
    munmap(copy, STATE_BYTES);
    return elapsed * 1000;
}

static double write_ms(int flags) {
    const char *path = "bench-baseline.bin";
    double start = wall_seconds();
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | flags, 0666);
    if (file < 0 && flags) {
        return 1e30; /* this file system has no direct writes */
    }
    for (size_t done = 0; done < STATE_BYTES; done += TENSOR_BYTES) {
        require(write(file, state + done, TENSOR_BYTES) == TENSOR_BYTES, "write");
    }
    require(fsync(file) == 0 && close(file) == 0, "fsync");
    double elapsed = wall_seconds() - start;
    unlink(path);
    sync();
    return elapsed * 1000;
}

static double fastest_write_ms(void) {
    double plain = write_ms(0);
    double direct = write_ms(O_DIRECT);
    return plain < direct ? plain : direct;
}

static void drop_from_cache(const char *path) {
    int file = open(path, O_RDONLY);
    require(file >= 0 && posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED) == 0, path);
    close(file);
}

static double read_ms(const char *path) {
    double start = wall_seconds();
    int file = open(path, O_RDONLY);
    for (size_t done = 0; done < STATE_BYTES; done += TENSOR_BYTES) {
        require(read(file, state + done, TENSOR_BYTES) == TENSOR_BYTES, "read");
    }
    close(file);
    return (wall_seconds() - start) * 1000;
}

static th_run *open_run(const char *folder, bool read_only) {
    th_run *run = th_open(&TH_OPTIONS(.dir = folder, .quiet = true, .read_only = read_only), NULL);
    require(run, "th_open");
    for (size_t done = 0; done < STATE_BYTES; done += TENSOR_BYTES) {
        char name[32];
        snprintf(name, sizeof name, "tensor%03zu", done / TENSOR_BYTES);
        th_keep(run, &TH_TENSOR(.name = name, .dtype = TH_F32, .ndim = 1,
                                .shape = {TENSOR_BYTES / 4}, .data = state + done));
    }
    return run;
}

typedef struct save_times {
    double pause_ms;
    double durable_ms;
} save_times;

/* The manifest appears when all else is durable, and is itself durable a folder's sync later. */
static save_times save(th_run *run, const char *folder) {
    char manifest[256];
    snprintf(manifest, sizeof manifest, "%s/checkpoints/step-%010d/manifest.json", folder,
             (int)th_step(run));
    th_checkpoint(run);
    double start = wall_seconds();
    require(th_next(run), "th_next");
    double paused = wall_seconds();
    while (access(manifest, F_OK) != 0) {
        usleep(1000);
    }
    return (save_times){(paused - start) * 1000, (wall_seconds() - start) * 1000};
}

static double restore_ms(const char *folder) {
    th_run *run = open_run(folder, true);
    double start = wall_seconds();
    require(th_restore(run), "th_restore");
    double elapsed = wall_seconds() - start;
    th_close(run, NULL);
    return elapsed * 1000;
}

static comparison first_pause = {
    .name = "pause of the first save / warm memcpy", .unit = "ms", .target = 1.25};
static comparison later_pause = {
    .name = "pause of a later save / warm memcpy", .unit = "ms", .target = 1.25};
static comparison durable = {
    .name = "until durable / fastest write and fsync", .unit = "ms", .target = 1.2};
static comparison cold = {
    .name = "verified restore / plain read, from the disk", .unit = "ms", .target = 1.3};
static comparison cached = {
    .name = "verified restore / plain read, from the cache", .unit = "ms", .target = 1.3};
static comparison memory = {.name = "extra memory / state + 32 MiB", .unit = "MiB", .target = 1};

static void measure_saves(const char *folder) {
    double copy = copy_ms();
    double fastest_write = fastest_write_ms();
    double before = memory_mib("VmRSS:");
    th_run *run = open_run(folder, false);
    require(th_next(run), "th_next");
    sleep(3); /* by default, a launch trains for at least 10 s before it saves */
    save_times first = save(run, folder);
    usleep(100000);
    save_times later = save(run, folder);
    add_round(&memory, memory_mib("VmRSS:") - before, (double)(STATE_BYTES >> 20) + 32);
    th_end_of_input(run);
    require(th_close(run, NULL) == TH_FINISHED, "th_close");
    add_round(&first_pause, first.pause_ms, copy);
    add_round(&later_pause, later.pause_ms, copy);
    add_round(&durable, first.durable_ms, fastest_write);
}

static void measure_restores(const char *folder) {
    char path[256];
    snprintf(path, sizeof path, "%s/checkpoints/step-0000000002/state.safetensors", folder);
    drop_from_cache(path);
    double baseline = read_ms(path);
    drop_from_cache(path);
    add_round(&cold, restore_ms(folder), baseline);
    baseline = read_ms(path);
    add_round(&cached, restore_ms(folder), baseline);
}

int main(void) {
    state = filled_memory();
    for (int round = 0; round < ROUNDS; round++) {
        const char *folder = scratch_folder();
        measure_saves(folder);
        measure_restores(folder);
        remove_tree(folder);
        sync();
    }
    const comparison *all[] = {&first_pause, &later_pause, &durable, &cold, &cached, &memory};
    for (size_t i = 0; i < sizeof all / sizeof all[0]; i++) {
        print_comparison(all[i]);
    }
    return exit_code();
}
