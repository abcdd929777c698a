#include "checkpoint/state.h"

#include <stdlib.h>

#include "formats/safetensors.h"
#include "system/sized_structs.h"
#include "system/text.h"

struct th_listing {
    const th_provider *provider;
    th_tensors *tensors;
    th_error *error;
    bool ok;
};

static bool check_name(const char *what, const char *name, th_error *error) {
    if (!name || !name[0]) {
        return th_set_error(error, "a %s has no name; give it one", what);
    }
    return (strnlen(name, TH_MAX_TENSOR_NAME + 1) <= TH_MAX_TENSOR_NAME && th_is_utf8(name)) ||
           th_set_error(error, "the name of %s \"%.100s\" must be UTF-8 of at most %d bytes", what,
                        name, TH_MAX_TENSOR_NAME);
}

static bool add_tensor(th_tensors *tensors, const th_provider *provider, const th_tensor *given,
                       th_error *error) {
    th_tensor tensor;
    uint64_t bytes = 0;
    if (!th_copy_sized(&tensor, sizeof tensor, given, "th_tensor", error) ||
        !((provider && tensor.name && !tensor.name[0]) ||
          check_name("tensor", tensor.name, error))) {
        return false;
    }
    if (!th_measure_tensor(&tensor, &bytes, error)) {
        return th_set_error(error, "tensor \"%.300s\" %s", tensor.name, error->message);
    }
    if (!tensor.data && bytes > 0 && !(provider && provider->copy)) {
        return th_set_error(error, "tensor \"%.300s\" has no data; give its address", tensor.name);
    }
    if (provider && provider->per_rank && th_is_shard(&tensor)) {
        return th_set_error(error,
                            "tensor \"%.300s\" is a shard, which is not per-rank state; keep it as "
                            "shared state",
                            tensor.name);
    }
    if (provider && tensor.per_rank && !provider->per_rank) {
        return th_set_error(error,
                            "tensor \"%.300s\" is per_rank, and its provider is not; give it "
                            "a provider of its own",
                            tensor.name);
    }
    th_stored *item = th_tensors_add(tensors, provider ? provider->name : NULL, &tensor);
    if (item) {
        item->provider = provider;
        item->tensor.late &= !item->tensor.frozen;
        item->tensor.on_host |= !provider || !provider->copy;
    }
    return item || th_set_error(error, "no memory to list tensor \"%.300s\"", tensor.name);
}

bool th_state_keep(th_state *state, const th_tensor *tensor, th_error *error) {
    return add_tensor(&state->kept, NULL, tensor, error);
}

void th_list(th_listing *listing, const th_tensor *tensor) {
    listing->ok =
        listing->ok && add_tensor(listing->tensors, listing->provider, tensor, listing->error);
}

static const th_provider *look_up(const th_state *state, const char *key, size_t length) {
    const json_t *index = json_object_getn(state->indices, key, length);
    size_t place = index ? (size_t)json_integer_value(index) : SIZE_MAX;
    return place < state->provider_count ? state->providers[place] : NULL;
}

const th_provider *th_provider_of(const th_state *state, const char *name) {
    for (size_t length = 1; name[length - 1]; length++) {
        bool ends_part = name[length] == '/' || !name[length];
        const th_provider *provider = ends_part ? look_up(state, name, length) : NULL;
        if (provider && th_name_below(provider->name, name)) {
            return provider;
        }
    }
    return NULL;
}

static const th_provider *overlapping(const th_state *state, const char *name) {
    char folder[TH_MAX_TENSOR_NAME + 2];
    const th_provider *below =
        look_up(state, folder, th_format(folder, sizeof folder, "%s/", name));
    return below ? below : th_provider_of(state, name);
}

/* Makes the place and the index entries of the next provider. */
static bool make_room(th_state *state, const char *name) {
    size_t count = state->provider_count;
    if ((count & (count - 1)) == 0) { /* the capacity doubles at each power of two */
        th_provider **grown = realloc(state->providers, (2 * count + 1) * sizeof(th_provider *));
        if (!grown) {
            return false;
        }
        state->providers = grown;
    }
    state->indices = state->indices ? state->indices : json_object();
    bool ok = true;
    for (size_t length = 1; ok && name[length - 1]; length++) {
        if (name[length - 1] == '/' || !name[length]) {
            ok = !json_object_setn_new(state->indices, name, length,
                                       json_integer((json_int_t)count));
        }
    }
    return ok;
}

