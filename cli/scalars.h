/* Streams a folder's scalars, in constant memory: from our dllogger.json, which has every digit,
 * and from event files that other programs wrote. Damage gets a warning, and ends that file. */
#ifndef TH_CLI_SCALARS_H
#define TH_CLI_SCALARS_H

#include "command.h"
#include "formats/events.h"
#include "parameters.h"

#define MOST_SERIES 100000

typedef struct point {
    size_t series;
    int64_t step;
    th_slice text; /* the number as it was written; empty for an event's */
    th_value_kind kind;
    double number; /* an event's */
} point;

double value_of(const point *each);

/* Set the first three. A series' steps rise, unless another program's job went back. */
typedef struct scalar_reader {
    const char *folder;
    void (*take)(void *user, const struct scalar_reader *reader, const point *each);
    void *user;

    th_buffer names; /* of char *, one for each series */
    parameters parameters;
    json_t *summary;
    json_t *units; /* name: unit, or NULL */
    bool damaged;
    bool quiet;

    json_t *names_taken;
    json_t *step_series; /* dllogger.json's keys, each with the number of its series */
    json_t *epoch_series;
    uint64_t offset; /* in dllogger.json */
    int64_t latest_step;
} scalar_reader;

static inline size_t series_count(const scalar_reader *reader) {
    return TH_ITEM_COUNT(char *, reader->names);
}

static inline const char *name_of(const scalar_reader *reader, size_t series) {
    return TH_ITEMS(char *, reader->names)[series];
}

/* Those of the latest launch, or NULL. */
static inline const json_t *options_of(const scalar_reader *reader) {
    return latest_values(&reader->parameters, OPTIONS);
}

/* Fails if the folder has no log at all. */
bool read_scalars(scalar_reader *reader, th_error *error);

/* Reads what dllogger.json has gained since. */
void read_new_lines(scalar_reader *reader);

void free_scalar_reader(scalar_reader *reader);

#endif
