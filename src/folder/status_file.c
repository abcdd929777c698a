#include "folder/status_file.h"

#include "system/files.h"

bool th_read_status(const char *folder, th_status *status) {
    th_buffer text = {0};
    th_read_file(th_join(folder, TH_STATUS_FILE).text, TH_MAX_STATUS_BYTES, &text);
    bool ok = th_status_read(th_buffer_text(&text), text.length, status);
    th_buffer_free(&text);
    return ok;
}
