/* Training state: what checkpoints hold, and what a fresh start broadcasts. */
#ifndef TRAINHOOKS_STATE_H
#define TRAINHOOKS_STATE_H

#include "base.h"

TH_BEGIN_DECLARATIONS

/* TH_ and the name in safetensors. */
typedef enum th_dtype {
    TH_BOOL = 1,
    TH_U8,
    TH_I8,
    TH_U16,
    TH_I16,
    TH_U32,
    TH_I32,
    TH_U64,
    TH_I64,
    TH_F16,
    TH_BF16,
    TH_F32,
    TH_F64,
    TH_C64,
    TH_F8_E5M2,
    TH_F8_E4M3,
    TH_F8_E8M0,
    TH_F8_E4M3FNUZ,
    TH_F8_E5M2FNUZ,
    TH_F4,
    TH_F6_E2M3,
    TH_F6_E3M2
} th_dtype;

#define TH_MAX_DIMENSIONS 8
#define TH_MAX_TENSOR_NAME 1024

/* Contiguous, row-major memory. With ndim 0 it is one element.
 *
 * Unless it is per_rank or a shard, it is taken to be the same on all ranks, and is saved once.
 * Where a save finds that it differs, it is saved for each rank. */
typedef struct th_tensor {
    size_t size TH_ZERO;
    const char *name TH_ZERO;
    th_dtype dtype TH_ZERO;
    int ndim TH_ZERO;
    size_t shape[TH_MAX_DIMENSIONS] TH_ZERO;
    void *data TH_ZERO;
    bool per_rank TH_ZERO;      /* differs by rank: each saves its own, and it is not broadcast */
    bool training_only TH_ZERO; /* no weight, as a momentum is none: weights_from leaves it alone */

    /* With a global shape it is a shard: the box at `offset` within a larger tensor, which is not
     * broadcast. The ranks' boxes must fill that tensor, and be either apart or the very same. A
     * box may be empty, and a rank may have none. With ndim 0, give {1}. */
    size_t global_shape[TH_MAX_DIMENSIONS] TH_ZERO;
    size_t offset[TH_MAX_DIMENSIONS] TH_ZERO;

    /* Training is not expected to change it. While its content shows that to be true, saves link to
     * an earlier file in place of writing it. */
    bool frozen TH_ZERO;

    /* It may be copied on another thread while the next step runs, as an optimiser's state can be.
     * Call th_fence before changing or freeing it. */
    bool late TH_ZERO;

    bool on_host TH_ZERO; /* `data` is host memory, although its provider has `copy` */

    /* Set by the library on a tensor that it offers: it has no data, since the program's own is
     * right. That is so of shards in a broadcast, and of frozen tensors that were not kept. */
    bool left_out TH_ZERO;
} th_tensor;

#define TH_TENSOR(...) TH_STRUCT(th_tensor, __VA_ARGS__)

/* Opaque bytes, as a tensor. */
#define TH_BLOB(label, pointer, bytes)                                                             \
    TH_TENSOR(.name = (label), .dtype = TH_U8, .ndim = 1, .shape = {(bytes)}, .data = (pointer))

/* The size of a valid tensor's data. */
TH_API size_t th_tensor_bytes(const th_tensor *tensor);

/* Names host memory as training state. It is restored from the newest whole checkpoint or, on a
 * fresh start, broadcast. Call it before the first th_next or th_restore. The memory must stay in
 * place until th_next has returned false. */
TH_API void th_keep(th_run *run, const th_tensor *tensor);

/* As th_keep, for host memory that the program allocates later, as many optimisers do at their
 * first step. Leave `data` out. `pointer` is the address of the program's pointer, which is NULL
 * until then. If the checkpoint has the tensor, the restore allocates it with malloc, and the
 * program frees it as usual. If it was unallocated there, the restore frees it. */
TH_API void th_keep_lazy(th_run *run, const th_tensor *tensor, void *pointer);

/* Returns when the `late` tensors may be changed: at once, unless a save is still copying them. The
 * end of a step does the same. */
TH_API void th_fence(th_run *run);

/* Whether a save has begun a late copy that has not been fenced. */
TH_API bool th_needs_fence(const th_run *run);

typedef struct th_listing th_listing;
typedef struct th_source th_source;

