/* A fresh start: every rank takes the root's shared state. */
#include "checkpoint/snapshot.h"
#include "checkpoint/state.h"
#include "formats/safetensors.h"
#include "system/text.h"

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
static bool check_same_tensors(th_group *group, const th_provider *provider, th_error *error) {
    th_tensors tensors = {0};
    th_buffer lines = {0};
    bool ok = th_all_succeeded(group, th_list_provider(provider, &tensors, error), error);
    for (size_t i = 0; i < tensors.count; i++) {
        const th_tensor *tensor = &tensors.items[i].tensor;
        th_buffer_print(&lines, "tensor \"%s\" %s\n", tensor->name, th_describe_form(tensor).text);
    }
    ok = ok && th_same_on_all_ranks(group, &lines, error);
    th_buffer_free(&lines);
    th_tensors_free(&tensors);
    return ok;
}

static bool broadcast_provider(th_group *group, const th_provider *provider, int root,
                               th_error *error) {
    if (provider->broadcast) {
        if (!check_same_tensors(group, provider, error)) {
            return false;
        }
        th_set_error(error, "no reason given");
        bool sent = provider->broadcast(provider->user, root, error) ||
                    th_set_error(error, "provider \"%.300s\" can't broadcast: %s", provider->name,
                                 error->message);
        return th_all_succeeded(group, sent, error);
    }
    /* Every rank lists and restores, the root too, since either may be a collective. */
    th_buffer image = {0};
    bool listed = group->rank == root ? pack(provider, &image, error) : list_only(provider, error);
    bool ok = th_all_succeeded(group, listed, error) &&
              th_broadcast_buffer(group, &image, root, error) &&
              th_all_succeeded(group, unpack(provider, &image, error), error);
    th_buffer_free(&image);
    return ok;
}

bool th_broadcast_state(const th_state *state, th_group *group, int root, th_error *error) {
    if (group->ranks == 1) {
        return true;
    }
    for (size_t i = 0; i < state->kept.count; i++) {
        const th_stored *item = &state->kept.items[i];
        if (!item->tensor.per_rank) {
            th_broadcast(group, item->tensor.data, item->bytes, root);
        }
    }
    bool ok = th_all_succeeded(group, true, error);
    for (size_t i = 0; ok && i < state->provider_count; i++) {
        ok = state->providers[i]->per_rank ||
             broadcast_provider(group, state->providers[i], root, error);
    }
    return ok;
}
