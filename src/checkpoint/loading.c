#include "checkpoint/loading.h"

#include <stdlib.h>

#include "system/text.h"

#define REMEDY "use the program that wrote it, or another dir"

/* One file, and which of the program's state it is to fill. */
typedef struct load {
    const th_loader *loader;
    th_state_file file;
    bool per_rank;
    bool weights_only;
    bool plain; /* see TH_FROM_PLAIN_WEIGHTS */
} load;

static bool wants(const load *self, const char *name, bool per_rank, bool training_only) {
    return per_rank == self->per_rank &&
           !(self->weights_only &&
             (training_only || th_matches(self->loader->settings->options.weights_skip, name)));
}

static bool wants_provider(const load *self, const th_provider *provider) {
    return wants(self, provider->name, provider->per_rank, provider->training_only);
}

static const char *remedy(const load *self) {
    return self->weights_only ? "name it in weights_skip to leave it as it is" : REMEDY;
}

static bool match_kept(load *self, const th_tensor *tensor, th_error *error) {
    th_stored *saved = th_tensors_find(&self->file.tensors, tensor->name);
    if (!saved) {
        return th_set_error(error, "%s has no tensor \"%.300s\"; %s", self->file.path.text,
                            tensor->name, remedy(self));
    }
    if (!th_same_form(&saved->tensor, tensor)) {
        return th_set_error(error, "tensor \"%.300s\" is %s in %s, and %s in the program; %s",
                            tensor->name, th_describe_form(&saved->tensor).text,
                            self->file.path.text, th_describe_form(tensor).text, remedy(self));
    }
    saved->tensor.data = tensor->data;
    return true;
}

/* A program that only reads may keep less than was saved. One that trains on would lose the rest.
 */
static bool match_saved(load *self, th_stored *saved, th_error *error) {
    const th_state *state = self->loader->state;
    const char *name = saved->tensor.name;
    const th_provider *provider = th_provider_of(state, name);
    const th_stored *kept = th_tensors_find(&state->kept, name);
    if ((self->plain || (provider && wants_provider(self, provider))) &&
        wants(self, name, self->per_rank, false)) {
        saved->tensor.data = malloc(saved->bytes + 1);
        return saved->tensor.data ||
               th_set_error(error, "no memory to read tensor \"%.300s\"", name);
    }
    return (kept && kept->tensor.per_rank == self->per_rank) || self->weights_only ||
           self->loader->settings->options.read_only ||
           th_set_error(error, "%s has a tensor \"%.300s\" that the program doesn't keep; " REMEDY,
                        self->file.path.text, name);
}

static th_buffer tensors_of(const load *self, const th_provider *provider) {
    th_buffer own = {0};
    th_tensors_below(self->plain ? NULL : provider->name, &self->file.tensors, &own);
    return own;
}

static bool has_tensors_of(const load *self, const th_provider *provider) {
    th_buffer own = tensors_of(self, provider);
    bool any = own.length > 0 || own.failed;
    th_buffer_free(&own);
    return any;
}

/* A provider judges its own tensors, but one that is new must not start afresh unnoticed. */
static bool match_provider(load *self, const th_provider *provider, th_error *error) {
    if (provider->check || has_tensors_of(self, provider)) {
        return true;
    }
    th_tensors now = {0};
    bool ok = th_list_provider(provider, &now, error);
    for (size_t i = 0; ok && i < now.count; i++) {
        const char *name = now.items[i].tensor.name;
        ok = !wants(self, name, self->per_rank, false) ||
             th_set_error(error, "%s has no tensor \"%.300s\"; %s", self->file.path.text, name,
                          remedy(self));
    }
    th_tensors_free(&now);
    return ok;
}

/* Whether there is a provider of weights, and no name in the file is one that the program keeps. */
static bool is_plain(const load *self) {
    const th_state *state = self->loader->state;
    for (size_t i = 0; i < self->file.tensors.count; i++) {
        const char *name = self->file.tensors.items[i].tensor.name;
        const th_provider *provider = th_provider_of(state, name);
        if ((provider && !provider->training_only) || th_tensors_find(&state->kept, name)) {
            return false;
        }
    }
    for (size_t i = 0; i < state->provider_count; i++) {
        if (wants_provider(self, state->providers[i])) {
            return true;
        }
    }
    return false;
}

static bool check_any_weight(const load *self, th_error *error) {
    for (size_t i = 0; i < self->file.tensors.count; i++) {
        if (self->file.tensors.items[i].tensor.data) {
            return true;
        }
    }
    return th_set_error(error,
                        "weights_from would load nothing from %s; keep the model itself, under "
                        "the name that it has there",
                        self->file.path.text);
}

static bool match(load *self, th_error *error) {
    const th_state *state = self->loader->state;
    bool ok = true;
    for (size_t i = 0; ok && i < state->kept.count; i++) {
        const th_tensor *tensor = &state->kept.items[i].tensor;
        ok = !wants(self, tensor->name, tensor->per_rank, tensor->training_only) ||
             match_kept(self, tensor, error);
    }
    for (size_t i = 0; ok && i < self->file.tensors.count; i++) {
        ok = match_saved(self, &self->file.tensors.items[i], error);
    }
    for (size_t i = 0; ok && i < state->provider_count; i++) {
        ok = !wants_provider(self, state->providers[i]) ||
             match_provider(self, state->providers[i], error);
    }
    return ok && (!self->weights_only || check_any_weight(self, error));
}

