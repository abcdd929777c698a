#include "logs/marks.h"

#include "formats/crc.h"
#include "system/files.h"

th_mark_request th_request_marks(th_writer *writer) {
    int64_t number = (int64_t)writer->put + 1;
    th_writer_post(writer, &(th_record){.kind = TH_RECORD_MARK, .step = number});
    th_writer_wake(writer);
    return (th_mark_request){number, writer->put};
}

static bool read_tail_crc(const char *folder, const th_log_mark *mark, uint32_t *crc) {
    char tail[256];
    size_t bytes = mark->bytes < sizeof tail ? mark->bytes : sizeof tail;
    uint64_t size = 0;
    int file = th_open_to_read(th_join(folder, mark->name).text, &size);
    if (file < 0 || !th_close_file(file, th_read_at(file, tail, bytes, mark->bytes - bytes))) {
        return false;
    }
    *crc = th_crc(0, tail, bytes);
    return true;
}

bool th_seal_mark(th_log_file *log, int64_t number, th_log_mark *mark) {
    if (log->offered != number) {
        return false;
    }
    const char *folder = log->outputs->folder;
    *mark = log->mark;
    if (!th_sync_path(th_join(folder, mark->name).text) || !th_sync_path(folder) ||
        !read_tail_crc(folder, mark, &mark->tail_crc)) {
        th_warn_of_file(log->outputs, mark->name);
        log->sync_failed = true;
        return false;
    }
    log->sealed = number;
    return log->offered == number;
}

void th_collect_marks(th_writer *writer, th_mark_request request, th_pulse *pulse,
                      th_log_marks *marks) {
    marks->count = 0;
    for (th_consumer *each = writer->consumers; each < writer->consumers + writer->count; each++) {
        if (each->any.role == TH_LOG_SINK && th_await_consumer(each, request.position, pulse) &&
            each->any.log) {
            marks->count +=
                th_seal_mark(each->any.log, request.number, &marks->items[marks->count]);
        }
    }
}

bool th_log_mark_holds(const char *folder, const th_log_mark *mark) {
    uint32_t crc = 0;
    return read_tail_crc(folder, mark, &crc) && crc == mark->tail_crc;
}
