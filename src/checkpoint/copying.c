#include "checkpoint/copying.h"

#include <stdlib.h>

#include "system/memory.h"
#include "system/text.h"

#define BYTES_A_TASK ((uint64_t)4 << 20)
#define BYTES_A_THREAD ((uint64_t)16 << 20)

enum {
    MOST_THREADS = 4,
    PROBES_A_TENSOR = 16
};

typedef struct task {
    const th_stored *listed;
    const char *from; /* for a copy within host memory */
    char *to;
    uint64_t bytes;
    th_stored *hashed; /* in place of `to` */
    bool with_fingerprint;
} task;

bool th_copy_tensor(const th_stored *item, void *destination, th_error *error) {
    if (item->bytes == 0) {
        return true;
    }
    if (item->tensor.on_host) {
        memcpy(destination, item->tensor.data, item->bytes);
        return true;
    }
    const th_provider *provider = item->provider;
    th_tensor as_listed = item->tensor;
    as_listed.name = th_name_below(provider->name, as_listed.name);
    th_set_error(error, "no reason given");
    return provider->copy(provider->user, &as_listed, destination, error) ||
           th_set_error(error, "can't copy tensor \"%.300s\": %s", item->tensor.name,
                        error->message);
}

static void add_task(th_copies *copies, task work) {
    bool on_host = work.listed->tensor.on_host;
    th_buffer_add(on_host ? &copies->on_host : &copies->by_provider, &work, sizeof work);
    copies->host_bytes += on_host ? work.bytes : 0;
}

void th_add_copy(th_copies *copies, const th_stored *piece, char *destination) {
    uint64_t most = piece->tensor.on_host ? BYTES_A_TASK : piece->bytes;
    for (uint64_t done = 0; done < piece->bytes; done += most) {
        const char *from = piece->tensor.on_host ? (const char *)piece->tensor.data + done : NULL;
        add_task(copies, (task){.listed = piece->listed,
                                .from = from,
                                .to = destination + done,
                                .bytes = piece->bytes - done < most ? piece->bytes - done : most});
    }
}

void th_add_digest(th_copies *copies, th_stored *item) {
    add_task(copies, (task){.listed = item, .bytes = item->bytes, .hashed = item});
}

void th_add_fingerprint(th_copies *copies, th_stored *item) {
    add_task(
        copies,
        (task){.listed = item, .bytes = item->bytes, .hashed = item, .with_fingerprint = true});
}

static void hash(const task *work, const void *data) {
    th_stored *item = work->hashed;
    item->digest = th_digest_of_tensor(&item->tensor, data, item->bytes);
    if (work->with_fingerprint) {
        item->fingerprint = th_fingerprint(&item->tensor, data, item->bytes);
    }
}

/* Returns how many it did. */
static size_t take_host_tasks(th_copies *copies) {
    for (size_t done = 0;; done++) {
        size_t index = copies->taken++;
        if (index >= TH_ITEM_COUNT(task, copies->on_host)) {
            return done;
        }
        const task *work = &TH_ITEMS(task, copies->on_host)[index];
        if (work->hashed) {
            hash(work, work->listed->tensor.data);
        } else {
            th_copy_past_cache(work->to, work->from, work->bytes);
        }
    }
}

static bool do_provider_tasks(const th_copies *copies, th_error *error) {
    th_buffer scratch = {0};
    bool ok = !(copies->on_host.failed || copies->by_provider.failed) ||
              th_set_error(error, "no memory for the list of tensors");
    for (size_t i = 0; ok && i < TH_ITEM_COUNT(task, copies->by_provider); i++) {
        const task *work = &TH_ITEMS(task, copies->by_provider)[i];
        char *place = work->hashed ? th_buffer_reserve(&scratch, work->bytes) : work->to;
        ok = place ? th_copy_tensor(work->listed, place, error)
                   : th_set_error(error, "no memory to copy tensor \"%.300s\"",
                                  work->listed->tensor.name);
        if (ok && work->hashed) {
            hash(work, place);
        }
    }
    th_buffer_free(&scratch);
    return ok;
}

static void help(void *copies, size_t unused) {
    (void)unused;
    take_host_tasks(copies);
}

static void empty(th_copies *copies) {
    th_buffer_free(&copies->on_host);
    th_buffer_free(&copies->by_provider);
    copies->host_bytes = 0;
    copies->taken = 0;
}

bool th_do_copies(th_copies *copies, th_error *error) {
    size_t threads = copies->host_bytes / BYTES_A_THREAD + 1;
    th_share_work(help, copies, threads < MOST_THREADS ? threads : MOST_THREADS);
    bool ok = do_provider_tasks(copies, error);
    empty(copies);
    return ok;
}

/* A few places of a task's memory, from its first bytes to its last. That costs next to nothing,
 * and shows an update that came without a fence. */
static uint64_t probe(const task *work) {
    const char *data = work->hashed ? work->listed->tensor.data : work->from;
    uint64_t samples[PROBES_A_TENSOR] = {0};
    size_t width = work->bytes < sizeof *samples ? work->bytes : sizeof *samples;
    for (size_t i = 0; i < PROBES_A_TENSOR && width > 0; i++) {
        memcpy(&samples[i], data + (work->bytes - width) * i / (PROBES_A_TENSOR - 1), width);
    }
    return th_digest_of(samples, sizeof samples, 0).words[0];
}

static void conclude(th_late_copies *late, size_t done) {
    if (done == 0 || atomic_fetch_sub(&late->unfinished, done) > done) {
        return;
    }
    for (size_t i = 0; !late->failed && i < TH_ITEM_COUNT(uint64_t, late->probes); i++) {
        const task *work = &TH_ITEMS(task, late->copies.on_host)[i];
        late->failed = probe(work) != TH_ITEMS(uint64_t, late->probes)[i] &&
                       !th_set_error(&late->error,
                                     "tensor \"%.300s\" changed while it was being copied, with no "
                                     "th_fence before the change",
                                     work->listed->tensor.name);
    }
    late->done(late->user, !late->failed);
}

static void *work_late(void *argument) {
    th_late_copies *late = argument;
    late->failed = !do_provider_tasks(&late->copies, &late->error);
    conclude(late, 1 + take_host_tasks(&late->copies));
    return NULL;
}

void th_start_late_copies(th_late_copies *late) {
    size_t count = TH_ITEM_COUNT(task, late->copies.on_host);
    late->probes.length = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t sample = probe(&TH_ITEMS(task, late->copies.on_host)[i]);
        late->copies.on_host.failed |= !th_buffer_add(&late->probes, &sample, sizeof sample);
    }
    late->unfinished = count + 1;
    late->running = (count > 0 || late->copies.by_provider.length > 0) &&
                    th_start_thread(&late->thread, work_late, late, &late->error);
    if (!late->running) {
        work_late(late);
        empty(&late->copies);
    }
}

void th_fence_late_copies(th_late_copies *late) {
    if (late->running) {
        conclude(late, take_host_tasks(&late->copies));
        pthread_join(late->thread, NULL);
        late->running = false;
        empty(&late->copies);
    }
    th_buffer_free(&late->probes);
}
