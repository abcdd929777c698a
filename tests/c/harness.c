#include "harness.h"

#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#include "formats/manifest.h"
#include "system/files.h"

typedef struct entry {
    th_record_kind kind;
    int64_t step;
    char name[TH_MAX_NAME + 1];
    double value;
    th_pace pace;
} entry;

static char home[PATH_MAX / 2];
static char scratch[PATH_MAX];
static int real_stderr = -1;
static th_buffer entries;
static th_buffer texts[3];
static _Thread_local int64_t now_ns;

int clear_environment(void **state) {
    (void)state;
    return !getcwd(home, sizeof home) || clearenv() != 0;
}

int enter_scratch(void **state) {
    (void)state;
    snprintf(scratch, sizeof scratch, "%s/scratch-XXXXXX", home);
    now_ns = 0;
    real_stderr = dup(STDERR_FILENO);
    if (!mkdtemp(scratch) || chdir(scratch) != 0) {
        return -1;
    }
    int file = open("stderr.txt", O_WRONLY | O_CREAT | O_APPEND, 0666);
    return dup2(file, STDERR_FILENO) < 0 || close(file) != 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    dup2(real_stderr, STDERR_FILENO);
    close(real_stderr);
    return chdir("/") != 0 || nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS) != 0;
}

int64_t fake_clock(void) {
    return now_ns;
}

void pass_ms(double milliseconds) {
    now_ns += llround(milliseconds * 1e6);
}

static void record_values(void *user, const th_record *record) {
    (void)user;
    entry item = {
        record->kind, record->kind == TH_RECORD_EPOCH ? record->epoch : record->step, "", 0, {0}};
    if (record->kind == TH_RECORD_PROGRESS) {
        memcpy(&item.pace, record->data, sizeof item.pace);
        th_buffer_add(&entries, &item, sizeof item);
    }
    for (size_t i = 0; i < record->count; i++) {
        snprintf(item.name, sizeof item.name, "%s", record->values[i].metric->name);
        item.value = record->values[i].value;
        th_buffer_add(&entries, &item, sizeof item);
    }
}

th_run *open_recorded(th_options options) {
    th_error error = {""};
    th_run *run = th_open(&options, &error);
    assert_string_equal(error.message, "");
    if (th_rank(run) == 0) {
        entries.length = 0;
        th_add_sink(run, &TH_SINK(.write = record_values));
    }
    return run;
}

const char *refusal_of(const th_options *options) {
    static _Thread_local th_error error;
    assert_null(th_open(options, &error));
    return error.message;
}

const char *close_with(th_run *run, int code) {
    static _Thread_local th_error error;
    int actual = th_close(run, &error);
    if (actual != code) {
        FAIL("th_close gave %d, not %d: %s", actual, code, error.message);
    }
    return error.message;
}

static const entry *find(th_record_kind kind, int64_t step, const char *name) {
    for (size_t i = 0; i < TH_ITEM_COUNT(entry, entries); i++) {
        const entry *item = &TH_ITEMS(entry, entries)[i];
        if (item->kind == kind && (step < 0 || item->step == step) &&
            strcmp(item->name, name) == 0) {
            return item;
        }
    }
    return NULL;
}

double recorded(th_record_kind kind, int64_t step, const char *name) {
    const entry *item = find(kind, step, name);
    return item ? item->value : ABSENT;
}

double summary(const char *name) {
    return recorded(TH_RECORD_SUMMARY, -1, name);
}

th_pace recorded_pace(int64_t step) {
    const entry *item = find(TH_RECORD_PROGRESS, step, "");
    assert_non_null(item);
    return item ? item->pace : (th_pace){0};
}

const char *steps_with(th_record_kind kind, const char *name) {
    texts[0].length = 0;
    for (size_t i = 0; i < TH_ITEM_COUNT(entry, entries); i++) {
        const entry *item = &TH_ITEMS(entry, entries)[i];
        if (item->kind == kind && strcmp(item->name, name) == 0) {
            th_buffer_print(&texts[0], "%s%lld", texts[0].length ? " " : "", (long long)item->step);
        }
    }
    return th_buffer_text(&texts[0]);
}

const char *console(void) {
    texts[1].length = 0;
    assert_true(th_read_file(th_join(scratch, "stderr.txt").text, SIZE_MAX / 2, &texts[1]));
    return th_buffer_text(&texts[1]);
}

int count_in(const char *text, const char *part) {
    int count = 0;
    for (text = strstr(text, part); text; text = strstr(text + 1, part)) {
        count++;
    }
    return count;
}

const char *checkpoints(void) {
    th_names names;
    assert_true(th_list_folder("run/checkpoints", &names));
    texts[2].length = 0;
    for (size_t i = 0; i < names.count; i++) {
        int64_t step = 0;
        if (th_read_step_folder_name(th_name_at(&names, i), &step)) {
            th_buffer_print(&texts[2], "%s%lld", texts[2].length ? " " : "", (long long)step);
        }
    }
    th_names_free(&names);
    return th_buffer_text(&texts[2]);
}

void make_folder(const char *path) {
    assert_true(th_make_folders(path));
}

void write_text(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

void keep_number(th_run *run, const char *name, double *number) {
    th_keep(run, &TH_TENSOR(.name = name, .dtype = TH_F64, .data = number));
}

void check_near(double value, double expected, double tolerance, const char *file, int line) {
    if (value != expected &&
        !(isfinite(expected) && fabs(value - expected) <= tolerance * fabs(expected))) {
        FAIL("%s:%d: %.17g is not %.17g", file, line, value, expected);
    }
}

void check_has(const char *text, const char *part, const char *file, int line) {
    if (!strstr(text, part)) {
        FAIL("%s:%d: \"%s\" is not in \"%s\"", file, line, part, text);
    }
}

uint64_t next_random(uint64_t *seed) {
    *seed ^= *seed << 13;
    *seed ^= *seed >> 7;
    *seed ^= *seed << 17;
    return *seed;
}
