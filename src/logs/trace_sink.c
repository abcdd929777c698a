/* trace/step-N.json: a file for each traced step. It appears whole or not at all. */
#include "logs/outputs.h"
#include "system/files.h"

static void write_record(void *user, const th_record *record) {
    th_outputs *outputs = user;
    if (record->kind != TH_RECORD_TRACE || !th_lease_held_lately(outputs->lease)) {
        return;
    }
    th_path folder = th_join(outputs->folder, TH_TRACE_FOLDER);
    if (!th_make_folder(folder.text) ||
        !th_replace_file(folder.text, record->name, record->data, record->bytes, false)) {
        th_error cause;
        th_file_error(&cause, "write a trace in", folder.text);
        th_warn_of_disk(outputs, &cause);
        outputs->tallies.dropped++;
    }
}

th_any_sink th_trace_sink(th_outputs *outputs) {
    return (th_any_sink){.sink = TH_SINK(.user = outputs, .write = write_record)};
}
