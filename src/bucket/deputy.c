#include "bucket/deputy.h"

#include <unistd.h>

#include "folder/lock.h"
#include "system/clock.h"
#include "system/text.h"

static void write_status(th_deputy *deputy) {
    th_buffer text = {0};
    deputy->status.run = deputy->status.launch;
    deputy->status.updated = th_seconds(th_wall_ns());
    th_status_write(&text, &deputy->status, "");
    th_replace_file(deputy->copy.folder.text, TH_STATUS_FILE, text.data, text.length, false);
    th_buffer_free(&text);
}

void th_deputy_start(th_deputy *deputy, const th_store *store, const char *local_dir) {
    deputy->copy.store = *store;
    if (th_copy_open(&deputy->copy, local_dir, TH_JOB_SLOT, &(th_error){""})) {
        th_remove_file(th_join(deputy->copy.folder.text, "STOP").text);
        deputy->status = (th_status){
            .launch.state = "running", .pid = getpid(), .started = th_seconds(th_wall_ns())};
        th_host_name(deputy->status.host, sizeof deputy->status.host);
        write_status(deputy);
    }
}

void th_deputy_poll(th_deputy *deputy, int64_t step, th_requests *requests) {
    if (deputy->copy.lock_file <= 0) {
        return;
    }
    if (unlink(th_join(deputy->copy.folder.text, "STOP").text) == 0) {
        th_request_ending(requests, TH_STOPPED, TH_BY_STOP_FILE, "the file STOP");
    }
    if (step != deputy->status.step) {
        deputy->status.step = step;
        write_status(deputy);
    }
}

void th_deputy_end(th_deputy *deputy, const th_ending *ending) {
    if (deputy->copy.lock_file > 0 && ending) {
        th_status_set_ending(&deputy->status, ending);
        write_status(deputy);
    }
    th_copy_close(&deputy->copy);
}
