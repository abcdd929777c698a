#include "formats/manifest.h"

#include <inttypes.h>
#include <stdlib.h>

#include <trainhooks/ranks.h>

#include "formats/cadence.h"
#include "formats/crc.h"
#include "system/text.h"

#define FORMAT_NAME "trainhooks checkpoint"

/* The text ends with the checksum of all that comes before its digits. */
#define CRC_OPENING ",\n  \"crc32c\": \""
#define CRC_CLOSING "\"\n}\n"

enum {
    CRC_DIGITS = 8
};

static const char hex_digits[] = "0123456789abcdef";

th_file_name th_own_prefix(int64_t rank) {
    th_file_name name;
    th_format(name.text, sizeof name.text, "rank-%05" PRId64, rank);
    return name;
}

th_file_name th_data_file_name(th_file_kind kind, int64_t rank) {
    th_file_name name = {"state.safetensors"};
    if (kind != TH_STATE_FILE) {
        th_format(name.text, sizeof name.text, "%s-%05" PRId64 ".safetensors",
                  kind == TH_RANK_FILE ? "rank" : "frozen", rank);
    }
    return name;
}

th_file_name th_step_folder_name(int64_t step) {
    th_file_name name;
    th_format(name.text, sizeof name.text, "step-%010" PRId64, step);
    return name;
}

static int64_t number_in(const char *name) {
    const char *dash = strchr(name, '-');
    return dash && th_is_digit(dash[1]) ? strtoll(dash + 1, NULL, 10) : 0;
}

bool th_read_data_file_name(const char *name, th_file_kind *kind, int64_t *rank) {
    *rank = number_in(name);
    for (*kind = TH_STATE_FILE; *kind < TH_FILE_KINDS; ++*kind) {
        if (strcmp(name, th_data_file_name(*kind, *rank).text) == 0) {
            return true;
        }
    }
    return false;
}

static int by_rank_and_kind(const void *left, const void *right) {
    const th_data_file *first = left;
    const th_data_file *second = right;
    return (int)(first->rank - second->rank) * TH_FILE_KINDS + (int)first->kind - (int)second->kind;
}

th_data_file *th_find_data_file(const th_manifest *manifest, th_file_kind kind, int64_t rank) {
    th_data_file key = {.rank = rank, .kind = kind};
    size_t count = TH_ITEM_COUNT(th_data_file, manifest->files);
    return count ? bsearch(&key, manifest->files.data, count, sizeof key, by_rank_and_kind) : NULL;
}

bool th_read_step_folder_name(const char *name, int64_t *step) {
    *step = number_in(name);
    return strcmp(name, th_step_folder_name(*step).text) == 0;
}

json_t *th_hex_text(const void *data, size_t bytes) {
    char *text = malloc(2 * bytes + 1);
    for (size_t i = 0; text && i < bytes; i++) {
        unsigned char byte = ((const unsigned char *)data)[i];
        text[2 * i] = hex_digits[byte >> 4];
        text[2 * i + 1] = hex_digits[byte & 15];
    }
    json_t *value = text ? json_stringn_nocheck(text, 2 * bytes) : NULL;
    free(text);
    return value;
}

size_t th_read_hex_text(const json_t *text, void *data, size_t bytes) {
    const char *digits = json_string_value(text);
    if (!digits || digits[strspn(digits, hex_digits)] != '\0') {
        return 0;
    }
    size_t size = json_string_length(text) / 2;
    for (size_t i = 0; size == bytes && i < size; i++) {
        ptrdiff_t high = strchr(hex_digits, digits[2 * i]) - hex_digits;
        ptrdiff_t low = strchr(hex_digits, digits[2 * i + 1]) - hex_digits;
        ((unsigned char *)data)[i] = (unsigned char)(high << 4 | low);
    }
    return size;
}

static json_t *describe_file(const char *name, uint64_t bytes, const char *crc_key, uint32_t crc) {
    return json_pack("{s:s, s:I, s:o}", "name", name, "bytes", (json_int_t)bytes, crc_key,
                     json_sprintf("%08" PRIx32, crc));
}

