#include "formats/protobuf.h"

#define TH_WIRE_KEY(field, type) ((char)((field) << 3 | (int)(type)))
#define TH_MAX_VARINT 10

static char *write_key_and_varint(char *out, int field, th_wire_type type, uint64_t value) {
    *out++ = TH_WIRE_KEY(field, type);
    for (; value >= 0x80; value >>= 7) {
        *out++ = (char)(value | 0x80);
    }
    *out++ = (char)value;
    return out;
}

static void add_key_and_varint(th_buffer *out, int field, th_wire_type type, uint64_t value) {
    char head[1 + TH_MAX_VARINT];
    th_buffer_add(out, head, (size_t)(write_key_and_varint(head, field, type, value) - head));
}

void th_proto_add_varint(th_buffer *out, int field, uint64_t value) {
    add_key_and_varint(out, field, TH_WIRE_VARINT, value);
}

void th_proto_add_double(th_buffer *out, int field, double value) {
    th_buffer_add(out, &(char){TH_WIRE_KEY(field, TH_WIRE_DOUBLE)}, 1);
    th_buffer_add(out, &value, sizeof value);
}

void th_proto_add_float(th_buffer *out, int field, float value) {
    th_buffer_add(out, &(char){TH_WIRE_KEY(field, TH_WIRE_FLOAT)}, 1);
    th_buffer_add(out, &value, sizeof value);
}

void th_proto_add_bytes(th_buffer *out, int field, const void *data, size_t bytes) {
    add_key_and_varint(out, field, TH_WIRE_BYTES, bytes);
    th_buffer_add(out, data, bytes);
}

void th_proto_add_text(th_buffer *out, int field, const char *text) {
    th_proto_add_bytes(out, field, text, strlen(text));
}

void th_proto_wrap(th_buffer *out, int field, size_t start) {
    char head[1 + TH_MAX_VARINT];
    size_t bytes = out->length - start;
    size_t head_bytes = (size_t)(write_key_and_varint(head, field, TH_WIRE_BYTES, bytes) - head);
    if (th_buffer_reserve(out, head_bytes)) {
        memmove(out->data + start + head_bytes, out->data + start, bytes);
        memcpy(out->data + start, head, head_bytes);
        out->length += head_bytes;
    }
}
