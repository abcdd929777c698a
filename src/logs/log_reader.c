#include "logs/log_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "formats/events.h"
#include "system/files.h"

#define PIECE_BYTES ((size_t)256 << 10)
#define MOST_ITEM_BYTES ((size_t)1 << 30)

bool th_log_reader_open(th_log_reader *reader, const char *path, uint64_t offset) {
    *reader = (th_log_reader){.offset = offset};
    reader->file = th_open_to_read(path, &reader->size);
    reader->size = reader->size > offset ? reader->size : offset;
    return reader->file >= 0;
}

bool th_log_reader_share(th_log_reader *reader, int file, uint64_t size, uint64_t offset) {
    *reader = (th_log_reader){.file = fcntl(file, F_DUPFD_CLOEXEC, 0),
                              .size = size > offset ? size : offset,
                              .offset = offset};
    return reader->file >= 0;
}

static size_t buffered(const th_log_reader *reader) {
    return reader->buffer.length - reader->taken;
}

/* Gets at least `bytes` into the buffer. */
static th_read_result fill(th_log_reader *reader, uint64_t bytes) {
    uint64_t left = reader->size - reader->offset;
    if (bytes > left) {
        return left == 0 ? TH_READ_END : TH_READ_TORN;
    }
    if (bytes > MOST_ITEM_BYTES) {
        return TH_READ_DAMAGED;
    }
    th_buffer *buffer = &reader->buffer;
    size_t kept = buffered(reader);
    if (kept > 0) {
        memmove(buffer->data, buffer->data + reader->taken, kept);
    }
    buffer->length = kept;
    reader->taken = 0;
    uint64_t wanted = bytes > kept + PIECE_BYTES ? bytes : kept + PIECE_BYTES;
    size_t more = (wanted < left ? wanted : left) - kept;
    char *space = th_buffer_reserve(buffer, more);
    if (!space || !th_read_at(reader->file, space, more, reader->offset + kept)) {
        return errno == ENODATA ? TH_READ_TORN : TH_READ_ERROR; /* a restart may have cut it */
    }
    buffer->length += more;
    return TH_READ_ITEM;
}

static inline th_read_result need(th_log_reader *reader, uint64_t bytes) {
    return buffered(reader) >= bytes ? TH_READ_ITEM : fill(reader, bytes);
}

static th_read_result take(th_log_reader *reader, size_t bytes) {
    reader->taken += bytes;
    reader->offset += bytes;
    return TH_READ_ITEM;
}

th_read_result th_read_line(th_log_reader *reader, th_slice *line) {
    for (size_t searched = 0;; searched = buffered(reader)) {
        th_read_result result = need(reader, searched + 1);
        if (result != TH_READ_ITEM) {
            return result;
        }
        const char *start = reader->buffer.data + reader->taken;
        const char *end = memchr(start + searched, '\n', buffered(reader) - searched);
        if (end) {
            *line = (th_slice){start, (size_t)(end - start)};
            return take(reader, line->length + 1);
        }
    }
}

th_read_result th_read_whole_line(th_log_reader *reader, th_slice *line) {
    th_read_result result = th_read_line(reader, line);
    return result == TH_READ_ITEM && memchr(line->data, '\0', line->length) ? TH_READ_DAMAGED
                                                                            : result;
}

th_read_result th_read_event(th_log_reader *reader, th_slice *payload) {
    const size_t framing = TH_EVENT_HEAD_BYTES + TH_EVENT_TAIL_BYTES;
    uint64_t bytes = 0;
    th_read_result result = need(reader, TH_EVENT_HEAD_BYTES);
    if (result != TH_READ_ITEM) {
        return result;
    }
    if (!th_event_read_head(reader->buffer.data + reader->taken, &bytes) ||
        bytes > MOST_ITEM_BYTES) {
        return TH_READ_DAMAGED;
    }
    result = need(reader, bytes + framing);
    if (result != TH_READ_ITEM) {
        return result;
    }
    *payload = (th_slice){reader->buffer.data + reader->taken + TH_EVENT_HEAD_BYTES, bytes};
    return th_event_is_whole(*payload) ? take(reader, bytes + framing) : TH_READ_DAMAGED;
}

void th_log_reader_close(th_log_reader *reader) {
    if (reader->file >= 0) {
        th_close_file(reader->file, false);
    }
    reader->file = -1;
    th_buffer_free(&reader->buffer);
}