static json_t *describe_data_file(const th_data_file *file) {
    json_t *entry = describe_file(th_data_file_name(file->kind, file->rank).text, file->seal.bytes,
                                  "head_crc32c", file->seal.head_crc);
    bool ok = !file->has_whole || json_object_set_new(entry, "whole", json_true()) == 0;
    if (file->kind == TH_FROZEN_FILE) {
        json_object_set_new(entry, "content", th_hex_text(&file->content, sizeof file->content));
        json_object_set_new(entry, "twin_step",
                            file->twin_step >= 0 ? json_integer(file->twin_step) : json_null());
    }
    if (!ok) {
        json_decref(entry);
    }
    return ok ? entry : NULL;
}

static json_t *describe_files(const th_manifest *manifest) {
    json_t *files = json_array();
    size_t count = TH_ITEM_COUNT(th_data_file, manifest->files);
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(files,
                              describe_data_file(&TH_ITEMS(th_data_file, manifest->files)[i]));
    }
    if (json_array_size(files) != count || manifest->files.failed) {
        json_decref(files);
        return NULL;
    }
    return files;
}

static json_t *describe_logs(const th_log_marks *marks) {
    json_t *logs = json_array();
    for (size_t i = 0; i < marks->count; i++) {
        const th_log_mark *mark = &marks->items[i];
        json_array_append_new(
            logs, describe_file(mark->name, mark->bytes, "tail_crc32c", mark->tail_crc));
    }
    return logs;
}

void th_manifest_write(th_buffer *text, const th_manifest *manifest) {
    json_t *root = json_pack(
        "{s:s, s:I, s:I, s:I, s:I, s:b, s:o, s:o, s:o, s:O, s:O, s:O, s:O*}", "format", FORMAT_NAME,
        "format_version", (json_int_t)manifest->version, "step", (json_int_t)manifest->point.step,
        "epochs_done", (json_int_t)manifest->point.epochs_done, "ranks",
        (json_int_t)manifest->ranks, "permanent", manifest->permanent, "ranked_by",
        th_json_text(manifest->ranked_by[0] ? manifest->ranked_by : NULL), "files",
        describe_files(manifest), "logs", describe_logs(&manifest->point.logs), "scores",
        manifest->scores, "run", manifest->run, "hooks", manifest->point.hook_memory, "index",
        manifest->index);
    th_json_add(text, root, JSON_INDENT(2));
    json_decref(root);
    if (!text->failed) {
        text->length -= strlen("\n}");
        th_buffer_add_text(text, CRC_OPENING);
        th_buffer_print(text, "%08" PRIx32 CRC_CLOSING, th_crc(0, text->data, text->length));
    }
}

static bool matches_own_checksum(const char *text, size_t length) {
    size_t tail = CRC_DIGITS + strlen(CRC_CLOSING);
    uint32_t stored = 0;
    return length > tail && th_read_crc_text(text + length - tail, &stored) &&
           stored == th_crc(0, text, length - tail) &&
           memcmp(text + length - strlen(CRC_CLOSING), CRC_CLOSING, strlen(CRC_CLOSING)) == 0;
}

static bool read_file_figures(const json_t *entry, const char *crc_key, uint64_t *bytes,
                              uint32_t *crc) {
    int64_t size = 0;
    bool valid = th_json_count(json_object_get(entry, "bytes"), INT64_MAX, &size) &&
                 th_read_crc_text(th_json_get_text(entry, crc_key), crc);
    *bytes = (uint64_t)size;
    return valid;
}

/* Names are only compared with the ones that we would give, so none can lead out of the folder. */
static bool read_data_file(const json_t *entry, int64_t ranks, th_data_file *file) {
    *file = (th_data_file){.has_whole = json_is_true(json_object_get(entry, "whole"))};
    th_read_hex_text(json_object_get(entry, "content"), &file->content, sizeof file->content);
    if (!th_json_count(json_object_get(entry, "twin_step"), INT64_MAX, &file->twin_step)) {
        file->twin_step = TH_UNSET;
    }
    return th_read_data_file_name(th_json_get_text(entry, "name"), &file->kind, &file->rank) &&
           file->rank < ranks &&
           read_file_figures(entry, "head_crc32c", &file->seal.bytes, &file->seal.head_crc);
}

