/* A line of dllogger.json, or a status file. */
#include "formats/dllogger.h"
#include "formats/status.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = as_text(data, size);
    th_line_place place = th_dllogger_place((th_slice){text, size});
    th_slice key;
    th_slice number;
    while (place.kind != TH_LINE_OTHER && th_dllogger_next_value(&place.data, &key, &number)) {
        require(key.data >= text && number.length > 0 &&
                number.data + number.length <= text + size);
    }
    th_status status;
    if (th_status_read(text, size, &status)) {
        th_buffer written = {0};
        th_status_write(&written, &status, "");
        require(th_status_read(written.data, written.length, &status));
        th_buffer_free(&written);
    }
    free(text);
    return 0;
}
