/* trainhooks weights. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "checkpoint/catalog.h"
#include "checkpoint/extract.h"
#include "command.h"
#include "formats/display.h"
#include "formats/safetensors.h"

enum {
    OUTPUT_FLAG,
    BEST_FLAG,
    STEP_FLAG,
    NAME_FLAG
};

#define SLAB_BYTES ((uint64_t)32 << 20)
#define STRUCTURE ".structure"

/* Python stores a tensor that safetensors has no form for as parts or bytes, and notes that. */
static bool check_is_plain(const th_tensor *note, const char *name, th_error *error) {
    json_t *structure = th_json_parse(note->data, th_tensor_bytes(note), 0, &(th_error){""});
    const char *key = NULL;
    json_t *form = NULL;
    bool ok = true;
    json_object_foreach(json_object_get(structure, "forms"), key, form) {
        ok = ok && (!(json_object_get(form, "kind") || json_object_get(form, "shape")) ||
                    th_set_error(error,
                                 "a safetensors file can't hold \"%.100s/%.300s\" as it is; use "
                                 "trainhooks.load_weights in Python",
                                 name, key));
    }
    if (ok && json_object_get(structure, "extras")) {
        tell("warning",
             "\"%s\" has extra state that is no tensor, and the file lacks that; "
             "trainhooks.load_weights in Python gives all",
             name);
    }
    json_decref(structure);
    return ok;
}

static bool list_weights(const th_offer *offer, th_tensors *weights, th_error *error) {
    size_t left_out = 0;
    for (size_t i = 0; i < TH_ITEM_COUNT(th_tensor, offer->tensors); i++) {
        th_tensor tensor = TH_ITEMS(th_tensor, offer->tensors)[i];
        left_out += tensor.left_out;
        if (strcmp(tensor.name, STRUCTURE) == 0 && !check_is_plain(&tensor, offer->prefix, error)) {
            return false;
        }
        if (tensor.left_out || th_is_note(tensor.name)) {
            continue;
        }
        if (!tensor.name[0]) { /* a lone tensor has the name that it was kept under */
            tensor.name = offer->prefix;
            offer->source->prefix = NULL;
        }
        if (!th_tensors_add(weights, NULL, &tensor)) {
            return th_set_error(error, "no memory for the list of tensors");
        }
    }
    if (left_out > 0) {
        tell("warning", "the run has keep_frozen=false, so the file lacks its %zu frozen tensors",
             left_out);
    }
    th_safetensors_lay_out(weights);
    return true;
}

static bool copy_tensor(th_extract *extract, const th_tensor *whole, int file, uint64_t offset,
                        th_buffer *scratch, const char *path, th_error *error) {
    for (th_tensor slab = {0}; th_next_slab(whole, SLAB_BYTES, &slab);) {
        size_t bytes = th_tensor_bytes(&slab);
        slab.data = th_buffer_reserve(scratch, bytes);
        require_memory(scratch);
        if (!th_read(&extract->source, &slab, 1, error)) {
            return false;
        }
        if (!th_write_at(file, slab.data, bytes, offset)) {
            return th_file_error(error, "write", path);
        }
        offset += bytes;
    }
    return true;
}

static bool fill_file(th_extract *extract, const th_tensors *weights, int file, const char *path,
                      th_error *error) {
    th_buffer head = {0};
    th_buffer scratch = {0};
    bool ok = th_safetensors_write_head(&head, weights, error) &&
              (th_write_at(file, head.data, head.length, 0) || th_file_error(error, "write", path));
    for (const th_stored *item = weights->items; ok && item < weights->items + weights->count;
         item++) {
        ok = copy_tensor(extract, &item->tensor, file, head.length + item->offset, &scratch, path,
                         error);
    }
    th_buffer_free(&head);
    th_buffer_free(&scratch);
    return ok && (fsync(file) == 0 || th_file_error(error, "write", path));
}

/* An earlier file of that name stays until the new one is whole. */
static bool write_file(th_extract *extract, const th_tensors *weights, const char *path,
                       th_error *error) {
    th_path temporary;
    th_format(temporary.text, sizeof temporary.text, "%s.%ld.tmp", path, (long)getpid());
    int file = open(temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0) {
        return th_file_error(error, "write", path);
    }
    bool is_filled = fill_file(extract, weights, file, path, error);
    bool ok = th_close_file(file, is_filled) && th_rename(temporary.text, path);
    if (is_filled && !ok) {
        th_file_error(error, "write", path);
    }
    th_remove_file(temporary.text);
    return ok;
}

