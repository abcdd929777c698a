/* Event records. Payloads are read whatever their checksums say, so that the rest is reached. */
#include "formats/events.h"
#include "fuzz.h"

static void read_payload(th_slice payload) {
    th_event event = th_event_read(payload);
    th_event_value value;
    while (th_event_next_value(&event.summary, &value)) {
        require(value.tag.length == 0 ||
                (value.tag.data >= payload.data &&
                 value.tag.data + value.tag.length <= payload.data + payload.length));
        require(value.text.length == 0 ||
                (value.text.data >= payload.data &&
                 value.text.data + value.text.length <= payload.data + payload.length));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const size_t frame = TH_EVENT_HEAD_BYTES + TH_EVENT_TAIL_BYTES;
    th_slice rest = {(const char *)data, size};
    read_payload(rest);
    while (rest.length >= frame) {
        uint64_t bytes = 0;
        if (!th_event_read_head(rest.data, &bytes) || bytes > rest.length - frame) {
            bytes = rest.length - frame;
        }
        th_slice payload = {rest.data + TH_EVENT_HEAD_BYTES, bytes};
        th_event_is_whole(payload);
        read_payload(payload);
        rest = (th_slice){rest.data + frame + bytes, rest.length - frame - bytes};
    }
    return 0;
}
