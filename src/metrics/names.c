#include "metrics/names.h"

#include <trainhooks/hook_support.h>

#include "formats/display.h"
#include "system/text.h"

enum {
    TABLE_SIZE = 2 * TH_MAX_METRICS,
    MAX_UNIT_BYTES = 64,
    MAX_DESCRIPTIONS = 4 * TH_MAX_METRICS
};

typedef struct description {
    th_metric metric;
    th_value_format format;
    char text[]; /* the name, then the unit */
} description;

/* The name's place in the table, or the empty one where it belongs. The hash is FNV-1a. */
static size_t probe(const th_metric_names *names, const char *name) {
    uint32_t hash = 2166136261U;
    for (const char *next = name; *next && next - name <= TH_MAX_NAME; next++) {
        hash = (hash ^ (unsigned char)*next) * 16777619U;
    }
    size_t index = (hash ^ hash >> 15) % TABLE_SIZE;
    while (names->table[index] && strcmp(names->slots[names->table[index] - 1]->name, name) != 0) {
        index = (index + 1) % TABLE_SIZE;
    }
    return index;
}

th_slot *th_find_slot(const th_metric_names *names, const char *name) {
    uint16_t found = name ? names->table[probe(names, name)] : 0;
    return found ? names->slots[found - 1] : NULL;
}

static const th_metric *describe(th_metric_names *names, th_metric metric) {
    size_t name_bytes = strlen(metric.name) + 1;
    size_t unit_bytes = metric.unit ? strlen(metric.unit) + 1 : 0;
    bool allowed = names->description_count++ < MAX_DESCRIPTIONS;
    description *copy =
        allowed ? th_allocate_owned(&names->memory, sizeof *copy + name_bytes + unit_bytes) : NULL;
    if (!copy) {
        th_request_failure(names->requests,
                           "no room to describe the metric \"%s\"; declare each one once",
                           metric.name);
        return NULL;
    }
    copy->metric = metric;
    copy->metric.name = memcpy(copy->text, metric.name, name_bytes);
    if (metric.unit) {
        copy->metric.unit = memcpy(copy->text + name_bytes, metric.unit, unit_bytes);
    }
    if (metric.format) {
        th_format(copy->format.text, sizeof copy->format.text, "%s", metric.format);
        copy->metric.format = copy->format.text;
    }
    return &copy->metric;
}

bool th_check_name(th_metric_names *names, const char *name) {
    if (!name || !name[0]) {
        th_request_failure(names->requests,
                           "a name to log under is empty; give one such as \"loss\"");
    } else if (strnlen(name, TH_MAX_NAME + 1) > TH_MAX_NAME) {
        th_request_failure(names->requests,
                           "the name \"%.60s...\" is longer than %d bytes; shorten it", name,
                           TH_MAX_NAME);
    } else if (!th_is_utf8(name)) {
        th_request_failure(names->requests, "the name \"%s\" is not UTF-8; convert it", name);
    } else {
        return true;
    }
    return false;
}

th_slot *th_slot_for(th_metric_names *names, const char *name) {
    th_slot *slot = th_find_slot(names, name);
    if (slot || !th_check_name(names, name)) {
        return slot;
    }
    if (names->count == TH_MAX_METRICS) {
        th_request_failure(
            names->requests,
            "the metric \"%s\" is one more than the limit of %d names; does a name have a "
            "step number in it?",
            name, TH_MAX_METRICS);
        return NULL;
    }
    const th_metric *metric =
        describe(names, TH_METRIC(.name = name, .index = (uint32_t)names->count));
    slot = metric ? th_allocate_owned(&names->memory, sizeof *slot) : NULL;
    if (!slot) {
        th_request_failure(names->requests, "no memory for the metric \"%s\"", name);
        return NULL;
    }
    slot->metric = metric;
    slot->name = metric->name;
    slot->role = th_role_of(name);
    slot->written_step = TH_UNSET;
    slot->chosen = th_matches(names->chosen, name);
    names->slots[names->count++] = slot;
    names->table[probe(names, name)] = (uint16_t)names->count;
    return slot;
}

