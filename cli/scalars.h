/* Streams a folder's scalars, in constant memory: from our dllogger.json, which has every digit,
 * and from event files that other programs wrote. Damage gets a warning, and ends that file. */
#ifndef TH_CLI_SCALARS_H
#define TH_CLI_SCALARS_H

#include "command.h"
#include "formats/events.h"

#define MOST_SERIES 100000

typedef struct point {
    size_t series;
    int64_t step;
    th_slice text; /* the number as it was written; empty for an event's */
    th_value_kind kind;
    double number; /* an event's */
} point;

double value_of(const point *each);

typedef struct series_name {
    char *name;
    char *key; /* as the file spells it */
    size_t key_length;
    size_t source; /* keys are unique within one source */
    size_t successor;
} series_name;

/* Set the first three. A series' steps rise, unless another program's job went back. */
typedef struct scalar_reader {
    const char *folder;
    void (*take)(void *user, const struct scalar_reader *reader, const point *each);
    void *user;

    th_buffer names; /* of series_name */
    json_t *options; /* of the latest launch, or NULL */
    json_t *summary;
    json_t *units;      /* name: unit, or NULL */
    th_buffer restarts; /* of int64_t: the steps that launches resumed from */
    bool damaged;
    bool quiet;

    json_t *index;
    size_t previous;
    size_t sources;
    uint64_t offset; /* in dllogger.json */
} scalar_reader;

static inline size_t series_count(const scalar_reader *reader) {
    return TH_ITEM_COUNT(series_name, reader->names);
}

static inline const char *name_of(const scalar_reader *reader, size_t series) {
    return TH_ITEMS(series_name, reader->names)[series].name;
}

/* Fails if the folder has no log at all. */
bool read_scalars(scalar_reader *reader, th_error *error);

/* Reads what dllogger.json has gained since. */
void read_new_lines(scalar_reader *reader);

void free_scalar_reader(scalar_reader *reader);

#endif
