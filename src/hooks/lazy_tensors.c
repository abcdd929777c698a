/* th_keep_lazy: a provider of one tensor, which is listed as empty until its memory exists. A
 * shard is not listed until then. */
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

static bool is_shard(const th_tensor *tensor) {
    static const size_t none[TH_MAX_DIMENSIONS];
    return memcmp(tensor->global_shape, none, sizeof none) != 0;
}

static bool list(void *user, th_listing *listing, th_error *error) {
    (void)error;
    const lazy *self = user;
    th_tensor tensor = self->tensor;
    tensor.data = memory_of(self);
    if (tensor.data || !is_shard(&tensor)) {
        th_list(listing, tensor.data ? &tensor : &TH_BLOB("", NULL, 0));
    }
    return true;
}

static bool has_form_of(const th_tensor *saved, const th_tensor *own) {
    const size_t *shape = is_shard(own) ? own->global_shape : own->shape;
    return saved->dtype == own->dtype && saved->ndim == own->ndim &&
           memcmp(saved->shape, shape, (size_t)saved->ndim * sizeof *saved->shape) == 0;
}

static bool check(void *user, const th_tensor *tensors, size_t count, th_origin origin,
                  th_error *error) {
    const lazy *self = user;
    bool is_there = count == 1 ? !tensors->name[0] : count == 0 && is_shard(&self->tensor);
    bool was_unallocated = is_there && (count == 0 || th_tensor_bytes(tensors) == 0);
    if (is_there && (was_unallocated ? !self->was_given : has_form_of(tensors, &self->tensor))) {
        return true;
    }
    snprintf(error->message, sizeof error->message, "the file has %s; %s",
             is_there ? "it with another type or shape" : "no such tensor",
             origin == TH_FROM_WEIGHTS || origin == TH_FROM_PLAIN_WEIGHTS
                 ? "name it in weights_skip to leave it as it is"
                 : "use the program that wrote it, or another dir");
    return false;
}

static bool read_values(void *user, th_source *source, const th_tensor *tensors, size_t count,
                        th_error *error) {
    const lazy *self = user;
    th_tensor own = self->tensor;
    if (count == 0 || tensors->left_out || th_tensor_bytes(tensors) == 0) {
        return true;
    }
    own.data = memory_of(self) ? memory_of(self) : malloc(th_tensor_bytes(&own) + 1);
    if (!own.data) {
        snprintf(error->message, sizeof error->message, "no memory for %zu bytes",
                 th_tensor_bytes(&own));
        return false;
    }
    memcpy(self->pointer, (const void *)&own.data, sizeof own.data);
    return th_read(source, &own, 1, error);
}

static bool restore(void *user, const th_tensor *tensors, size_t count, th_error *error) {
    (void)error;
    const lazy *self = user;
    void *none = NULL;
    if (count == 0 || th_tensor_bytes(tensors) == 0) {
        free(memory_of(self));
        memcpy(self->pointer, (const void *)&none, sizeof none);
    }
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
    th_provide(run,
               &TH_PROVIDER(.name = tensor->name, .user = self, .list = list, .restore = restore,
                            .per_rank = tensor->per_rank, .training_only = tensor->training_only,
                            .check = check, .read = read_values));
}
