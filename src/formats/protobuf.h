/* The few parts of the protobuf wire format that event files use. Field numbers are below 16. */
#ifndef TH_FORMATS_PROTOBUF_H
#define TH_FORMATS_PROTOBUF_H

#include "system/buffer.h"

typedef enum th_wire_type {
    TH_WIRE_VARINT = 0,
    TH_WIRE_DOUBLE = 1,
    TH_WIRE_BYTES = 2,
    TH_WIRE_FLOAT = 5
} th_wire_type;

#define TH_WIRE_KEY(field, type) ((char)((field) << 3 | (int)(type)))
#define TH_MAX_VARINT 10

/* Returns the end of what it wrote. */
static inline char *th_write_varint(char *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7) {
        *out++ = (char)(value | 0x80);
    }
    *out++ = (char)value;
    return out;
}

void th_proto_add_varint(th_buffer *out, int field, uint64_t value);
void th_proto_add_double(th_buffer *out, int field, double value);
void th_proto_add_float(th_buffer *out, int field, float value);
void th_proto_add_bytes(th_buffer *out, int field, const void *data, size_t bytes);
void th_proto_add_text(th_buffer *out, int field, const char *text);

/* Turns all that was added since the buffer's length was `start` into a nested message. */
void th_proto_wrap(th_buffer *out, int field, size_t start);

/* Bytes that are being read. */
typedef struct th_slice {
    const char *data;
    size_t length;
} th_slice;

typedef struct th_proto_field {
    uint64_t number;
    th_wire_type type;
    uint64_t varint;
    th_slice bytes; /* for every other type */
} th_proto_field;

/* Takes the next field off a message. Returns false at its end, or where it is malformed. */
bool th_proto_next(th_slice *message, th_proto_field *field);

#endif