static th_verdict prepare(load *self, const th_checkpoint_reader *reader, int rank,
                          th_error *error) {
    th_verdict verdict = th_reader_open_file(reader, rank, &self->file, error);
    self->plain = verdict == TH_SOUND && reader->is_bare_file && is_plain(self);
    return verdict != TH_SOUND || match(self, error) ? verdict : TH_UNUSABLE;
}

typedef bool (*handover)(const load *self, const th_provider *provider, const th_buffer *own,
                         th_error *error);

static bool check(const load *self, const th_provider *provider, const th_buffer *own,
                  th_error *error) {
    th_origin weights = self->plain ? TH_FROM_PLAIN_WEIGHTS : TH_FROM_WEIGHTS;
    return !provider->check ||
           th_check_provider(provider, own, self->weights_only ? weights : TH_FROM_CHECKPOINT,
                             error);
}

static bool restore(const load *self, const th_provider *provider, const th_buffer *own,
                    th_error *error) {
    bool skipped = self->weights_only && !provider->check && own->length == 0 && !own->failed;
    return skipped || th_restore_provider(provider, own, error);
}

/* It goes on after a refusal, since other ranks may wait for this one in a later provider. */
static th_verdict hand_to_providers(const th_loader *loader, const load *loads, size_t count,
                                    handover hand, th_error *error) {
    bool ok = true;
    for (const load *self = loads; self < loads + count; self++) {
        for (size_t i = 0; i < loader->state->provider_count; i++) {
            const th_provider *provider = loader->state->providers[i];
            th_buffer own = tensors_of(self, provider);
            th_error refusal;
            if (wants_provider(self, provider) && !hand(self, provider, &own, &refusal) && ok) {
                ok = th_set_error(error, "%s: %s", self->file.path.text, refusal.message);
            }
            th_buffer_free(&own);
        }
    }
    return th_worst_verdict(loader->group, ok ? TH_SOUND : TH_UNUSABLE, error);
}

static void release(load *self) {
    for (size_t i = 0; i < self->file.tensors.count; i++) {
        th_tensor *tensor = &self->file.tensors.items[i].tensor;
        if (!th_tensors_find(&self->loader->state->kept, tensor->name)) {
            free(tensor->data);
        }
    }
    th_state_file_close(&self->file);
}

/* No memory is overwritten until every rank has found its names and shapes to fit. */
static th_verdict finish_loads(const th_loader *loader, load *loads, size_t count,
                               th_verdict verdict, th_error *error) {
    verdict = th_worst_verdict(loader->group, verdict, error);
    if (verdict == TH_SOUND) {
        for (size_t i = 0; verdict == TH_SOUND && i < count && loads[i].file.file >= 0; i++) {
            verdict = th_state_file_read(&loads[i].file, false, error);
        }
        verdict = th_worst_verdict(loader->group, verdict, error);
    }
    if (verdict == TH_SOUND) {
        verdict = hand_to_providers(loader, loads, count, check, error);
    }
    if (verdict == TH_SOUND) {
        verdict = hand_to_providers(loader, loads, count, restore, error);
    }
    for (size_t i = 0; i < count; i++) {
        release(&loads[i]);
    }
    return verdict;
}

/* With `judges`, it also counts the providers that can say for themselves what they miss. */
static const char *first_per_rank_name(const th_state *state, bool judges) {
    for (size_t i = 0; i < state->kept.count; i++) {
        if (state->kept.items[i].tensor.per_rank) {
            return state->kept.items[i].tensor.name;
        }
    }
    for (size_t i = 0; i < state->provider_count; i++) {
        if (state->providers[i]->per_rank && (judges || !state->providers[i]->check)) {
            return state->providers[i]->name;
        }
    }
    return NULL;
}

static bool check_ranks(const th_loader *loader, const char *checkpoint,
                        const th_manifest *manifest, th_error *error) {
    const char *name = first_per_rank_name(loader->state, manifest->rank_files);
    if (!manifest->rank_files) {
        return !name || th_set_error(error, "%s has no per-rank state, so no \"%.300s\"; " REMEDY,
                                     checkpoint, name);
    }
    bool fits = loader->settings->options.read_only ? !name || loader->group->rank < manifest->ranks
                                                    : loader->group->ranks == manifest->ranks;
    return fits || th_set_error(error,
                                "%s has per-rank state of %lld ranks, and this launch has %d; "
                                "use that many, or take its weights to another dir with "
                                "weights_from",
                                checkpoint, (long long)manifest->ranks, loader->group->ranks);
}

th_verdict th_load_checkpoint(const th_loader *loader, const th_checkpoint_reader *reader,
                              th_error *error) {
    int rank = loader->group->rank;
    load loads[] = {{.loader = loader, .file.file = -1},
                    {.loader = loader, .file.file = -1, .per_rank = true}};
    size_t count = rank < th_rank_file_count(reader) ? 2 : 1;
    th_verdict verdict = TH_UNUSABLE;
    if (check_ranks(loader, reader->path.text, &reader->manifest, error)) {
        verdict = prepare(&loads[0], reader, TH_SHARED_FILE, error);
    }
    if (verdict == TH_SOUND && count == 2) {
        verdict = prepare(&loads[1], reader, rank, error);
    }
    if (th_rank_file_count(reader) == 0) { /* providers are offered nothing, and may refuse that */
        loads[count++].file.path = reader->path;
    }
    return finish_loads(loader, loads, count, verdict, error);
}

th_verdict th_load_weights(const th_loader *loader, const th_checkpoint_reader *reader,
                           th_error *error) {
    load weights = {.loader = loader, .weights_only = true};
    return finish_loads(loader, &weights, 1, prepare(&weights, reader, TH_SHARED_FILE, error),
                        error);
}
