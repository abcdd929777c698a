#include "checkpoint/broadcast.h"

#include "checkpoint/copying.h"
#include "checkpoint/offer.h"
#include "formats/safetensors.h"
#include "system/text.h"

static bool is_whole(const th_stored *item, const void *unused) {
    (void)unused;
    return !th_is_shard(&item->tensor);
}

/* Makes a safetensors file of the tensors, in memory. */
static bool pack(th_tensors *tensors, th_buffer *image, th_error *error) {
    if (!th_safetensors_check_names(tensors, error)) {
        return false;
    }
    th_tensors_filter(tensors, is_whole, NULL);
    th_safetensors_lay_out(tensors);
    bool ok = th_safetensors_write_head(image, tensors, error);
    char *data = ok ? th_buffer_reserve(image, th_tensors_bytes(tensors)) : NULL;
    ok = ok && (data || th_set_error(error, "no memory to broadcast the state"));
    for (size_t i = 0; ok && i < tensors->count; i++) {
        ok = th_copy_tensor(&tensors->items[i], data + tensors->items[i].offset, error);
        image->length += tensors->items[i].bytes;
    }
    return ok;
}

static bool note_shards(const th_tensors *listed, th_tensors *shards, th_error *error) {
    for (size_t i = 0; i < listed->count; i++) {
        th_tensor whole = th_whole_of(&listed->items[i].tensor);
        whole.data = NULL;
        whole.left_out = true;
        if (th_is_shard(&listed->items[i].tensor) && !th_tensors_add(shards, NULL, &whole)) {
            return th_set_error(error, "no memory for the list of tensors");
        }
    }
    return true;
}

static bool unpack(th_group *group, const th_provider *provider, const th_buffer *image,
                   const th_tensors *shards, th_error *error) {
    th_source source;
    th_offer offer = {.provider = provider,
                      .source = &source,
                      .prefix = provider->name,
                      .origin = TH_FROM_BROADCAST};
    bool ok = th_source_open_image(&source, image, error) == TH_SOUND;
    for (size_t i = 0; ok && i < shards->count; i++) {
        ok = th_tensors_add(&source.tensors, NULL, &shards->items[i].tensor) ||
             th_set_error(error, "no memory for the list of tensors");
    }
    th_tensors_sort_by_name(&source.tensors);
    th_offer_collect(&offer, NULL);
    ok = th_all_succeeded(group, ok, error) &&
         th_all_succeeded(group, th_offer_fetch(&offer, error), error) &&
         (!provider->read || (th_all_succeeded(group, th_offer_check(&offer, error), error) &&
                              th_all_succeeded(group, th_offer_read(&offer, error), error))) &&
         th_all_succeeded(group, th_offer_restore(&offer, error), error);
    th_offer_free(&offer);
    th_source_close(&source);
    return ok;
}

/* Ranks whose tensors differ would hang in the provider's own collectives. */
static bool check_same_tensors(th_group *group, const th_provider *provider, th_error *error) {
    th_tensors tensors = {0};
    th_buffer lines = {0};
    bool ok = th_all_succeeded(group, th_list_provider(provider, &tensors, error), error);
    for (size_t i = 0; i < tensors.count; i++) {
        const th_tensor *tensor = &tensors.items[i].tensor;
        if (!th_is_shard(tensor)) {
            th_buffer_print(&lines, "tensor \"%s\" %s\n", tensor->name,
                            th_describe_form(tensor).text);
        }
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
    th_tensors listed = {0};
    th_tensors shards = {0};
    th_buffer image = {0};
    bool ok = th_list_provider(provider, &listed, error) && note_shards(&listed, &shards, error) &&
              (group->rank != root || pack(&listed, &image, error));
    ok = th_all_succeeded(group, ok, error) && th_broadcast_buffer(group, &image, root, error) &&
         unpack(group, provider, &image, &shards, error);
    th_buffer_free(&image);
    th_tensors_free(&shards);
    th_tensors_free(&listed);
    return ok;
}

bool th_broadcast_state(const th_state *state, th_group *group, int root, th_error *error) {
    if (group->ranks == 1) {
        return true;
    }
    for (size_t i = 0; i < state->kept.count; i++) {
        const th_stored *item = &state->kept.items[i];
        if (!item->tensor.per_rank && !th_is_shard(&item->tensor)) {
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
