#include "formats/events.h"

#include "formats/crc.h"

/* Field numbers, from TensorBoard's .proto files. */
enum {
    EVENT_WALL_TIME = 1,
    EVENT_STEP = 2,
    EVENT_VERSION = 3,
    EVENT_SUMMARY = 5,
    EVENT_LOG = 7
};
enum {
    LOG_STATUS = 1,
    LOG_STATUS_START = 1
};
enum {
    SUMMARY_VALUE = 1,
    SUMMARY_SAMPLE = 15 /* our own: protobuf's readers skip a field that they don't know */
};
enum {
    VALUE_TAG = 1,
    VALUE_SCALAR = 2,
    VALUE_IMAGE = 4,
    VALUE_HISTOGRAM = 5,
    VALUE_TENSOR = 8,
    VALUE_METADATA = 9
};
enum {
    METADATA_PLUGIN = 1,
    PLUGIN_NAME = 1,
    PLUGIN_CONTENT = 2
};
enum {
    TENSOR_DTYPE = 1,
    TENSOR_SHAPE = 2,
    TENSOR_CONTENT = 4,
    TENSOR_FLOATS = 5,
    TENSOR_DOUBLES = 6,
    TENSOR_STRINGS = 8,
    DTYPE_FLOAT = 1,
    DTYPE_DOUBLE = 2,
    DTYPE_STRING = 7
};
enum {
    SHAPE_DIMENSION = 2,
    DIMENSION_SIZE = 1
};
enum {
    IMAGE_HEIGHT = 1,
    IMAGE_WIDTH = 2,
    IMAGE_CHANNELS = 3,
    IMAGE_BYTES = 4
};
enum {
    HISTOGRAM_MINIMUM = 1,
    HISTOGRAM_MAXIMUM,
    HISTOGRAM_TOTAL,
    HISTOGRAM_SUM,
    HISTOGRAM_SQUARES,
    HISTOGRAM_EDGES,
    HISTOGRAM_COUNTS
};
enum {
    HPARAMS_START = 3,
    HPARAMS_END = 4,
    START_ENTRY = 1,
    START_SECONDS = 5
};
enum {
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2,
    ANY_NUMBER = 2,
    ANY_STRING = 3,
    ANY_BOOL = 4
};
enum {
    END_STATUS = 1,
    END_SECONDS = 2,
    END_SUCCESS = 1,
    END_FAILURE = 2
};

static uint32_t masked_crc(const void *data, size_t bytes) {
    uint32_t crc = th_crc(0, data, bytes);
    return (crc >> 15 | crc << 17) + 0xA282EAD8U;
}

typedef struct open_event {
    size_t start;
    size_t body;
} open_event;

/* Leaves room for the record's head, then writes the time and the step. */
static open_event begin_event(th_buffer *out, th_event_time when) {
    size_t start = out->length;
    th_buffer_add(out, (char[TH_EVENT_HEAD_BYTES]){0}, TH_EVENT_HEAD_BYTES);
    th_proto_add_double(out, EVENT_WALL_TIME, when.seconds);
    if (when.step != TH_NO_STEP) {
        th_proto_add_varint(out, EVENT_STEP, (uint64_t)when.step);
    }
    return (open_event){start, out->length};
}

/* Fills in the head, and adds the tail. */
static void end_event(th_buffer *out, open_event event) {
    if (out->failed) {
        return;
    }
    char *head = out->data + event.start;
    uint64_t bytes = out->length - event.start - TH_EVENT_HEAD_BYTES;
    memcpy(head, &bytes, sizeof bytes);
    uint32_t crc = masked_crc(head, sizeof bytes);
    memcpy(head + sizeof bytes, &crc, sizeof crc);
    crc = masked_crc(head + TH_EVENT_HEAD_BYTES, bytes);
    th_buffer_add(out, &crc, sizeof crc);
}

/* Ends an event whose body is the rest of one summary value. */
static void end_summary(th_buffer *out, open_event event, const char *tag) {
    th_proto_add_text(out, VALUE_TAG, tag);
    th_proto_wrap(out, SUMMARY_VALUE, event.body);
    th_proto_wrap(out, EVENT_SUMMARY, event.body);
    end_event(out, event);
}

void th_event_add_opening(th_buffer *out, th_event_time when) {
    open_event event = begin_event(out, (th_event_time){TH_NO_STEP, when.seconds});
    th_proto_add_text(out, EVENT_VERSION, "brain.Event:2");
    end_event(out, event);
    event = begin_event(out, when);
    th_proto_add_varint(out, LOG_STATUS, LOG_STATUS_START);
    th_proto_wrap(out, EVENT_LOG, event.body);
    end_event(out, event);
}

