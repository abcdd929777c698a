#include "sinks/rollback.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "formats/dllogger.h"
#include "formats/events.h"
#include "sinks/log_file.h"
#include "system/text.h"

/* One log's search for the first record that must go. Past a mark that is any record of a step.
 * Without a mark to trust, the search starts at the top and goes by the step numbers. */
typedef struct search {
    uint64_t offset;
    uint64_t size;
    int64_t last_step;
    int64_t epochs_done;
    bool keeps_steps; /* some lie before the offset */
} search;

static search start_search(const th_manifest *checkpoint, const th_log_mark *mark) {
    if (!mark) {
        return (search){.last_step = checkpoint->step, .epochs_done = checkpoint->epochs_done};
    }
    return (search){.offset = mark->bytes, .last_step = -1, .keeps_steps = true};
}

static void search_lines(FILE *file, search *state) {
    char *line = NULL;
    size_t capacity = 0;
    ssize_t length = 0;
    while ((length = getline(&line, &capacity, file)) > 0 && line[length - 1] == '\n') {
        th_line_place place = th_dllogger_place(line, (size_t)length);
        /* A power cut can leave zeros where a line was. */
        if (strlen(line) != (size_t)length ||
            (place.kind == TH_LINE_STEP && place.step > state->last_step) ||
            (place.kind == TH_LINE_EPOCH && place.epoch >= state->epochs_done)) {
            break;
        }
        state->offset += (uint64_t)length;
        state->keeps_steps = true;
    }
    free(line);
}

static bool read_event(FILE *file, uint64_t bytes_left, th_buffer *payload) {
    char head[TH_EVENT_HEAD_BYTES];
    uint64_t bytes = 0;
    if (fread(head, sizeof head, 1, file) != 1 || !th_event_read_head(head, &bytes) ||
        bytes > bytes_left) {
        return false;
    }
    payload->length = 0;
    char *space = th_buffer_reserve(payload, bytes + TH_EVENT_TAIL_BYTES);
    payload->length = space ? bytes : 0;
    return space && fread(space, bytes + TH_EVENT_TAIL_BYTES, 1, file) == 1 &&
           th_event_is_whole((th_slice){space, bytes});
}

static void search_events(FILE *file, search *state) {
    th_buffer payload = {0};
    while (read_event(file, state->size - state->offset, &payload)) {
        th_event event = th_event_read((th_slice){payload.data, payload.length});
        if (event.summary.length > 0 && event.when.step != TH_NO_STEP) {
            if (event.when.step > state->last_step) {
                break;
            }
            state->keeps_steps = true;
        }
        state->offset += TH_EVENT_HEAD_BYTES + payload.length + TH_EVENT_TAIL_BYTES;
    }
    th_buffer_free(&payload);
}

typedef void (*searcher)(FILE *file, search *state);

/* With no searcher, the whole file goes. */
static bool roll_back_file(const char *folder, const char *name, searcher find, search state,
                           th_aside *aside, th_error *error) {
    th_path path = th_join(folder, name);
    struct stat status;
    if (stat(path.text, &status) != 0) {
        return errno == ENOENT || th_file_error(error, "read", path.text);
    }
    if (!S_ISREG(status.st_mode)) {
        return true;
    }
    state.size = (uint64_t)status.st_size;
    if (find) {
        FILE *file = fopen(path.text, "rbe");
        bool ok = file && fseeko(file, (off_t)state.offset, SEEK_SET) == 0;
        if (ok) {
            find(file, &state);
            ok = !ferror(file);
        }
        if (!file || fclose(file) != 0 || !ok) {
            return th_file_error(error, "read", path.text);
        }
        if (state.offset >= state.size) {
            return true;
        }
    }
    return state.keeps_steps ? th_set_tail_aside(aside, folder, name, state.offset, error)
                             : th_set_aside(aside, folder, name, error);
}

static const th_log_mark *trusted_mark(const th_manifest *checkpoint, const char *folder,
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
static bool roll_back_kind(const th_manifest *checkpoint, const char *folder,
                           bool (*is_of_kind)(const char *name), searcher find, th_aside *aside,
                           th_error *error) {
    const th_log_mark *mark = trusted_mark(checkpoint, folder, is_of_kind);
    th_names names;
    bool ok =
        th_list_folder(folder, &names) || errno == ENOTDIR || th_file_error(error, "list", folder);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        int order = mark ? strcmp(name, mark->name) : 0;
        /* The launch that wrote the mark has taken the earlier files back already. */
        if (is_of_kind(name) && order >= 0) {
            search state = checkpoint && order == 0 ? start_search(checkpoint, mark)
                                                    : (search){.last_step = -1};
            ok = roll_back_file(folder, name, checkpoint ? find : NULL, state, aside, error);
        }
    }
    th_names_free(&names);
    return ok;
}

static bool roll_back_traces(const th_manifest *checkpoint, th_aside *aside, th_error *error) {
    th_path folder = th_join(aside->run_folder, TH_TRACE_FOLDER);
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
            ok = th_set_aside(aside, folder.text, name, error);
        }
    }
    th_names_free(&names);
    return ok;
}

bool th_roll_back_logs(const th_manifest *checkpoint, th_aside *aside, th_error *error) {
    const char *folder = aside->run_folder;
    return roll_back_kind(checkpoint, folder, th_is_own_event_file, search_events, aside, error) &&
           roll_back_kind(checkpoint, th_join(folder, TH_GPU_FOLDER).text, th_is_own_event_file,
                          search_events, aside, error) &&
           roll_back_kind(checkpoint, folder, is_json_log, search_lines, aside, error) &&
           roll_back_traces(checkpoint, aside, error);
}
