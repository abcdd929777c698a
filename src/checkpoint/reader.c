#include "checkpoint/reader.h"

#include <errno.h>

#include "system/text.h"

th_verdict th_reader_open(th_checkpoint_reader *reader, const char *path, int64_t step,
                          th_error *error) {
    *reader = (th_checkpoint_reader){.path = th_absolute(path)};
    th_path file = th_join(path, TH_MANIFEST_FILE);
    if (!th_read_file(file.text, TH_MAX_MANIFEST_BYTES, &reader->text)) {
        th_verdict verdict = errno == EFBIG || errno == ENOENT ? TH_DAMAGED : TH_UNUSABLE;
        th_file_error(error, "read", file.text);
        return verdict;
    }
    th_verdict verdict = th_manifest_read(th_buffer_text(&reader->text), reader->text.length,
                                          &reader->manifest, error);
    if (verdict == TH_SOUND && step >= 0 && reader->manifest.point.step != step) {
        th_set_error(error, "it is that of step %lld", (long long)reader->manifest.point.step);
        verdict = TH_DAMAGED;
    }
    if (verdict != TH_SOUND) {
        th_set_error(error, "%s %s: %s", file.text,
                     verdict == TH_DAMAGED ? "is damaged" : "can't be used", error->message);
    }
    return verdict;
}

void th_reader_close(th_checkpoint_reader *reader) {
    th_manifest_free(&reader->manifest);
    th_buffer_free(&reader->text);
}