bool th_state_provide(th_state *state, const th_provider *given, th_error *error) {
    th_provider provider;
    if (!th_copy_sized(&provider, sizeof provider, given, "th_provider", error) ||
        !check_name("provider", provider.name, error)) {
        return false;
    }
    if (!provider.list || !provider.restore) {
        return th_set_error(error, "provider \"%.300s\" needs both list and restore",
                            provider.name);
    }
    const th_provider *other = overlapping(state, provider.name);
    if (other) {
        return th_set_error(error,
                            "the names of providers \"%.300s\" and \"%.300s\" overlap; rename one",
                            other->name, provider.name);
    }
    size_t name_bytes = strlen(provider.name) + 1;
    th_provider *copy = malloc(sizeof *copy + name_bytes);
    if (!copy || !make_room(state, provider.name)) {
        free(copy);
        return th_set_error(error, "no memory for provider \"%.300s\"", provider.name);
    }
    *copy = provider;
    copy->name = memcpy(copy + 1, provider.name, name_bytes);
    state->providers[state->provider_count++] = copy;
    return true;
}

bool th_list_provider(const th_provider *provider, th_tensors *tensors, th_error *error) {
    th_listing listing = {provider, tensors, error, true};
    th_set_error(error, "no reason given");
    return (provider->list(provider->user, &listing, error) && listing.ok) ||
           th_set_error(error, "provider \"%.300s\" can't list its state: %s", provider->name,
                        error->message);
}

static bool list_part(const th_state *state, bool per_rank, th_tensors *tensors, th_error *error) {
    bool ok = true;
    for (size_t i = 0; ok && i < state->kept.count; i++) {
        const th_tensor *tensor = &state->kept.items[i].tensor;
        ok = tensor->per_rank != per_rank || th_tensors_add(tensors, NULL, tensor) ||
             th_set_error(error, "no memory for the list of tensors");
    }
    th_error later;
    for (size_t i = 0; i < state->provider_count; i++) {
        const th_provider *provider = state->providers[i];
        if (provider->per_rank == per_rank) {
            ok = th_list_provider(provider, tensors, ok ? error : &later) && ok;
        }
    }
    return ok && th_safetensors_check_names(tensors, error);
}

bool th_list_state(const th_state *state, th_tensors *shared, th_tensors *own, th_error *error) {
    th_error later;
    bool ok = list_part(state, false, shared, error);
    return list_part(state, true, own, ok ? error : &later) && ok;
}

static bool check_kept_names(th_state *state, th_error *error) {
    if (!th_safetensors_check_names(&state->kept, error)) {
        return false;
    }
    for (size_t i = 0; i < state->kept.count; i++) {
        const char *name = state->kept.items[i].tensor.name;
        const th_provider *provider = th_provider_of(state, name);
        if (provider) {
            return th_set_error(error,
                                "tensor \"%.300s\" lies under the name of provider "
                                "\"%.300s\"; rename one",
                                name, provider->name);
        }
    }
    return true;
}

static void describe_shared(const th_state *state, th_buffer *lines) {
    for (size_t i = 0; i < state->kept.count; i++) {
        const th_tensor *tensor = &state->kept.items[i].tensor;
        if (!tensor->per_rank && !th_is_shard(tensor)) {
            th_buffer_print(lines, "tensor \"%s\" %s\n", tensor->name,
                            th_describe_form(tensor).text);
        }
    }
    for (size_t i = 0; i < state->provider_count; i++) {
        const th_provider *provider = state->providers[i];
        if (!provider->per_rank) {
            th_buffer_print(lines, "provider \"%s\"%s\n", provider->name,
                            provider->broadcast ? " with its own broadcast" : "");
        }
    }
}

bool th_check_state(th_state *state, th_group *group, th_buffer *lines, th_error *error) {
    if (!th_all_succeeded(group, check_kept_names(state, error), error)) {
        return false;
    }
    describe_shared(state, lines);
    return th_same_on_all_ranks(group, lines, error);
}

void th_state_free(th_state *state) {
    for (size_t i = 0; i < state->provider_count; i++) {
        free(state->providers[i]);
    }
    free(state->providers);
    json_decref(state->indices);
    th_tensors_free(&state->kept);
}
