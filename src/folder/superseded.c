#include "folder/superseded.h"

#include <fcntl.h>
#include <unistd.h>

#include "system/text.h"

static bool make_folder(th_superseded *superseded, th_path *folder, th_error *error) {
    for (int number = 1; !superseded->name[0]; number++) {
        th_format(superseded->name, sizeof superseded->name, TH_SUPERSEDED_FOLDER "/%04d", number);
        if (th_exists(th_join(superseded->run_folder, superseded->name).text)) {
            superseded->name[0] = '\0';
        }
    }
    *folder = th_join(superseded->run_folder, superseded->name);
    return (th_make_folder(th_join(superseded->run_folder, TH_SUPERSEDED_FOLDER).text) &&
            th_make_folder(folder->text)) ||
           th_file_error(error, "make", folder->text);
}

/* TensorBoard reads every file with "tfevents" in its name, in every folder below the run's. */
static th_path hidden_path(const th_path *folder, const char *name) {
    th_path path = th_join(folder->text, name);
    char *word = path.text[0] ? strstr(path.text + strlen(folder->text), "tfevents") : NULL;
    if (word) {
        word[0] = 'o';
        word[1] = 'l';
        word[2] = 'd';
        memmove(word + 3, word + 8, strlen(word + 8) + 1);
    }
    return path;
}

bool th_supersede(th_superseded *superseded, const char *folder, const char *name,
                  th_error *error) {
    th_path target;
    if (!make_folder(superseded, &target, error)) {
        return false;
    }
    th_path source = th_join(folder, name);
    return (th_rename(source.text, hidden_path(&target, name).text) && th_sync_path(target.text) &&
            th_sync_path(folder)) ||
           th_file_error(error, "set aside", source.text);
}

static bool copy_range(int source, uint64_t begin, uint64_t end, const char *destination) {
    char piece[1 << 16];
    int file = open(destination, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) {
        return false;
    }
    bool ok = true;
    for (uint64_t offset = begin; ok && offset < end; offset += sizeof piece) {
        size_t bytes = end - offset < sizeof piece ? end - offset : sizeof piece;
        ok = th_read_at(source, piece, bytes, offset) &&
             th_write_at(file, piece, bytes, offset - begin);
    }
    return th_close_file(file, ok && fsync(file) == 0);
}

bool th_supersede_tail(th_superseded *superseded, const char *folder, const char *name,
                       uint64_t offset, th_error *error) {
    th_path target;
    if (!make_folder(superseded, &target, error)) {
        return false;
    }
    th_path source = th_join(folder, name);
    int file = open(source.text, O_RDWR | O_CLOEXEC);
    off_t end = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    bool ok = end >= 0 &&
              copy_range(file, offset, (uint64_t)end, hidden_path(&target, name).text) &&
              th_sync_path(target.text) && ftruncate(file, (off_t)offset) == 0 && fsync(file) == 0;
    return (file >= 0 && th_close_file(file, ok)) ||
           th_file_error(error, "set aside the end of", source.text);
}