static bool check_output(const char *path) {
    th_path folder = th_absolute(path);
    *strrchr(folder.text, '/') = '\0';
    const char *ending = strrchr(path, '.');
    if (th_exists(th_join(folder.text, TH_MANIFEST_FILE).text) &&
        th_read_step_folder_name(strrchr(folder.text, '/') ? strrchr(folder.text, '/') + 1 : "",
                                 &(int64_t){0})) {
        return complain(false, "%s lies in a checkpoint; give a place outside it", path);
    }
    return !th_exists(path) || (ending && th_is_word(ending + 1, "safetensors")) ||
           complain(false, "%s would be overwritten; give a name that ends in .safetensors", path);
}

static bool find_step(const char *folder, int64_t step, th_path *checkpoint, th_error *error) {
    th_catalog catalog = {0};
    th_buffer steps = {0};
    bool ok = th_catalog_scan_as_recorded(&catalog, folder, error);
    for (size_t i = 0; i < catalog.count; i++) {
        th_buffer_print(&steps, "%s%lld", i > 0 ? ", " : "", (long long)catalog.items[i].step);
    }
    *checkpoint = th_catalog_path(&catalog, step);
    ok = ok &&
         (th_catalog_find(&catalog, step) ||
          th_set_error(error, "%s has no checkpoint of step %lld; its steps are: %.500s", folder,
                       (long long)step, catalog.count ? th_buffer_text(&steps) : "none"));
    th_buffer_free(&steps);
    th_catalog_free(&catalog);
    return ok;
}

static void announce(const th_extract *extract, const th_tensors *weights, const char *path) {
    th_buffer size = {0};
    th_add_byte_size(&size, th_tensors_bytes(weights));
    show("%s: %zu tensors of step %lld, %s", path, weights->count,
         (long long)extract->reader.manifest.point.step, th_buffer_text(&size));
    th_buffer_free(&size);
}

static int run(const arguments *given) {
    const char *name = given->values[NAME_FLAG] ? given->values[NAME_FLAG] : "model";
    bool best = given->values[BEST_FLAG];
    int64_t step = TH_UNSET;
    th_path output;
    if (!given->values[OUTPUT_FLAG] || (best && given->values[STEP_FLAG])) {
        return complain(EXIT_USAGE,
                        "weights takes -o FILE, and --best or --step or neither, as in: %s",
                        weights_command.example);
    }
    if (!read_count_flag("step", given->values[STEP_FLAG], &step) ||
        !read_path(given->values[OUTPUT_FLAG], &output) || !check_output(output.text)) {
        return EXIT_USAGE;
    }
    th_path folder = th_absolute(given->words[0]);
    th_extract extract = {0};
    th_tensors weights = {0};
    th_error error;
    bool ok = (step < 0 || find_step(given->words[0], step, &folder, &error)) &&
              th_extract_open(&extract, folder.text, best, strcmp(name, "*") == 0 ? NULL : name,
                              &error) &&
              list_weights(&extract.offer, &weights, &error) &&
              write_file(&extract, &weights, output.text, &error);
    if (ok) {
        announce(&extract, &weights, output.text);
    }
    th_tensors_free(&weights);
    th_extract_close(&extract);
    return ok ? EXIT_SUCCESS : complain(EXIT_FAILURE, "%s", error.message);
}

const command weights_command = {
    .name = "weights",
    .takes = TAKES_ONE_FOLDER,
    .words = "DIR",
    .summary = "Write a run's weights, whole, as one plain safetensors file",
    .details = "It joins shards, and takes the newest checkpoint unless told otherwise. The names "
               "are those that\nload_state_dict expects.",
    .example = "trainhooks weights runs/a --best -o model.safetensors",
    .flags = {{"output", 'o', "FILE", "where to write it"},
              {"best", 0, NULL, "take the best checkpoint"},
              {"step", 0, "STEP", "take the checkpoint of this step"},
              {"name", 0, "NAME", "what was kept under this name (model); * takes all"}},
    .run = run};
