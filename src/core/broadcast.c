/* A fresh start: every rank takes the root's shared state. */
#include "checkpoint/snapshot.h"
#include "core/run.h"
#include "formats/safetensors.h"

/* Makes a safetensors file of the provider's state, in memory. */
static bool pack(const th_provider *provider, th_buffer *image, th_error *error) {
    th_tensors tensors = {0};
    bool ok = th_list_provider(provider, &tensors, error) &&
              th_safetensors_lay_out(&tensors, error) &&
              th_safetensors_write_head(image, &tensors, error);
    char *data = ok ? th_buffer_reserve(image, th_tensors_bytes(&tensors)) : NULL;
    ok = ok && (data || th_set_error(error, "no memory to broadcast \"%.300s\"", provider->name));
    for (size_t i = 0; ok && i < tensors.count; i++) {
        ok = th_copy_tensor(&tensors.items[i], data + tensors.items[i].offset, error);
        image->length += tensors.items[i].bytes;
    }
    th_tensors_free(&tensors);
    return ok;
}

static bool unpack(const th_provider *provider, const th_buffer *image, th_error *error) {
    th_tensors tensors = {0};
    uint64_t head_bytes = 0;
    bool has_checksums = false;
    bool ok = th_safetensors_head_bytes(image->data, image->length, &head_bytes, error) &&
              th_safetensors_read_head(image->data, head_bytes, image->length, &tensors,
                                       &has_checksums, error);
    for (size_t i = 0; ok && i < tensors.count; i++) {
        tensors.items[i].tensor.data = image->data + head_bytes + tensors.items[i].offset;
    }
    th_buffer own = {0};
    th_tensors_below(provider->name, &tensors, &own);
    ok = ok && th_restore_provider(provider, &own, error);
    th_buffer_free(&own);
    th_tensors_free(&tensors);
    return ok;
}

static bool list_only(const th_provider *provider, th_error *error) {
    th_tensors tensors = {0};
    bool ok = th_list_provider(provider, &tensors, error);
    th_tensors_free(&tensors);
    return ok;
}

/* Ranks whose tensors differ would hang in the provider's own collectives. */
static bool check_same_tensors(th_run *run, const th_provider *provider, th_error *error) {
    th_tensors tensors = {0};
    th_buffer lines = {0};
    bool ok = th_all_succeeded(run, th_list_provider(provider, &tensors, error), error);
    for (size_t i = 0; i < tensors.count; i++) {
        const th_tensor *tensor = &tensors.items[i].tensor;
        th_buffer_print(&lines, "tensor \"%s\" %s\n", tensor->name, th_describe_form(tensor).text);
    }
    ok = ok && th_same_on_all_ranks(run, &lines, error);
    th_buffer_free(&lines);
    th_tensors_free(&tensors);
    return ok;
}

static bool broadcast_provider(th_run *run, const th_provider *provider, int root,
                               th_error *error) {
    if (provider->broadcast) {
        if (!check_same_tensors(run, provider, error)) {
            return false;
        }
        th_set_error(error, "no reason given");
        bool sent = provider->broadcast(provider->user, root, error) ||
                    th_set_error(error, "provider \"%.300s\" can't broadcast: %s", provider->name,
                                 error->message);
        return th_all_succeeded(run, sent, error);
    }
    /* Every rank lists and restores, the root too, since either may be a collective. */
    th_buffer image = {0};
    bool listed =
        run->comm.rank == root ? pack(provider, &image, error) : list_only(provider, error);
    bool ok = th_all_succeeded(run, listed, error) &&
              th_broadcast_buffer(run, &image, root, error) &&
              th_all_succeeded(run, unpack(provider, &image, error), error);
    th_buffer_free(&image);
    return ok;
}

bool th_broadcast_state(th_run *run, th_error *error) {
    const th_state *state = &run->state;
    int root = (int)run->settings.options.broadcast_root;
    if (run->comm.ranks == 1) {
        return true;
    }
    for (size_t i = 0; i < state->kept.count; i++) {
        const th_stored *item = &state->kept.items[i];
        if (!item->tensor.per_rank) {
            th_broadcast(run, item->tensor.data, item->bytes, root);
        }
    }
    bool ok = th_all_succeeded(run, true, error);
    for (size_t i = 0; ok && i < state->provider_count; i++) {
        ok = state->providers[i]->per_rank ||
             broadcast_provider(run, state->providers[i], root, error);
    }
    return ok;
}