static bool check_declaration(th_metric_names *names, const th_slot *slot, const th_metric *wanted,
                              th_value_format *format) {
    if (wanted->format && !th_read_value_format(wanted->format, format)) {
        th_request_failure(
            names->requests,
            "the format of \"%s\" is \"%.60s\"; write it like .3f, .2e, .4g, .1%% or d", slot->name,
            wanted->format);
    } else if (wanted->unit && strnlen(wanted->unit, MAX_UNIT_BYTES + 1) > MAX_UNIT_BYTES) {
        th_request_failure(names->requests,
                           "the unit of \"%s\" is longer than %d bytes; shorten it", slot->name,
                           MAX_UNIT_BYTES);
    } else if (wanted->reduction > TH_MAX) {
        th_request_failure(names->requests,
                           "the reduction of \"%s\" is %d; use TH_MEAN, TH_SUM or TH_MAX",
                           slot->name, (int)wanted->reduction);
    } else {
        return true;
    }
    return false;
}

static bool same_text(const char *left, const char *right) {
    return left && right ? strcmp(left, right) == 0 : left == right;
}

const th_metric *th_describe_metric(th_metric_names *names, const th_metric *given) {
    th_metric wanted = *given;
    th_value_format format;
    th_slot *slot = th_slot_for(names, wanted.name);
    if (!slot || !check_declaration(names, slot, &wanted, &format)) {
        return NULL;
    }
    const th_metric *old = slot->metric;
    th_metric merged = *old;
    merged.unit = wanted.unit ? wanted.unit : old->unit;
    merged.format = wanted.format ? format.text : old->format;
    merged.reduction = wanted.reduction ? wanted.reduction : old->reduction;
    if (same_text(merged.unit, old->unit) && same_text(merged.format, old->format) &&
        merged.reduction == old->reduction) {
        return old;
    }
    const th_metric *metric = describe(names, merged);
    if (metric && metric->reduction && !old->reduction) {
        names->reduced[names->reduced_count++] = slot;
    }
    slot->metric = metric ? metric : old;
    return metric;
}

th_slot *th_element_of(th_metric_names *names, th_slot *vector, size_t index) {
    if (!vector->elements && !(vector->elements = th_allocate_owned(
                                   &names->memory, TH_MAX_VECTOR * sizeof(th_slot *)))) {
        th_request_failure(names->requests, "no memory for the vector \"%s\"", vector->name);
        return NULL;
    }
    if (!vector->elements[index]) {
        char name[TH_MAX_NAME + 8];
        th_format(name, sizeof name, "%s/%zu", vector->name, index);
        const th_metric *whole = vector->metric;
        const th_metric *metric = th_describe_metric(
            names, &TH_METRIC(.name = name, .unit = whole->unit, .format = whole->format));
        vector->elements[index] = metric ? names->slots[metric->index] : NULL;
    }
    return vector->elements[index];
}

void th_add_derivation(th_metric_names *names, const th_metric *source, const th_metric *derived,
                       double (*function)(double)) {
    th_slot *slot = names->slots[source->index];
    if (slot->derived_count == TH_MAX_DERIVED) {
        th_request_failure(names->requests, "more than %d metrics are derived from \"%s\"",
                           TH_MAX_DERIVED, slot->name);
        return;
    }
    slot->derived[slot->derived_count++] = (th_derivation){names->slots[derived->index], function};
}

void th_add_with_derived(const th_metric_names *names, th_buffer *list, th_value value) {
    const th_slot *slot = names->slots[value.metric->index];
    th_buffer_add(list, &(th_value){slot->metric, value.value}, sizeof value);
    for (size_t i = 0; i < slot->derived_count; i++) {
        const th_derivation *derived = &slot->derived[i];
        th_buffer_add(list, &(th_value){derived->slot->metric, derived->function(value.value)},
                      sizeof value);
    }
}