void th_event_add_scalars(th_buffer *out, th_event_time when, const char *prefix,
                          const th_value *values, size_t count) {
    open_event event = begin_event(out, when);
    for (size_t i = 0; i < count; i++) {
        size_t start = out->length;
        th_buffer_add_text(out, prefix);
        th_buffer_add_text(out, values[i].metric->name);
        th_proto_wrap(out, VALUE_TAG, start);
        th_proto_add_float(out, VALUE_SCALAR, (float)values[i].value);
        th_proto_wrap(out, SUMMARY_VALUE, start);
    }
    th_proto_wrap(out, EVENT_SUMMARY, event.body);
    end_event(out, event);
}

/* Turns what was added since `start`, the plugin's content if any, into a value's metadata. */
static void wrap_metadata(th_buffer *out, const char *plugin, size_t start) {
    th_proto_wrap(out, PLUGIN_CONTENT, start);
    th_proto_add_text(out, PLUGIN_NAME, plugin);
    th_proto_wrap(out, METADATA_PLUGIN, start);
    th_proto_wrap(out, VALUE_METADATA, start);
}

void th_event_add_text(th_buffer *out, th_event_time when, const char *tag, const char *text) {
    open_event event = begin_event(out, when);
    th_proto_add_varint(out, DIMENSION_SIZE, 1);
    th_proto_wrap(out, SHAPE_DIMENSION, event.body);
    th_proto_wrap(out, TENSOR_SHAPE, event.body);
    th_proto_add_varint(out, TENSOR_DTYPE, DTYPE_STRING);
    th_proto_add_text(out, TENSOR_STRINGS, text);
    th_proto_wrap(out, VALUE_TENSOR, event.body);
    wrap_metadata(out, "text", out->length);
    end_summary(out, event, tag);
}

void th_event_add_sample(th_buffer *out, th_event_time when, th_slice parts) {
    open_event event = begin_event(out, when);
    th_proto_add_bytes(out, SUMMARY_SAMPLE, parts.data, parts.length);
    th_proto_wrap(out, EVENT_SUMMARY, event.body);
    end_event(out, event);
}

void th_event_add_histogram(th_buffer *out, th_event_time when, const char *tag,
                            const th_buckets *buckets) {
    open_event event = begin_event(out, when);
    th_proto_add_double(out, HISTOGRAM_MINIMUM, buckets->minimum);
    th_proto_add_double(out, HISTOGRAM_MAXIMUM, buckets->maximum);
    th_proto_add_double(out, HISTOGRAM_TOTAL, buckets->total);
    th_proto_add_double(out, HISTOGRAM_SUM, buckets->sum);
    th_proto_add_double(out, HISTOGRAM_SQUARES, buckets->sum_of_squares);
    th_proto_add_bytes(out, HISTOGRAM_EDGES, buckets->right_edges, buckets->used * sizeof(double));
    th_proto_add_bytes(out, HISTOGRAM_COUNTS, buckets->counts, buckets->used * sizeof(double));
    th_proto_wrap(out, VALUE_HISTOGRAM, event.body);
    end_summary(out, event, tag);
}

/* Offsets in a PNG file, whose first chunk is always its header. */
enum {
    PNG_WIDTH = 16,
    PNG_HEIGHT = 20,
    PNG_COLOUR_TYPE = 25,
    PNG_HEADER_END = 33
};

bool th_is_png(const void *png, size_t bytes) {
    static const char opening[] = "\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
    return png && bytes >= PNG_HEADER_END && memcmp(png, opening, sizeof opening - 1) == 0;
}

