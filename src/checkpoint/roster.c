#include "checkpoint/roster.h"

#include <stdlib.h>

#include "system/text.h"

th_terms th_terms_of(th_digest digest, double weight) {
    return (th_terms){{weight * (uint32_t)digest.words[0],
                       weight * (uint32_t)(digest.words[0] >> 32),
                       weight * (uint32_t)digest.words[1]}};
}

static th_tensor key_of(const th_tensor *tensor) {
    th_tensor key = TH_TENSOR(.name = tensor->name);
    if (th_is_shard(tensor)) {
        th_tensor whole = th_whole_of(tensor);
        key.dtype = whole.dtype;
        key.ndim = whole.ndim;
        memcpy(key.shape, whole.shape, sizeof key.shape);
        key = th_part_of(&key, whole.offset, whole.shape);
    }
    return key;
}

/* Gives each entry this rank's tensor. Adds those that have no entry to `news`. */
static void match_own(th_roster *roster, th_tensors *shared, th_buffer *news) {
    th_entry *entries = TH_ITEMS(th_entry, roster->entries);
    size_t count = TH_ITEM_COUNT(th_entry, roster->entries);
    for (size_t i = 0; i < count; i++) {
        entries[i] = (th_entry){.key = entries[i].key, .likeness = entries[i].likeness};
    }
    size_t next = 0;
    for (th_stored *item = shared->items; item < shared->items + shared->count; item++) {
        th_tensor key = key_of(&item->tensor);
        bool is_known = false;
        for (int order = 0; next < count && (order = strcmp(entries[next].key.name, key.name)) <= 0;
             next++) {
            entries[next].own = order == 0 && th_same_form(&entries[next].key, &key) ? item : NULL;
            is_known |= entries[next].own != NULL;
        }
        if (!is_known) {
            th_buffer_add(news, &key, sizeof key);
            th_buffer_add(news, key.name, strlen(key.name) + 1);
        }
    }
}

static int by_key(const void *left, const void *right) {
    const th_tensor *first = &((const th_entry *)left)->key;
    const th_tensor *second = &((const th_entry *)right)->key;
    int order = strcmp(first->name, second->name);
    order = order ? order : (int)first->dtype - (int)second->dtype;
    order = order ? order : first->ndim - second->ndim;
    return order ? order : memcmp(first->shape, second->shape, sizeof first->shape);
}

static bool add_news(th_roster *roster, const th_buffer *news, th_error *error) {
    for (const char *next = news->data; next < news->data + news->length;) {
        th_entry entry = {0};
        memcpy(&entry.key, next, sizeof entry.key);
        next += sizeof entry.key;
        char *name = strdup(next);
        entry.key.name = name;
        next += strlen(next) + 1;
        if (!name || !th_buffer_add(&roster->entries, &entry, sizeof entry)) {
            free(name);
            return th_set_error(error, "no memory for the list of tensors");
        }
    }
    qsort(roster->entries.data, TH_ITEM_COUNT(th_entry, roster->entries), sizeof(th_entry), by_key);
    return true;
}

/* The lowest rank that has news tells all, until none has. Most saves have none. */
static bool unite_names(th_roster *roster, th_group *group, th_tensors *shared, th_error *error) {
    bool ok = true;
    for (double speaker = 1; ok && speaker > 0;) {
        th_buffer news = {0};
        match_own(roster, shared, &news);
        speaker = news.length > 0 || news.failed ? group->ranks - group->rank : 0;
        th_all_reduce(group, &speaker, 1, TH_MAX);
        ok = speaker == 0 ||
             (th_broadcast_buffer(group, &news, group->ranks - (int)speaker, error) &&
              th_all_succeeded(group, add_news(roster, &news, error), error));
        th_buffer_free(&news);
    }
    return ok;
}

typedef struct tally {
    double holders;
    double frozen;
    double left_out;
    double late;
    double on_host;
} tally;

static void take_tally(th_entry *entry, tally sum, const th_group *group) {
    entry->holders = (int)sum.holders;
    entry->frozen = sum.frozen == sum.holders;
    entry->left_out = sum.left_out == sum.holders;
    entry->late = sum.late == sum.holders;
    entry->on_host = sum.on_host == sum.holders;
    entry->has_copies = group->ranks > 1; /* a sharded one's layout says better */
    entry->copies = group->ranks;
    entry->copy = group->rank;
}

/* It also drops the entries that no rank has any longer. */
static bool count_holders(th_roster *roster, th_group *group, th_error *error) {
    th_entry *entries = TH_ITEMS(th_entry, roster->entries);
    size_t count = TH_ITEM_COUNT(th_entry, roster->entries);
    th_buffer sums = {0};
    for (size_t i = 0; i < count; i++) {
        const th_tensor *own = entries[i].own ? &entries[i].own->tensor : NULL;
        tally here =
            own ? (tally){1, own->frozen, own->left_out, own->late, own->on_host} : (tally){0};
        th_buffer_add(&sums, &here, sizeof here);
    }
    bool ok = th_reduce_buffer(group, &sums, TH_SUM, error);
    size_t kept = ok ? 0 : count;
    for (size_t i = 0; ok && i < count; i++) {
        take_tally(&entries[i], TH_ITEMS(tally, sums)[i], group);
        if (entries[i].holders > 0) {
            entries[kept++] = entries[i];
        } else {
            free((char *)entries[i].key.name);
        }
    }
    roster->entries.length = kept * sizeof(th_entry);
    th_buffer_free(&sums);
    return ok;
}

static th_form_text describe_key(const th_tensor *key) {
    return th_is_shard(key) ? th_describe_form(key) : (th_form_text){"no shard"};
}

static bool check_one_form_each(const th_roster *roster, th_error *error) {
    const th_entry *entries = TH_ITEMS(th_entry, roster->entries);
    for (size_t i = 1; i < TH_ITEM_COUNT(th_entry, roster->entries); i++) {
        if (strcmp(entries[i - 1].key.name, entries[i].key.name) == 0) {
            return th_set_error(error,
                                "tensor \"%.300s\" is %s on one rank, and %s on another; give its "
                                "shards one type and one global shape",
                                entries[i].key.name, describe_key(&entries[i - 1].key).text,
                                describe_key(&entries[i].key).text);
        }
    }
    return true;
}

bool th_call_roster(th_roster *roster, th_group *group, th_tensors *shared, th_error *error) {
    return unite_names(roster, group, shared, error) && count_holders(roster, group, error) &&
           check_one_form_each(roster, error);
}

void th_roster_free(th_roster *roster) {
    for (size_t i = 0; i < TH_ITEM_COUNT(th_entry, roster->entries); i++) {
        free((char *)TH_ITEMS(th_entry, roster->entries)[i].key.name);
    }
    th_buffer_free(&roster->entries);
}
