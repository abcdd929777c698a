#include "bucket/segments.h"

#include "formats/crc.h"
#include "formats/dllogger.h"
#include "logs/log_reader.h"
#include "logs/outputs.h"
#include "system/text.h"
#include "system/trees.h"

/* TensorBoard reads each segment as a file of its own, and would lose a record that two share. */
static bool find_end(const char *path, uint64_t offset, uint64_t *end) {
    const char *name = strrchr(path, '/') + 1;
    th_item_reader read = strcmp(name, TH_DLLOGGER_FILE) == 0 ? th_read_line : NULL;
    read = th_is_own_event_file(name) ? th_read_event : read;
    th_log_reader reader;
    th_slice record;
    th_read_result result =
        th_log_reader_open(&reader, path, offset) ? TH_READ_ITEM : TH_READ_ERROR;
    *end = offset;
    while (read && result == TH_READ_ITEM && (result = read(&reader, &record)) == TH_READ_ITEM) {
        *end = reader.offset;
    }
    if (result == TH_READ_ITEM || result == TH_READ_DAMAGED) {
        *end = reader.size;
    }
    th_log_reader_close(&reader);
    return result != TH_READ_ERROR;
}

static bool add_to_series(json_t *series, const th_segment *segment) {
    return json_object_set_new(
               series, segment->series.text,
               json_integer((json_int_t)segment->offset + (json_int_t)segment->bytes)) == 0;
}

static bool stage(th_cutting *self, th_segment *segment, json_t *series) {
    th_path log = th_join(self->folder, segment->log);
    th_path piece = th_join(self->outgoing, "piece");
    if (!th_write_new_file(piece.text, "", 0) ||
        !th_append_range(log.text, segment->offset, segment->bytes, piece.text) ||
        !th_sum_range(piece.text, 0, segment->bytes, th_crc, &segment->crc)) {
        return false;
    }
    th_path object = th_segment_object(segment);
    return th_link_file(piece.text, th_join(self->outgoing, object.text).text) &&
           th_remove_file(piece.text) && add_to_series(series, segment) &&
           json_object_set_new(self->objects, object.text,
                               json_integer((json_int_t)segment->bytes)) == 0;
}

/* A log only grows or is cut, so one segment that it still has vouches for those before. */
static bool cut_log(th_cutting *self, const char *log, const th_segment *sent, size_t count) {
    size_t kept = count;
    while (kept > 0 && !th_has_segment(self->folder, &sent[kept - 1])) {
        kept--;
    }
    self->has_dropped |= kept < count;
    th_segment next = {.series = self->stamp};
    th_format(next.log, sizeof next.log, "%s", log);
    json_t *series = json_object();
    bool ok = json_object_set_new(self->logs, log, series) == 0;
    for (size_t i = 0; ok && i < kept; i++) {
        ok = add_to_series(series, &sent[i]);
        next.offset = sent[i].offset + sent[i].bytes;
    }
    if (kept == count && count > 0 &&
        strcmp(sent[count - 1].series.text, self->oldest_open.text) >= 0) {
        next.series = sent[count - 1].series;
    }
    uint64_t end = 0;
    ok = ok && find_end(th_join(self->folder, log).text, next.offset, &end);
    next.bytes = end > next.offset ? end - next.offset : 0;
    ok = ok && (next.bytes == 0 || stage(self, &next, series));
    if (ok && json_object_size(series) == 0) {
        json_object_del(self->logs, log);
    }
    return ok;
}

bool th_cut_segments(th_cutting *cutting, json_t *found, th_error *error) {
    th_buffer all = {0};
    th_list_segments(cutting->contents, &all);
    const th_segment *sent = TH_ITEMS(th_segment, all);
    size_t count = TH_ITEM_COUNT(th_segment, all);
    bool ok = !all.failed || th_set_error(error, "no memory for the list of logs");
    const char *log = NULL;
    json_t *value = NULL;
    json_object_foreach(found, log, value) {
        size_t first = 0;
        size_t own = 0;
        while (first < count && strcmp(sent[first].log, log) != 0) {
            first++;
        }
        while (first + own < count && strcmp(sent[first + own].log, log) == 0) {
            own++;
        }
        ok = ok && (cut_log(cutting, log, own > 0 ? &sent[first] : NULL, own) ||
                    th_file_error(error, "copy", th_join(cutting->folder, log).text));
    }
    th_buffer_free(&all);
    return ok;
}
