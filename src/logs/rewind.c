#include "logs/rewind.h"

#include <errno.h>

#include "formats/dllogger.h"
#include "formats/events.h"
#include "logs/marks.h"
#include "system/text.h"

/* One log's search for the first record that must go. Past a mark that is any record of a step.
 * Without a mark to trust, the search starts at the top and goes by the step numbers. */
typedef struct search {
    uint64_t offset;

    int64_t last_step;
    int64_t epochs_done;
    bool keeps_steps; /* some lie before the offset */
} search;

static search start_search(const th_resume_point *checkpoint, const th_log_mark *mark) {
    if (!mark) {
        return (search){.last_step = checkpoint->step, .epochs_done = checkpoint->epochs_done};
    }
    return (search){.offset = mark->bytes, .last_step = -1, .keeps_steps = true};
}

/* Each of these returns whether a record stays. */

static bool keeps_line(th_slice line, search *state) {
    th_line_place place = th_dllogger_place(line);
    bool stays = !(place.kind == TH_LINE_STEP && place.step > state->last_step) &&
                 !(place.kind == TH_LINE_EPOCH && place.epoch >= state->epochs_done);
    state->keeps_steps |= stays;
    return stays;
}

static bool keeps_event(th_slice payload, search *state) {
    th_event event = th_event_read(payload);
    bool of_step = event.summary.length > 0 && event.when.step != TH_NO_STEP;
    state->keeps_steps |= of_step && event.when.step <= state->last_step;
    return !of_step || event.when.step <= state->last_step;
}

typedef struct log_kind {
    bool (*has_name)(const char *name);
    th_item_reader read;
    bool (*keeps)(th_slice record, search *state);
    bool stays_in_place; /* if only empty: TensorBoard waits for ever on a file that has gone */
} log_kind;

/* With no checkpoint, all of the file goes. */
static bool rewind_file(const char *folder, const char *name, const log_kind *kind,
                        bool has_checkpoint, search state, th_superseded *superseded,
                        th_error *error) {
    th_path path = th_join(folder, name);
    th_log_reader reader;
    th_read_result result =
        th_log_reader_open(&reader, path.text, state.offset) ? TH_READ_ITEM : TH_READ_ERROR;
    th_slice record;
    while (has_checkpoint && result == TH_READ_ITEM &&
           (result = kind->read(&reader, &record)) == TH_READ_ITEM && kind->keeps(record, &state)) {
        state.offset = reader.offset;
    }
    th_log_reader_close(&reader);
    if (result == TH_READ_ERROR) { /* what is no regular file is not ours */
        return errno == ENOENT || errno == ESPIPE || errno == EISDIR ||
               th_file_error(error, "read", path.text);
    }
    if (result == TH_READ_END || reader.size == 0) {
        return true;
    }
    if (!state.keeps_steps && !kind->stays_in_place) {
        return th_supersede(superseded, folder, name, error);
    }
    return th_supersede_tail(superseded, folder, name, state.keeps_steps ? state.offset : 0, error);
}

static const th_log_mark *trusted_mark(const th_resume_point *checkpoint, const char *folder,
                                       bool (*is_wanted)(const char *name)) {
    for (size_t i = 0; checkpoint && i < checkpoint->logs.count; i++) {
        const th_log_mark *mark = &checkpoint->logs.items[i];
        if (is_wanted(mark->name) && th_log_mark_holds(folder, mark)) {
            return mark;
        }
    }
    return NULL;
}

static bool is_json_log(const char *name) {
    return strcmp(name, TH_DLLOGGER_FILE) == 0;
}

/* Takes back one kind of log, whose files sort in the order they were written. */
static bool rewind_kind(const th_resume_point *checkpoint, const char *folder, const log_kind *kind,
                        th_superseded *superseded, th_error *error) {
    const th_log_mark *mark = trusted_mark(checkpoint, folder, kind->has_name);
    th_names names;
    bool ok =
        th_list_folder(folder, &names) || errno == ENOTDIR || th_file_error(error, "list", folder);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        int order = mark ? strcmp(name, mark->name) : 0;
        /* The launch that wrote the mark has taken the earlier files back already. */
        if (kind->has_name(name) && order >= 0) {
            search state = checkpoint && order == 0 ? start_search(checkpoint, mark)
                                                    : (search){.last_step = -1};
            ok = rewind_file(folder, name, kind, checkpoint != NULL, state, superseded, error);
        }
    }
    th_names_free(&names);
    return ok;
}

static bool rewind_traces(const th_resume_point *checkpoint, th_superseded *superseded,
                          th_error *error) {
    th_path folder = th_join(superseded->run_folder, TH_TRACE_FOLDER);
    th_names names;
    bool ok = th_list_folder(folder.text, &names) || errno == ENOTDIR ||
              th_file_error(error, "list", folder.text);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        th_file_name stem;
        int64_t step = 0;
        th_format(stem.text, sizeof stem.text, "%.*s", (int)strcspn(name, "."), name);
        if (th_read_step_folder_name(stem.text, &step) &&
            strcmp(name + strlen(stem.text), ".json") == 0 &&
            (!checkpoint || step > checkpoint->step)) {
            ok = th_supersede(superseded, folder.text, name, error);
        }
    }
    th_names_free(&names);
    return ok;
}

bool th_rewind_logs(const th_resume_point *checkpoint, th_superseded *superseded, th_error *error) {
    static const log_kind events = {th_is_own_event_file, th_read_event, keeps_event, true};
    static const log_kind lines = {is_json_log, th_read_whole_line, keeps_line, false};
    const char *folder = superseded->run_folder;
    return rewind_kind(checkpoint, folder, &events, superseded, error) &&
           rewind_kind(checkpoint, th_join(folder, TH_GPU_FOLDER).text, &events, superseded,
                       error) &&
           rewind_kind(checkpoint, folder, &lines, superseded, error) &&
           rewind_traces(checkpoint, superseded, error);
}
