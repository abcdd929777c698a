/* trainhooks verify. */
#include <stdlib.h>

#include "addresses.h"
#include "checkpoint/catalog.h"
#include "checkpoint/fetching.h"
#include "checkpoint/state_file.h"
#include "folder.h"
#include "formats/dllogger.h"
#include "logs/log_reader.h"
#include "logs/marks.h"

typedef struct tally {
    const char *folder;
    int checked;
    int damaged;
    th_log_marks marks; /* of the newest sound checkpoint */
} tally;

static void show_finding(tally *self, bool sound, const char *name, const char *remark) {
    self->checked++;
    self->damaged += !sound;
    show("%-8s %s%s%s", sound ? "ok" : "DAMAGED", name, remark[0] ? ": " : "", remark);
}

/* `step` is the one that its folder is named for, or TH_UNSET. */
static void verify_checkpoint(tally *self, const char *path, const char *name, int64_t step) {
    th_checkpoint_reader reader;
    th_error error = {""};
    bool sound = th_reader_open(&reader, path, step, &error) == TH_SOUND;
    for (size_t i = 0; sound && i < TH_ITEM_COUNT(th_data_file, reader.manifest.files); i++) {
        const th_data_file *file = &TH_ITEMS(th_data_file, reader.manifest.files)[i];
        sound = th_fetch_data_file(&reader, file, &error) == TH_SOUND &&
                th_verify_file(th_join(path, th_data_file_name(file->kind, file->rank).text).text,
                               &file->seal, &error) == TH_SOUND;
    }
    if (sound || th_exists(th_join(path, TH_MANIFEST_FILE).text)) {
        show_finding(self, sound, name, sound ? "" : error.message);
    } else {
        show("%-8s %s: it has no manifest, so a save or a deletion is unfinished", "skipped", name);
    }
    if (view_of(self->folder)) {
        th_drop_tensors(path); /* so that the disk needs room for one checkpoint only */
    }
    self->marks = sound ? reader.manifest.point.logs : self->marks;
    th_reader_close(&reader);
}

static void verify_checkpoints(tally *self) {
    th_path folder = th_join(self->folder, TH_CHECKPOINTS_FOLDER);
    th_names names;
    if (!th_list_folder(folder.text, &names)) {
        show_finding(self, false, TH_CHECKPOINTS_FOLDER, "it can't be listed");
    }
    for (size_t i = 0; i < names.count; i++) {
        const char *name = th_name_at(&names, i);
        int64_t step = 0;
        if (th_read_step_folder_name(name, &step)) {
            verify_checkpoint(self, th_join(folder.text, name).text,
                              th_join(TH_CHECKPOINTS_FOLDER, name).text, step);
        }
    }
    th_names_free(&names);
}

static th_read_result read_json_line(th_log_reader *reader, th_slice *line) {
    const size_t start = strlen("DLLL ");
    th_read_result result = th_read_line(reader, line);
    if (result != TH_READ_ITEM) {
        return result;
    }
    th_error ignored;
    bool begins_well = line->length > start && memcmp(line->data, "DLLL ", start) == 0;
    json_t *object =
        begins_well ? th_json_parse(line->data + start, line->length - start, 0, &ignored) : NULL;
    bool sound = object && (th_dllogger_place(*line).kind != TH_LINE_OTHER ||
                            json_object_get(object, "metadata"));
    json_decref(object);
    return sound ? TH_READ_ITEM : TH_READ_DAMAGED;
}

static void verify_log(tally *self, const char *name,
                       th_read_result (*read)(th_log_reader *, th_slice *)) {
    th_log_reader reader;
    th_slice item;
    unsigned long long count = 0;
    th_read_result result = th_log_reader_open(&reader, th_join(self->folder, name).text, 0)
                                ? TH_READ_ITEM
                                : TH_READ_ERROR;
    while (result == TH_READ_ITEM && (result = read(&reader, &item)) == TH_READ_ITEM) {
        count++;
    }
    th_log_reader_close(&reader);
    static const char *const remarks[] = {[TH_READ_END] = "",
                                          [TH_READ_TORN] =
                                              ", and half of one, as a kill or a live job leaves",
                                          [TH_READ_DAMAGED] = ", then damage",
                                          [TH_READ_ERROR] = ", then a read error"};
    char remark[128];
    th_format(remark, sizeof remark, "%llu whole records%s", count, remarks[result]);
    show_finding(self, result == TH_READ_END || result == TH_READ_TORN, name, remark);
}

static void verify_logs_in(tally *self, const char *below) {
    th_names names;
    th_list_folder(th_join(self->folder, below).text, &names);
    for (size_t i = 0; i < names.count; i++) {
        th_path name;
        th_format(name.text, sizeof name.text, "%s%s", below, th_name_at(&names, i));
        if (strstr(name.text, "tfevents")) {
            verify_log(self, name.text, th_read_event);
        } else if (strcmp(name.text, TH_DLLOGGER_FILE) == 0) {
            verify_log(self, name.text, read_json_line);
        }
    }
    th_names_free(&names);
}

static void verify_run(tally *self) {
    th_status status;
    verify_checkpoints(self);
    verify_logs_in(self, "");
    verify_logs_in(self, TH_GPU_FOLDER "/");
    for (size_t i = 0; i < self->marks.count; i++) {
        if (!th_log_mark_holds(self->folder, &self->marks.items[i])) {
            show_finding(self, false, self->marks.items[i].name,
                         "it lacks records that the newest checkpoint counted in it");
        }
    }
    if (th_exists(th_join(self->folder, TH_STATUS_FILE).text)) {
        bool readable = th_read_status(self->folder, &status);
        const char *latest = status.checkpoints.latest;
        bool lost = readable && latest[0] && !is_in_state(&status, "running") &&
                    !th_exists(th_join(th_join(self->folder, latest).text, TH_MANIFEST_FILE).text);
        show_finding(self, readable && !lost, TH_STATUS_FILE,
                     lost       ? "the latest checkpoint that it names is gone"
                     : readable ? ""
                                : "it is no status");
    }
}

static int run(const arguments *given) {
    tally self = {.folder = given->words[0]};
    th_error error;
    if (!require_folder(self.folder, &error)) {
        return complain(EXIT_FAILURE, "%s", error.message);
    }
    if (th_exists(th_join(self.folder, TH_MANIFEST_FILE).text)) {
        verify_checkpoint(&self, self.folder, self.folder, TH_UNSET);
    } else {
        verify_run(&self);
    }
    if (self.checked == 0) {
        return complain(EXIT_FAILURE,
                        "%s has nothing to check; give a run's folder, or one checkpoint's",
                        self.folder);
    }
    show("%d checked, %d damaged", self.checked, self.damaged);
    return self.damaged > 0;
}

const command verify_command = {.name = "verify",
                                .takes = TAKES_ONE_FOLDER,
                                .words = "DIR",
                                .summary = "Check every checkpoint and log, and exit 1 on damage",
                                .details =
                                    "DIR is a run's folder or one checkpoint's. Checkpoints and "
                                    "event files are checked against their\n"
                                    "checksums, and dllogger.json, which has none, for its form.",
                                .example = "trainhooks verify runs/mlp",
                                .run = run};
