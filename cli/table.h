/* A folder's scalars in memory, a column for each metric. Where another program's job went back to
 * an earlier step, its later values win, as in TensorBoard. */
#ifndef TH_CLI_TABLE_H
#define TH_CLI_TABLE_H

#include "scalars.h"

typedef struct cell {
    int64_t step;
    size_t offset; /* of its number in the column's text */
} cell;

typedef struct column {
    th_buffer cells;
    th_buffer text; /* the numbers, each followed by a zero byte */
    bool wanted;
    size_t next; /* for whoever walks through it */
} column;

typedef struct table {
    scalar_reader reader;
    const char *metrics; /* a list of names, or NULL for all */
    th_buffer columns;   /* one for each of the reader's series */
} table;

/* `self` starts as zeros, apart from `metrics`. */
bool read_table(table *self, const char *folder, th_error *error);

/* Returns NULL past the column's end. */
static inline const cell *next_cell(const column *self) {
    return self->next < TH_ITEM_COUNT(cell, self->cells) ? &TH_ITEMS(cell, self->cells)[self->next]
                                                         : NULL;
}

/* If the column's next cell is of that step, moves past it and returns its number. Otherwise NULL.
 */
const char *take_number(column *self, int64_t step);

void free_table(table *self);

#endif
