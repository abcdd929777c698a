/* Linked into the Fashion-MNIST example, to plant a sleep in its data loading. */
#include <stdio.h>
#include <unistd.h>

#include <trainhooks.h>

static double slept;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
size_t __real_th_batch(th_run *run, int64_t *indices);

size_t __wrap_th_batch(th_run *run, int64_t *indices) {
    int64_t began_ns = th_time_ns(run);
    usleep(10000);
    slept += (double)(th_time_ns(run) - began_ns) / 1e9;
    printf("slept %f\n", slept);
    return __real_th_batch(run, indices);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