static uint32_t big_endian(const unsigned char *bytes) {
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

void th_event_add_image(th_buffer *out, th_event_time when, const char *tag, const void *png,
                        size_t bytes) {
    const unsigned char *header = png;
    bool colour = header[PNG_COLOUR_TYPE] & 2;
    bool alpha = header[PNG_COLOUR_TYPE] & 4;
    open_event event = begin_event(out, when);
    th_proto_add_varint(out, IMAGE_HEIGHT, big_endian(header + PNG_HEIGHT));
    th_proto_add_varint(out, IMAGE_WIDTH, big_endian(header + PNG_WIDTH));
    th_proto_add_varint(out, IMAGE_CHANNELS, (colour ? 3U : 1U) + alpha);
    th_proto_add_bytes(out, IMAGE_BYTES, png, bytes);
    th_proto_wrap(out, VALUE_IMAGE, event.body);
    end_summary(out, event, tag);
}

static void add_hyperparameter(th_buffer *out, const char *name, const json_t *value) {
    size_t start = out->length;
    if (json_is_number(value)) {
        th_proto_add_double(out, ANY_NUMBER, json_number_value(value));
    } else if (json_is_string(value)) {
        th_proto_add_text(out, ANY_STRING, json_string_value(value));
    } else {
        th_proto_add_varint(out, ANY_BOOL, json_is_true(value));
    }
    th_proto_wrap(out, ENTRY_VALUE, start);
    th_proto_add_text(out, ENTRY_KEY, name);
    th_proto_wrap(out, START_ENTRY, start);
}

void th_event_add_hyperparameters(th_buffer *out, double seconds, json_t *values) {
    open_event event = begin_event(out, (th_event_time){TH_NO_STEP, seconds});
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(values, name, value) {
        add_hyperparameter(out, name, value);
    }
    th_proto_add_double(out, START_SECONDS, seconds);
    th_proto_wrap(out, HPARAMS_START, event.body);
    wrap_metadata(out, "hparams", event.body);
    end_summary(out, event, "_hparams_/session_start_info");
}

void th_event_add_session_end(th_buffer *out, double seconds, bool success) {
    open_event event = begin_event(out, (th_event_time){TH_NO_STEP, seconds});
    th_proto_add_varint(out, END_STATUS, success ? END_SUCCESS : END_FAILURE);
    th_proto_add_double(out, END_SECONDS, seconds);
    th_proto_wrap(out, HPARAMS_END, event.body);
    wrap_metadata(out, "hparams", event.body);
    end_summary(out, event, "_hparams_/session_end_info");
}

static bool crc_follows(const char *data, size_t bytes) {
    uint32_t stored = 0;
    memcpy(&stored, data + bytes, sizeof stored);
    return stored == masked_crc(data, bytes);
}

bool th_event_read_head(const char *head, uint64_t *payload_bytes) {
    memcpy(payload_bytes, head, sizeof *payload_bytes);
    return crc_follows(head, sizeof *payload_bytes);
}

bool th_event_is_whole(th_slice payload) {
    return crc_follows(payload.data, payload.length);
}

th_event th_event_read(th_slice payload) {
    th_event event = {.when = {TH_NO_STEP, 0}};
    th_proto_field field;
    while (th_proto_next(&payload, &field)) {
        if (field.number == EVENT_WALL_TIME && field.type == TH_WIRE_DOUBLE) {
            memcpy(&event.when.seconds, field.bytes.data, sizeof(double));
        } else if (field.number == EVENT_STEP && field.type == TH_WIRE_VARINT) {
            event.when.step = (int64_t)field.varint;
        } else if (field.number == EVENT_SUMMARY && field.type == TH_WIRE_BYTES) {
            event.summary = field.bytes;
        }
    }
    return event;
}

static void read_number(th_slice bytes, bool is_float, th_event_value *value) {
    float single = 0;
    if (is_float && bytes.length == sizeof single) {
        memcpy(&single, bytes.data, sizeof single);
        value->number = single;
        value->kind = TH_FLOAT_VALUE;
    } else if (!is_float && bytes.length == sizeof value->number) {
        memcpy(&value->number, bytes.data, sizeof value->number);
        value->kind = TH_DOUBLE_VALUE;
    }
}

/* TensorFlow 2 writes a scalar as a tensor of no dimensions. */
static void read_tensor(th_slice tensor, th_event_value *value) {
    uint64_t dtype = 0;
    bool has_dimensions = false;
    th_slice content = {NULL, 0};
    th_proto_field field;
    while (th_proto_next(&tensor, &field)) {
        dtype = field.number == TENSOR_DTYPE ? field.varint : dtype;
        has_dimensions |= field.number == TENSOR_SHAPE && field.bytes.length > 0;
        if (field.number == TENSOR_CONTENT || field.number == TENSOR_FLOATS ||
            field.number == TENSOR_DOUBLES || field.number == TENSOR_STRINGS) {
            content = field.bytes;
        }
    }
    if (dtype == DTYPE_STRING && content.data) {
        value->kind = TH_TEXT_VALUE;
        value->text = content;
    } else if (!has_dimensions && (dtype == DTYPE_FLOAT || dtype == DTYPE_DOUBLE)) {
        read_number(content, dtype == DTYPE_FLOAT, value);
    }
}

bool th_event_next_value(th_slice *summary, th_event_value *value) {
    th_proto_field outer;
    th_proto_field field;
    if (!th_proto_next(summary, &outer)) {
        return false;
    }
    *value = (th_event_value){.tag = {"", 0}};
    if (outer.number == SUMMARY_SAMPLE && outer.type == TH_WIRE_BYTES) {
        value->kind = TH_SAMPLE_VALUE;
        value->text = outer.bytes;
    }
    while (outer.number == SUMMARY_VALUE && th_proto_next(&outer.bytes, &field)) {
        if (field.number == VALUE_TAG && field.type == TH_WIRE_BYTES) {
            value->tag = field.bytes;
        } else if (field.number == VALUE_SCALAR) {
            read_number(field.bytes, true, value);
        } else if (field.number == VALUE_TENSOR) {
            read_tensor(field.bytes, value);
        }
    }
    return true;
}
