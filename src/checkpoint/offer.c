#include "checkpoint/offer.h"

#include <trainhooks/hook_support.h>

#include "system/text.h"

static size_t first_not_before(const th_tensors *tensors, const char *name) {
    size_t low = 0;
    for (size_t high = tensors->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(tensors->items[middle].tensor.name, name) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

void th_offer_collect(th_offer *offer, const char *skipped) {
    const th_tensors *all = &offer->source->tensors;
    const char *start = offer->prefix ? offer->prefix : "";
    for (size_t i = first_not_before(all, start);
         i < all->count && strncmp(all->items[i].tensor.name, start, strlen(start)) == 0; i++) {
        th_tensor tensor = all->items[i].tensor;
        bool is_skipped = skipped && th_matches(skipped, tensor.name);
        tensor.name = offer->prefix ? th_name_below(offer->prefix, tensor.name) : tensor.name;
        if (tensor.name && !is_skipped) {
            th_buffer_add(&offer->tensors, &tensor, sizeof tensor);
        }
    }
}

/* Narrows each tensor that the provider lists as a shard to that shard. */
static bool take_present_shards(th_offer *offer, th_error *error) {
    th_tensors *listed = &offer->listed;
    bool ok = true;
    for (size_t i = 0; i < listed->count; i++) {
        char *name = (char *)listed->items[i].tensor.name;
        const char *below = th_name_below(offer->provider->name, name);
        memmove(name, below, strlen(below) + 1);
    }
    th_tensors_sort_by_name(listed);
    for (size_t i = 0; ok && i < TH_ITEM_COUNT(th_tensor, offer->tensors); i++) {
        th_tensor *saved = &TH_ITEMS(th_tensor, offer->tensors)[i];
        const th_stored *own = th_tensors_find(listed, saved->name);
        if (own && th_is_shard(&own->tensor)) {
            th_tensor whole = th_whole_of(&own->tensor);
            ok = th_same_form(saved, &whole) ||
                 th_set_error(error,
                              "tensor \"%.300s/%.300s\" was saved as %s, and the program has a "
                              "shard of %s; use the program that wrote it, or another dir",
                              offer->provider->name, saved->name, th_describe_form(saved).text,
                              th_describe_form(&whole).text);
            *saved = th_part_of(saved, own->tensor.offset, own->tensor.shape);
        }
    }
    return ok;
}

bool th_offer_fetch(th_offer *offer, th_error *error) {
    bool reads_itself = !offer->provider || offer->provider->read;
    bool ok = reads_itself || take_present_shards(offer, error);
    th_buffer parts = {0};
    for (size_t i = 0; ok && i < TH_ITEM_COUNT(th_tensor, offer->tensors); i++) {
        th_tensor *tensor = &TH_ITEMS(th_tensor, offer->tensors)[i];
        if (!tensor->left_out && (!reads_itself || th_is_note(tensor->name))) {
            tensor->data = th_allocate_owned(&offer->memory, th_tensor_bytes(tensor));
            ok = (tensor->data && th_buffer_add(&parts, tensor, sizeof *tensor)) ||
                 th_set_error(error, "no memory to read tensor \"%.300s\"", tensor->name);
        }
    }
    offer->source->prefix = offer->prefix;
    ok = ok &&
         (!offer->tensors.failed || th_set_error(error, "no memory for the list of tensors")) &&
         th_read(offer->source, TH_ITEMS(th_tensor, parts), TH_ITEM_COUNT(th_tensor, parts), error);
    th_buffer_free(&parts);
    return ok;
}

static void prepare_call(th_offer *offer, th_error *error) {
    offer->source->prefix = offer->prefix;
    th_set_error(error, "no reason given");
}

static bool refused(const th_offer *offer, th_error *error) {
    return th_set_error(error, "provider \"%.300s\" refused its state: %s", offer->provider->name,
                        error->message);
}

bool th_offer_check(th_offer *offer, th_error *error) {
    const th_provider *provider = offer->provider;
    prepare_call(offer, error);
    return !provider->check ||
           provider->check(provider->user, TH_ITEMS(th_tensor, offer->tensors),
                           TH_ITEM_COUNT(th_tensor, offer->tensors), offer->origin, error) ||
           refused(offer, error);
}

bool th_offer_read(th_offer *offer, th_error *error) {
    const th_provider *provider = offer->provider;
    prepare_call(offer, error);
    return !provider->read ||
           provider->read(provider->user, offer->source, TH_ITEMS(th_tensor, offer->tensors),
                          TH_ITEM_COUNT(th_tensor, offer->tensors), error) ||
           refused(offer, error);
}

bool th_offer_restore(th_offer *offer, th_error *error) {
    const th_provider *provider = offer->provider;
    prepare_call(offer, error);
    return provider->restore(provider->user, TH_ITEMS(th_tensor, offer->tensors),
                             TH_ITEM_COUNT(th_tensor, offer->tensors), error) ||
           refused(offer, error);
}

void th_offer_free(th_offer *offer) {
    th_tensors_free(&offer->listed);
    th_buffer_free(&offer->tensors);
    th_free_all(&offer->memory);
}
