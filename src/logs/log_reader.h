/* Reads a log from some offset on, in constant memory. The file may still be growing. */
#ifndef TH_LOGS_LOG_READER_H
#define TH_LOGS_LOG_READER_H

#include "formats/protobuf.h"

typedef enum th_read_result {
    TH_READ_ITEM,
    TH_READ_END,
    TH_READ_TORN, /* the last item is incomplete, as after a kill or in a live run */
    TH_READ_DAMAGED,
    TH_READ_ERROR /* see errno */
} th_read_result;

typedef struct th_log_reader {
    int file;
    uint64_t size;   /* when it was opened; what comes later is not read */
    uint64_t offset; /* of the next item */
    th_buffer buffer;
    size_t taken; /* of the buffer */
} th_log_reader;

/* Leaves errno set on failure. Close it whatever the result. */
bool th_log_reader_open(th_log_reader *reader, const char *path, uint64_t offset);

/* The same for a file that is open, whatever has become of its name. */
bool th_log_reader_share(th_log_reader *reader, int file, uint64_t size, uint64_t offset);

typedef th_read_result (*th_item_reader)(th_log_reader *reader, th_slice *item);

/* An item is valid until the next call. A line comes without its newline. */
th_read_result th_read_line(th_log_reader *reader, th_slice *line);
th_read_result th_read_event(th_log_reader *reader, th_slice *payload);

/* As th_read_line, but a line with zeros in it is damage: a lost write leaves those. */
th_read_result th_read_whole_line(th_log_reader *reader, th_slice *line);

void th_log_reader_close(th_log_reader *reader);

#endif
