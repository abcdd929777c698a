#include "checkpoint/loading.h"

#include <trainhooks/hook_support.h>

#include "checkpoint/offer.h"
#include "formats/index.h"
#include "system/text.h"

#define REMEDY "use the program that wrote it, or another dir"

/* One source, and which of the program's state it is to fill. */
typedef struct load {
    const th_loader *loader;
    const th_checkpoint_reader *reader;
    th_source source;
    bool weights_only;
    bool plain;       /* see TH_FROM_PLAIN_WEIGHTS */
    th_buffer parts;  /* th_tensor: those that were kept with th_keep */
    th_buffer offers; /* th_offer */
} load;

static const char *skipped(const load *self) {
    return self->weights_only ? self->loader->settings->options.weights_skip : NULL;
}

static bool wants(const load *self, const char *name, bool per_rank, bool training_only) {
    return !self->weights_only || !(per_rank || training_only || th_matches(skipped(self), name));
}

static bool wants_provider(const load *self, const th_provider *provider) {
    return wants(self, provider->name, provider->per_rank, provider->training_only);
}

static const char *remedy(const load *self) {
    return self->weights_only ? "name it in weights_skip to leave it as it is" : REMEDY;
}

static const char *place(const load *self, bool per_rank) {
    return per_rank ? self->reader->path.text : th_source_place(&self->source);
}

static bool lacks(const load *self, const char *name, bool per_rank, th_error *error) {
    return th_set_error(error, "%s has no tensor \"%.300s\"; %s", place(self, per_rank), name,
                        remedy(self));
}

static bool match_kept(load *self, const th_tensor *tensor, th_error *error) {
    const th_stored *saved = th_tensors_find(&self->source.tensors, tensor->name);
    th_tensor whole = th_whole_of(tensor);
    if (!saved) {
        return lacks(self, tensor->name, tensor->per_rank, error);
    }
    if (!th_same_form(&saved->tensor, &whole)) {
        return th_set_error(error, "tensor \"%.300s\" is %s in %s, and %s in the program; %s",
                            tensor->name, th_describe_form(&saved->tensor).text,
                            place(self, tensor->per_rank), th_describe_form(&whole).text,
                            remedy(self));
    }
    return saved->tensor.left_out || th_buffer_add(&self->parts, tensor, sizeof *tensor) ||
           th_set_error(error, "no memory for the list of tensors");
}

/* A provider judges its own tensors, but one that is new must not start afresh unnoticed. */
static bool match_provider(const load *self, th_offer *offer, th_error *error) {
    const th_provider *provider = offer->provider;
    th_offer_collect(offer, skipped(self));
    bool ok =
        (provider->read && provider->check) || th_list_provider(provider, &offer->listed, error);
    bool may_be_new = !provider->check && offer->tensors.length == 0;
    for (size_t i = 0; ok && may_be_new && i < offer->listed.count; i++) {
        const char *name = offer->listed.items[i].tensor.name;
        ok = !wants(self, name, false, false) || lacks(self, name, provider->per_rank, error);
    }
    return ok;
}

static bool is_kept(const th_state *state, const char *name) {
    return th_provider_of(state, name) || th_tensors_find(&state->kept, name);
}

/* A program that only reads may keep less than was saved. One that trains on would lose the rest.
 * A sharded tensor may be kept by some ranks only. */
static bool check_all_is_kept(const load *self, th_error *error) {
    const th_tensors *saved = &self->source.tensors;
    const json_t *index = self->reader->manifest.index;
    th_buffer sharded = {0};
    for (size_t i = 0; i < saved->count; i++) {
        const char *name = saved->items[i].tensor.name;
        double here = is_kept(self->loader->state, name);
        th_buffer_add(&sharded, &here, th_index_is_sharded(index, name) ? sizeof here : 0);
    }
    bool ok = th_reduce_buffer(self->loader->group, &sharded, TH_MAX, error);
    const double *anywhere = TH_ITEMS(double, sharded);
    for (size_t i = 0; ok && i < saved->count; i++) {
        const char *name = saved->items[i].tensor.name;
        ok =
            (th_index_is_sharded(index, name) ? *anywhere++ > 0
                                              : is_kept(self->loader->state, name)) ||
            th_set_error(error, "%s has a tensor \"%.300s\" that the program doesn't keep; " REMEDY,
                         place(self, saved->items[i].tensor.per_rank), name);
    }
    th_buffer_free(&sharded);
    return ok;
}

