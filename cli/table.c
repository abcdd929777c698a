#include "table.h"

#include "formats/number.h"

static void take(void *user, const scalar_reader *reader, const point *each) {
    table *self = user;
    if (each->series == TH_ITEM_COUNT(column, self->columns)) {
        column added = {.wanted = !self->metrics ||
                                  th_matches(self->metrics, name_of(reader, each->series))};
        th_buffer_add(&self->columns, &added, sizeof added);
        require_memory(&self->columns);
    }
    column *own = &TH_ITEMS(column, self->columns)[each->series];
    if (!own->wanted) {
        return;
    }
    while (own->cells.length > 0 &&
           TH_ITEMS(cell, own->cells)[TH_ITEM_COUNT(cell, own->cells) - 1].step >= each->step) {
        own->cells.length -= sizeof(cell);
    }
    char *start = th_buffer_reserve(&own->text, TH_NUMBER_ROOM);
    cell *added = (cell *)(void *)th_buffer_reserve(&own->cells, sizeof(cell));
    if (!start || !added) {
        require_memory(start ? &own->cells : &own->text);
        return;
    }
    char *end = each->text.length > 0          ? mempcpy(start, each->text.data, each->text.length)
                : each->kind == TH_FLOAT_VALUE ? th_write_float(start, (float)each->number)
                                               : th_write_double(start, each->number);
    *added = (cell){each->step, own->text.length * 256 + (uint64_t)(end - start)};
    own->cells.length += sizeof(cell);
    own->text.length += (size_t)(end - start);
}

bool read_table(table *self, const char *folder, th_error *error) {
    self->reader = (scalar_reader){.folder = folder, .take = take, .user = self};
    return read_scalars(&self->reader, error);
}

void free_table(table *self) {
    for (size_t i = 0; i < TH_ITEM_COUNT(column, self->columns); i++) {
        th_buffer_free(&TH_ITEMS(column, self->columns)[i].cells);
        th_buffer_free(&TH_ITEMS(column, self->columns)[i].text);
    }
    th_buffer_free(&self->columns);
    free_scalar_reader(&self->reader);
}
