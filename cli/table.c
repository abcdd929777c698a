#include "table.h"

#include "formats/number.h"

static void add_cell(column *self, const point *each) {
    cell added = {each->step, self->text.length};
    char number[TH_NUMBER_ROOM + 1];
    char *end = NULL;
    if (each->text.length > 0) {
        end = mempcpy(number, each->text.data, each->text.length);
    } else if (each->kind == TH_FLOAT_VALUE) {
        end = th_write_float(number, (float)each->number);
    } else {
        end = th_write_double(number, each->number);
    }
    *end = '\0';
    th_buffer_add(&self->text, number, (size_t)(end - number) + 1);
    th_buffer_add(&self->cells, &added, sizeof added);
    require_memory(&self->text);
    require_memory(&self->cells);
}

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
    add_cell(own, each);
}

const char *take_number(column *self, int64_t step) {
    const cell *next = next_cell(self);
    if (!next || next->step != step) {
        return NULL;
    }
    self->next++;
    return self->text.data + next->offset;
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
