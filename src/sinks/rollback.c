#include "sinks/rollback.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "formats/dllogger.h"
#include "formats/events.h"
#include "sinks/log_file.h"

/* One log's search for the first record that must go. Past a mark that is any record of a step.
 * Without a mark to trust, the search starts at the top and goes by the step numbers. */
typedef struct search {
    uint64_t offset;
    uint64_t size;
    int64_t last_step;
    int64_t epochs_done;
    bool keeps_steps; /* some lie before the offset */
} search;

static search from_the_top(const th_manifest *checkpoint) {
    return (search){.last_step = checkpoint->step, .epochs_done = checkpoint->epochs_done};
}

static search from_mark(const th_manifest *checkpoint, const th_log_mark *mark,
                        const char *folder) {
    if (!mark || !th_log_mark_holds(folder, mark)) {
        return from_the_top(checkpoint);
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

static const th_log_mark *find_mark(const th_manifest *checkpoint, bool of_events) {
    for (size_t i = 0; i < checkpoint->logs.count; i++) {
        const th_log_mark *mark = &checkpoint->logs.items[i];
        if (of_events ? th_is_own_event_file(mark->name)
                      : strcmp(mark->name, TH_DLLOGGER_FILE) == 0) {
            return mark;
        }
    }
    return NULL;
}

static bool roll_back_event_file(const th_manifest *checkpoint, const char *name, th_aside *aside,
                                 th_error *error) {
    const char *folder = aside->run_folder;
    if (!checkpoint) {
        return roll_back_file(folder, name, NULL, (search){0}, aside, error);
    }
    const th_log_mark *mark = find_mark(checkpoint, true);
    int order = mark ? strcmp(name, mark->name) : 0;
    if (order < 0) {
        return true; /* the launch that wrote the mark took it back already */
    }
    search state = order > 0 ? (search){.last_step = -1} : from_mark(checkpoint, mark, folder);
    return roll_back_file(folder, name, search_events, state, aside, error);
}

bool th_roll_back_logs(const th_manifest *checkpoint, th_aside *aside, th_error *error) {
    const char *folder = aside->run_folder;
    th_names names;
    bool ok = th_list_folder(folder, &names) || th_file_error(error, "list", folder);
    for (size_t i = 0; ok && i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        ok = !th_is_own_event_file(name) || roll_back_event_file(checkpoint, name, aside, error);
    }
    th_names_free(&names);
    search state =
        checkpoint ? from_mark(checkpoint, find_mark(checkpoint, false), folder) : (search){0};
    return ok && roll_back_file(folder, TH_DLLOGGER_FILE, checkpoint ? search_lines : NULL, state,
                                aside, error);
}
