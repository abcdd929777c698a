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

static inline bool th_take_varint(th_slice *message, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && message->length > 0; shift += 7) {
        unsigned char byte = (unsigned char)*message->data++;
        message->length--;
        *value |= (uint64_t)(byte & 0x7FU) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

static inline bool th_take_bytes(th_slice *message, uint64_t bytes, th_slice *taken) {
    if (bytes > message->length) {
        return false;
    }
    *taken = (th_slice){message->data, bytes};
    message->data += bytes;
    message->length -= bytes;
    return true;
}

/* Takes the next field off a message. Returns false at its end, or where it is malformed. */
static inline bool th_proto_next(th_slice *message, th_proto_field *field) {
    uint64_t key = 0;
    if (!th_take_varint(message, &key)) {
        return false;
    }
    *field = (th_proto_field){.number = key >> 3, .type = (th_wire_type)(key & 7)};
    uint64_t bytes = 0;
    switch (field->type) {
    case TH_WIRE_VARINT:
        return th_take_varint(message, &field->varint);
    case TH_WIRE_DOUBLE:
        return th_take_bytes(message, sizeof(double), &field->bytes);
    case TH_WIRE_FLOAT:
        return th_take_bytes(message, sizeof(float), &field->bytes);
    case TH_WIRE_BYTES:
        return th_take_varint(message, &bytes) && th_take_bytes(message, bytes, &field->bytes);
    default:
        return false;
    }
}

#endif
