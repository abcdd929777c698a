/* th_keep_lazy: a provider of one tensor, which is listed as empty until its memory exists. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standard.h"

typedef struct lazy {
    th_tensor tensor;
    void *pointer;  /* the address of the program's pointer, which may have any type */
    bool was_given; /* memory that the program had at the start need not be from malloc */
} lazy;

static void *memory_of(const lazy *self) {
    void *memory = NULL;
    memcpy(&memory, self->pointer, sizeof memory);
    return memory;
}

static bool list(void *user, th_listing *listing, th_error *error) {
    (void)error;
    const lazy *self = user;
    th_tensor tensor = self->tensor;
    tensor.data = memory_of(self);
    th_list(listing, tensor.data ? &tensor : &TH_BLOB("", NULL, 0));
    return true;
}

static bool has_form_of(const th_tensor *saved, const th_tensor *own) {
    return saved->dtype == own->dtype && saved->ndim == own->ndim &&
           memcmp(saved->shape, own->shape, (size_t)saved->ndim * sizeof *saved->shape) == 0;
}

static bool check(void *user, const th_tensor *tensors, size_t count, th_origin origin,
                  th_error *error) {
    const lazy *self = user;
    bool is_there = count == 1 && !tensors->name[0];
    bool was_unallocated = is_there && th_tensor_bytes(tensors) == 0;
    if (is_there && (was_unallocated ? !self->was_given : has_form_of(tensors, &self->tensor))) {
        return true;
    }
    snprintf(error->message, sizeof error->message, "the file has %s; %s",
             is_there ? "it with another type or shape" : "no such tensor",
             origin == TH_FROM_CHECKPOINT ? "use the program that wrote it, or another dir"
                                          : "name it in weights_skip to leave it as it is");
    return false;
}

static bool restore(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    const lazy *self = user;
    if (!check(user, tensors, count, TH_FROM_CHECKPOINT, error)) { /* a broadcast has no check */
        return false;
    }
    size_t bytes = th_tensor_bytes(tensors);
    void *memory = memory_of(self);
    if (bytes == 0) {
        free(memory);
        memory = NULL;
    } else {
        memory = memory ? memory : malloc(bytes);
        if (!memory) {
            snprintf(error->message, sizeof error->message, "no memory for %zu bytes", bytes);
            return false;
        }
        memcpy(memory, tensors->data, bytes);
    }
    memcpy(self->pointer, (const void *)&memory, sizeof memory);
    return true;
}

void th_keep_lazy(th_run *run, const th_tensor *tensor, void *pointer) {
    if (!tensor || !pointer || tensor->data) {
        th_fail(run, "th_keep_lazy takes a tensor without data, and the address of the pointer to "
                     "its memory, as in &model.moments");
        return;
    }
    lazy *self = th_allocate(run, sizeof *self);
    if (!self) {
        return;
    }
    bool is_shorter = tensor->size > 0 && tensor->size < sizeof *tensor;
    memcpy(&self->tensor, tensor, is_shorter ? tensor->size : sizeof *tensor);
    self->tensor.size = sizeof *tensor;
    self->tensor.name = "";
    self->pointer = pointer;
    self->was_given = memory_of(self) != NULL;
    th_provide(run, &TH_PROVIDER(.name = tensor->name, .user = self, .list = list,
                                 .restore = restore, .per_rank = tensor->per_rank,
                                 .training_only = tensor->training_only, .check = check));
}