/* Whether there is a provider of weights, and no name in the file is one that the program keeps. */
static bool is_plain(const load *self) {
    const th_state *state = self->loader->state;
    for (size_t i = 0; i < self->source.tensors.count; i++) {
        const char *name = self->source.tensors.items[i].tensor.name;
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
    bool any = self->parts.length > 0;
    for (size_t i = 0; i < TH_ITEM_COUNT(th_offer, self->offers); i++) {
        any |= TH_ITEMS(th_offer, self->offers)[i].tensors.length > 0;
    }
    return any || th_set_error(error,
                               "weights_from would load nothing from %s; keep the model itself, "
                               "under the name that it has there",
                               self->reader->path.text);
}

static bool match(load *self, th_error *error) {
    const th_state *state = self->loader->state;
    bool ok = true;
    for (size_t i = 0; ok && i < state->kept.count; i++) {
        const th_tensor *tensor = &state->kept.items[i].tensor;
        ok = !wants(self, tensor->name, tensor->per_rank, tensor->training_only) ||
             match_kept(self, tensor, error);
    }
    for (size_t i = 0; i < TH_ITEM_COUNT(th_offer, self->offers); i++) {
        th_error later; /* other ranks may wait for this one in a provider's `list` */
        ok = match_provider(self, &TH_ITEMS(th_offer, self->offers)[i], ok ? error : &later) && ok;
    }
    return ok && (!self->weights_only || check_any_weight(self, error));
}

static bool add_offers(load *self, th_error *error) {
    const th_state *state = self->loader->state;
    th_origin weights = self->plain ? TH_FROM_PLAIN_WEIGHTS : TH_FROM_WEIGHTS;
    for (size_t i = 0; i < state->provider_count; i++) {
        th_offer offer = {.provider = state->providers[i],
                          .source = &self->source,
                          .prefix = self->plain ? NULL : state->providers[i]->name,
                          .origin = self->weights_only ? weights : TH_FROM_CHECKPOINT};
        if (wants_provider(self, offer.provider)) {
            th_buffer_add(&self->offers, &offer, sizeof offer);
        }
    }
    return !self->offers.failed || th_set_error(error, "no memory for the list of tensors");
}

/* What the source has found says more than what a provider made of it. */
static th_verdict agree(const load *self, bool ok, th_error *error) {
    th_verdict verdict = ok ? TH_SOUND : TH_UNUSABLE;
    if (self->source.verdict != TH_SOUND) {
        verdict = self->source.verdict;
        *error = self->source.problem;
    }
    return th_worst_verdict(self->loader->group, verdict, error);
}

/* It goes on after a refusal, since other ranks may wait for this one in a later provider. */
static th_verdict hand_over(const load *self, bool (*step)(th_offer *offer, th_error *error),
                            th_error *error) {
    bool ok = true;
    for (size_t i = 0; i < TH_ITEM_COUNT(th_offer, self->offers); i++) {
        th_offer *offer = &TH_ITEMS(th_offer, self->offers)[i];
        bool is_idle = self->weights_only && !offer->provider->check && offer->tensors.length == 0;
        th_error refusal;
        if (!is_idle && !step(offer, &refusal) && ok) {
            ok = th_set_error(error, "%s: %s", place(self, offer->provider->per_rank),
                              refusal.message);
        }
    }
    return agree(self, ok, error);
}

static th_verdict read_kept(load *self, th_error *error) {
    self->source.prefix = NULL;
    return agree(self,
                 th_read(&self->source, TH_ITEMS(th_tensor, self->parts),
                         TH_ITEM_COUNT(th_tensor, self->parts), error),
                 error);
}

static th_verdict check_fit(load *self, th_error *error) {
    const th_loader *loader = self->loader;
    th_verdict verdict = agree(self, match(self, error), error);
    if (verdict == TH_SOUND && !self->weights_only && !loader->settings->options.read_only) {
        verdict = agree(self, check_all_is_kept(self, error), error);
    }
    verdict = verdict == TH_SOUND ? hand_over(self, th_offer_fetch, error) : verdict;
    verdict = verdict == TH_SOUND ? hand_over(self, th_offer_check, error) : verdict;
    bool is_refused =
        verdict == TH_SOUND &&
        !th_check_base(loader->frozen, self->reader, self->weights_only, skipped(self), error);
    return is_refused ? TH_UNUSABLE : verdict;
}

static th_verdict finish(load *self, th_verdict verdict, th_error *error) {
    verdict = th_worst_verdict(self->loader->group, verdict, error);
    verdict = verdict == TH_SOUND ? check_fit(self, error) : verdict;
    verdict = verdict == TH_SOUND ? read_kept(self, error) : verdict;
    verdict = verdict == TH_SOUND ? hand_over(self, th_offer_read, error) : verdict;
    /* From here on the state has changed in ways that an older checkpoint would not undo. */
    if (verdict == TH_SOUND && hand_over(self, th_offer_restore, error) != TH_SOUND) {
        verdict = TH_UNUSABLE;
    }
    for (size_t i = 0; i < TH_ITEM_COUNT(th_offer, self->offers); i++) {
        th_offer_free(&TH_ITEMS(th_offer, self->offers)[i]);
    }
    th_buffer_free(&self->offers);
    th_buffer_free(&self->parts);
    th_source_close(&self->source);
    return verdict;
}

/* On another number of ranks. */

/* Whether the ranks that saved had different tensors at or below that name. */
static bool differed(const load *self, const char *name, bool counts_notes) {
    for (size_t i = 0; i < self->source.tensors.count; i++) {
        const th_tensor *tensor = &self->source.tensors.items[i].tensor;
        if (tensor->per_rank && th_name_below(name, tensor->name)) {
            return true;
        }
    }
    return th_index_first_differing(self->reader->manifest.index, name, counts_notes);
}

/* A program that only reads gets the per-rank state of its own rank, if there was such a rank. */
static bool check_may_rescale(const load *self, const char *name, bool per_rank, bool training_only,
                              th_error *error) {
    const th_loader *loader = self->loader;
    int64_t ranks = self->reader->manifest.ranks;
    bool fits = loader->settings->options.read_only
                    ? !per_rank || loader->group->rank < ranks
                    : !per_rank && !(training_only && differed(self, name, false));
    return fits ||
           th_set_error(
               error,
               "%s has per-rank state of %lld ranks, and this launch has %d; use that many, since "
               "\"%.300s\" differs by rank, or take its weights to another dir with weights_from",
               self->reader->path.text, (long long)ranks, loader->group->ranks, name);
}

static th_verdict rescale_offer(load *self, th_offer *offer, th_error *error) {
    const th_provider *provider = offer->provider;
    if (provider->rescaling == TH_NEEDS_SAME_RANKS) {
        return check_may_rescale(self, provider->name, provider->per_rank, provider->training_only,
                                 error)
                   ? TH_SOUND
                   : TH_UNUSABLE;
    }
    if (!differed(self, provider->name, true)) {
        return TH_SOUND;
    }
    offer->origin = TH_FROM_OTHER_RANKS;
    return provider->rescaling == TH_TAKES_ALL_RANKS
               ? th_source_add_others(&self->source, provider->name, error)
               : TH_SOUND;
}

static th_verdict rescale(load *self, th_error *error) {
    const th_tensors *kept = &self->loader->state->kept;
    for (size_t i = 0; i < kept->count; i++) {
        const th_tensor *tensor = &kept->items[i].tensor;
        if (!check_may_rescale(self, tensor->name, tensor->per_rank, tensor->training_only,
                               error)) {
            return TH_UNUSABLE;
        }
    }
    th_verdict verdict = TH_SOUND;
    for (size_t i = 0; verdict == TH_SOUND && i < TH_ITEM_COUNT(th_offer, self->offers); i++) {
        verdict = rescale_offer(self, &TH_ITEMS(th_offer, self->offers)[i], error);
    }
    return verdict;
}

th_verdict th_load_checkpoint(const th_loader *loader, const th_checkpoint_reader *reader,
                              th_error *error) {
    const th_group *group = loader->group;
    bool only_reads = loader->settings->options.read_only;
    bool has_same_ranks = group->ranks == reader->manifest.ranks;
    bool has_own = has_same_ranks || (only_reads && group->rank < reader->manifest.ranks);
    load self = {.loader = loader, .reader = reader};
    th_verdict verdict = th_source_open(&self.source, reader, error);
    /* This one may hold a tensor that an older one left out, and so could not put back. */
    bool verifies = loader->frozen->leaves_out;
    if (verdict == TH_SOUND && (verifies || !only_reads)) {
        verdict = th_source_check_files(&self.source, group->rank, group->ranks, verifies, error);
    }
    if (verdict == TH_SOUND) {
        verdict = th_source_add_own(&self.source, has_own ? group->rank : 0, has_same_ranks, error);
    }
    verdict = verdict == TH_SOUND && !add_offers(&self, error) ? TH_UNUSABLE : verdict;
    verdict = verdict == TH_SOUND && !has_same_ranks ? rescale(&self, error) : verdict;
    return finish(&self, verdict, error);
}

th_verdict th_load_weights(const th_loader *loader, const th_checkpoint_reader *reader,
                           th_error *error) {
    load self = {.loader = loader, .reader = reader, .weights_only = true};
    th_verdict verdict = th_source_open(&self.source, reader, error);
    self.plain = verdict == TH_SOUND && reader->is_bare_file && is_plain(&self);
    return finish(&self, verdict == TH_SOUND && !add_offers(&self, error) ? TH_UNUSABLE : verdict,
                  error);
}
