#include "core/loading.h"

#include <stdlib.h>

#include "checkpoint/state_file.h"
#include "core/run.h"

#define REMEDY "use the program that wrote it, or another dir"

/* One file, and which of the program's state it is to fill. */
typedef struct load {
    th_run *run;
    th_state_file file;
    bool per_rank;
    bool weights_only;
} load;

static bool wants(const load *self, const char *name, bool per_rank, bool training_only) {
    return per_rank == self->per_rank &&
           !(self->weights_only &&
             (training_only || th_matches(self->run->settings.options.weights_skip, name)));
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
    const th_state *state = &self->run->state;
    const char *name = saved->tensor.name;
    const th_provider *provider = th_provider_of(state, name);
    const th_stored *kept = th_tensors_find(&state->kept, name);
    if (provider && wants_provider(self, provider) && wants(self, name, self->per_rank, false)) {
        saved->provider = provider;
        saved->tensor.data = malloc(saved->bytes + 1);
        return saved->tensor.data ||
               th_set_error(error, "no memory to read tensor \"%.300s\"", name);
    }
    return (kept && kept->tensor.per_rank == self->per_rank) || self->weights_only ||
           self->run->settings.options.read_only ||
           th_set_error(error, "%s has a tensor \"%.300s\" that the program doesn't keep; " REMEDY,
                        self->file.path.text, name);
}

static bool has_tensors_of(const load *self, const th_provider *provider) {
    for (size_t i = 0; i < self->file.tensors.count; i++) {
        if (self->file.tensors.items[i].provider == provider) {
            return true;
        }
    }
    return false;
}

/* A provider judges its own tensors, but one that is new must not start afresh unnoticed. */
static bool match_provider(load *self, const th_provider *provider, th_error *error) {
    if (has_tensors_of(self, provider)) {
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

static bool match(load *self, th_error *error) {
    const th_state *state = &self->run->state;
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
    return ok;
}

static th_verdict prepare(load *self, const char *path, const th_file_seal *seal, th_error *error) {
    th_verdict verdict = th_state_file_open(&self->file, path, seal, error);
    return verdict != TH_SOUND || match(self, error) ? verdict : TH_UNUSABLE;
}

static bool hand_to_providers(const load *self, th_error *error) {
    const th_state *state = &self->run->state;
    for (size_t i = 0; i < state->provider_count; i++) {
        const th_provider *provider = state->providers[i];
        bool skipped = self->weights_only && !has_tensors_of(self, provider);
        if (wants_provider(self, provider) && !skipped &&
            !th_restore_provider(provider, &self->file.tensors, error)) {
            return th_set_error(error, "%s: %s", self->file.path.text, error->message);
        }
    }
    return true;
}

static void release(load *self) {
    for (size_t i = 0; i < self->file.tensors.count; i++) {
        if (self->file.tensors.items[i].provider) {
            free(self->file.tensors.items[i].tensor.data);
        }
    }
    th_state_file_close(&self->file);
}

/* No memory is overwritten until every rank has found its names and shapes to fit. */
static th_verdict finish_loads(th_run *run, load *loads, size_t count, th_verdict verdict,
                               th_error *error) {
    verdict = th_worst_verdict(run, verdict, error);
    if (verdict == TH_SOUND) {
        for (size_t i = 0; verdict == TH_SOUND && i < count; i++) {
            verdict = th_state_file_read(&loads[i].file, false, error);
        }
        verdict = th_worst_verdict(run, verdict, error);
    }
    if (verdict == TH_SOUND) {
        for (size_t i = 0; verdict == TH_SOUND && i < count; i++) {
            verdict = hand_to_providers(&loads[i], error) ? TH_SOUND : TH_UNUSABLE;
        }
        verdict = th_worst_verdict(run, verdict, error);
    }
    for (size_t i = 0; i < count; i++) {
        release(&loads[i]);
    }
    return verdict;
}

static const char *first_per_rank_name(const th_state *state) {
    for (size_t i = 0; i < state->kept.count; i++) {
        if (state->kept.items[i].tensor.per_rank) {
            return state->kept.items[i].tensor.name;
        }
    }
    for (size_t i = 0; i < state->provider_count; i++) {
        if (state->providers[i]->per_rank) {
            return state->providers[i]->name;
        }
    }
    return NULL;
}

static bool check_ranks(const th_run *run, const char *checkpoint, const th_manifest *manifest,
                        th_error *error) {
    const char *name = first_per_rank_name(&run->state);
    if (!manifest->rank_files) {
        return !name || th_set_error(error, "%s has no per-rank state, so no \"%.300s\"; " REMEDY,
                                     checkpoint, name);
    }
    bool fits = run->settings.options.read_only ? !name || run->comm.rank < manifest->ranks
                                                : run->comm.ranks == manifest->ranks;
    return fits || th_set_error(error,
                                "%s has per-rank state of %lld ranks, and this launch has %d; "
                                "use that many, or take its weights to another dir with "
                                "weights_from",
                                checkpoint, (long long)manifest->ranks, run->comm.ranks);
}

th_verdict th_load_checkpoint(th_run *run, const char *checkpoint, const th_manifest *manifest,
                              th_error *error) {
    int rank = run->comm.rank;
    load loads[] = {{.run = run, .file.file = -1}, {.run = run, .file.file = -1, .per_rank = true}};
    size_t count = manifest->rank_files && rank < manifest->ranks ? 2 : 1;
    th_verdict verdict = TH_UNUSABLE;
    if (check_ranks(run, checkpoint, manifest, error)) {
        verdict =
            prepare(&loads[0], th_join(checkpoint, TH_STATE_FILE).text, &manifest->state, error);
    }
    if (verdict == TH_SOUND && count == 2) {
        verdict = prepare(&loads[1], th_join(checkpoint, th_rank_file_name(rank).text).text,
                          &manifest->rank_files[rank], error);
    }
    return finish_loads(run, loads, count, verdict, error);
}

th_verdict th_load_weights(th_run *run, const char *path, const th_file_seal *seal,
                           th_error *error) {
    load weights = {.run = run, .weights_only = true};
    return finish_loads(run, &weights, 1, prepare(&weights, path, seal, error), error);
}