static bool read_files(const json_t *files, th_manifest *manifest) {
    th_data_file previous = {.rank = -1};
    for (size_t i = 0; i < json_array_size(files); i++) {
        th_data_file file;
        if (!read_data_file(json_array_get(files, i), manifest->ranks, &file) ||
            by_rank_and_kind(&previous, &file) >= 0) {
            return false;
        }
        file.has_whole |= file.kind == TH_STATE_FILE;
        th_buffer_add(&manifest->files, &file, sizeof file);
        previous = file;
    }
    return !manifest->files.failed && th_find_data_file(manifest, TH_STATE_FILE, 0);
}

static bool read_logs(const json_t *logs, th_log_marks *marks) {
    bool valid = json_array_size(logs) <= TH_MAX_LOGS;
    for (size_t i = 0; valid && i < json_array_size(logs); i++) {
        const json_t *entry = json_array_get(logs, i);
        const char *name = th_json_get_text(entry, "name");
        th_log_mark *mark = &marks->items[marks->count++];
        valid = name[0] && !strchr(name, '/') &&
                th_format(mark->name, sizeof mark->name, "%s", name) < sizeof mark->name &&
                read_file_figures(entry, "tail_crc32c", &mark->bytes, &mark->tail_crc);
    }
    return valid;
}

static bool read_fields(json_t *root, th_manifest *manifest) {
    manifest->permanent = json_is_true(json_object_get(root, "permanent"));
    th_format(manifest->ranked_by, sizeof manifest->ranked_by, "%s",
              th_json_get_text(root, "ranked_by"));
    manifest->version = json_integer_value(json_object_get(root, "format_version"));
    manifest->index = json_incref(json_object_get(root, "index"));
    manifest->scores = json_incref(json_object_get(root, "scores"));
    manifest->run = json_incref(json_object_get(root, "run"));
    manifest->point.hook_memory = json_incref(json_object_get(root, "hooks"));
    return json_is_object(manifest->scores) && json_is_object(manifest->run) &&
           json_is_object(manifest->point.hook_memory) &&
           th_json_count(json_object_get(root, "step"), 2 * TH_MAX_COUNT, &manifest->point.step) &&
           th_json_count(json_object_get(root, "epochs_done"), manifest->point.step,
                         &manifest->point.epochs_done) &&
           th_json_count(json_object_get(root, "ranks"), TH_MAX_RANKS, &manifest->ranks) &&
           manifest->ranks > 0 && read_files(json_object_get(root, "files"), manifest) &&
           read_logs(json_object_get(root, "logs"), &manifest->point.logs);
}

static th_verdict judge(json_t *root, const char *text, size_t length, th_manifest *manifest,
                        th_error *error) {
    /* Before the checksum, which a later format may compute differently. */
    json_int_t version = json_integer_value(json_object_get(root, "format_version"));
    if (version > TH_FORMAT_VERSION) {
        th_set_error(error,
                     "it has format version %lld, and this release reads up to %d; use a "
                     "newer trainhooks",
                     (long long)version, TH_FORMAT_VERSION);
        return TH_UNUSABLE;
    }
    if (strcmp(th_json_get_text(root, "format"), FORMAT_NAME) != 0) {
        th_set_error(error, "it is not a trainhooks manifest");
    } else if (!matches_own_checksum(text, length)) {
        th_set_error(error, "it does not match its checksum");
    } else if (version < 1 || !read_fields(root, manifest)) {
        th_set_error(error, "a field, a size or a file name in it is not valid");
    } else {
        return TH_SOUND;
    }
    return TH_DAMAGED;
}

th_verdict th_manifest_read(const char *text, size_t length, th_manifest *manifest,
                            th_error *error) {
    *manifest = (th_manifest){0};
    json_t *root = th_json_parse(text, length, 0, error);
    if (!root) {
        th_set_error(error, "it is not JSON (%s)", error->message);
        return TH_DAMAGED;
    }
    th_verdict verdict = judge(root, text, length, manifest, error);
    json_decref(root);
    return verdict;
}

void th_manifest_free(th_manifest *manifest) {
    th_buffer_free(&manifest->files);
    json_decref(manifest->index);
    json_decref(manifest->scores);
    json_decref(manifest->run);
    json_decref(manifest->point.hook_memory);
    *manifest = (th_manifest){0};
}