/* Where the tensors that a provider is offered come from. */
typedef enum th_origin {
    TH_FROM_CHECKPOINT,
    TH_FROM_WEIGHTS, /* weights_from */
    /* weights_from, with a file in which no name is one that the program keeps. Every provider of
     * weights is offered all of its tensors, under the file's names. */
    TH_FROM_PLAIN_WEIGHTS,
    TH_FROM_OTHER_RANKS, /* see th_rescaling */
    TH_FROM_BROADCAST    /* only for a provider with `read` */
} th_origin;

/* What becomes of a provider's state on another number of ranks, if it differed between the ranks
 * that saved it. With the last two, `check` then gets TH_FROM_OTHER_RANKS. */
typedef enum th_rescaling {
    TH_NEEDS_SAME_RANKS, /* the resume is refused, but for weights, which become rank 0's */
    TH_TAKES_FIRST_RANK, /* every rank is offered rank 0's */
    TH_TAKES_ALL_RANKS   /* and also each other rank's, under names like rank-00001/TENSOR */
} th_rescaling;

/* State that is not fixed host memory: device tensors, tensors that appear after the first step,
 * arrays that grow. Callbacks run on the loop's thread. One that returns false fails the run, with
 * the message that it left in `error`. Unless the provider is per_rank, every rank calls `list`,
 * `check`, `read` and `restore` equally often, so they may hold collectives. */
typedef struct th_provider {
    size_t size TH_ZERO;
    const char *name TH_ZERO; /* its tensors are stored as NAME/TENSOR, and one named "" as NAME */
    void *user TH_ZERO;

    /* Calls th_list for each tensor that exists now: at the start, after a launch's steps 1, 2, 4,
     * 8 and so on, and at each save. */
    bool (*list)(void *user, th_listing *listing, th_error *error) TH_ZERO;

    /* Optional. Copies a listed tensor to host memory, and returns when that is complete. With
     * this, a tensor's `data` can be any handle; without it, `data` is host memory. For a `late`
     * tensor it is called on another thread. */
    bool (*copy)(void *user, const th_tensor *tensor, void *destination, th_error *error) TH_ZERO;

    /* Receives the saved list, verified, with data that is valid during the call. Tensors are
     * aligned, and in no promised order. One that the provider lists as a shard comes as that
     * shard, and any other comes whole. It must refuse those that don't fit the model. */
    bool (*restore)(void *user, const th_tensor *tensors, size_t count, th_error *error) TH_ZERO;

    /* Optional. Gives every rank the state of `root` on a fresh start, device to device. Without
     * it the root's tensors travel through host memory to `restore`. */
    bool (*broadcast)(void *user, int root, th_error *error) TH_ZERO;

    bool per_rank TH_ZERO;      /* as in th_tensor, for all that it lists */
    bool training_only TH_ZERO; /* likewise */

    /* It is a loss scaler, which skips the update of a step that overflows. A non-finite loss then
     * fails the run only if it lasts. */
    bool scales_loss TH_ZERO;

    /* Optional. Sees what `restore` will get from a file, before any provider on any rank is
     * restored, so that a refusal changes none. It also judges a file that has nothing for it. */
    bool (*check)(void *user, const th_tensor *tensors, size_t count, th_origin origin,
                  th_error *error) TH_ZERO;

    /* Optional, for state that is too large to hold twice. All tensors are then offered with their
     * whole shapes and no data, apart from notes, whose own names start with a dot. This comes
     * between `check` and `restore`, and gets the values with th_read. If a file turns out to be
     * damaged, an older checkpoint is tried, so it should change nothing but those values. */
    bool (*read)(void *user, th_source *source, const th_tensor *tensors, size_t count,
                 th_error *error) TH_ZERO;

    th_rescaling rescaling TH_ZERO;
} th_provider;

#define TH_PROVIDER(...) TH_STRUCT(th_provider, __VA_ARGS__)

/* Adds a provider, before the first th_next or th_restore. */
TH_API void th_provide(th_run *run, const th_provider *provider);

TH_API void th_list(th_listing *listing, const th_tensor *tensor);

/* Fills the `data` of each part with the box of its `shape`, at its `offset`, from the offered
 * tensor of its name and dtype. Only the blocks that hold it are read, and they are verified. Parts
 * are read side by side, so give many at once. The source lasts until `restore` returns. */
TH_API bool th_read(th_source *source, const th_tensor *parts, size_t count, th_error *error);

/* Restores or broadcasts the state now, for a program that needs it before the loop. th_step then
 * gives the restored step. Returns false on failure, which th_close reports. Collective. */
TH_API bool th_restore(th_run *run);

TH_END_DECLARATIONS
#endif
