#include "options/places.h"

#include <pthread.h>
#include <stdlib.h>

#include <trainhooks/hook_support.h>

#include "system/address.h"
#include "system/paths.h"
#include "system/text.h"

enum {
    MAX_FOLDER_BYTES = 3500 /* leaves room in a path for what lies below it */
};

/* The run to which TRAINHOOKS_DIR last gave a folder. Threads may be ranks, and each opens it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct {
    th_path folder;
    th_path in_place_of; /* the program's own dir, or empty */
    int rank;
    bool has_finished;
} taker;

bool th_is_path_option(const th_option *option) {
    return th_matches("dir, start_from, weights_from, local_dir", option->name);
}

static bool clean_address(th_options *options, const char *name, const char *typed,
                          th_error *error) {
    th_path address;
    if (strcmp(name, "local_dir") == 0) {
        return th_set_error(error, "option local_dir is an address; give a folder on a local disk");
    }
    return (th_clean_address(typed, &address, error) &&
            th_option_set(th_option_named(name), options, address.text, error)) ||
           th_set_error(error, "option %s: the address %s", name, error->message);
}

static bool clean(th_options *options, const char *name, const char *typed, th_error *error) {
    th_path path;
    if (!typed || th_is_address(typed)) {
        return !typed || clean_address(options, name, typed, error);
    }
    return (th_clean_path(typed, &path, error) &&
            th_option_set(th_option_named(name), options, path.text, error)) ||
           th_set_error(error, "option %s is \"%.200s\": %s", name, typed, error->message);
}

/* TRAINHOOKS_DIR names one folder, and a second run there would be handed the first one's model. */
static bool take_variable(th_options *options, const char *own_dir, int rank, th_error *error) {
    th_path own = {""};
    th_path folder = th_place_of(options->dir);
    if (own_dir &&
        (th_is_address(own_dir) ? th_clean_address : th_clean_path)(own_dir, &own, error)) {
        own = th_place_of(own.text);
    }
    pthread_mutex_lock(&mutex);
    bool is_taken = taker.rank == rank && strcmp(taker.folder.text, folder.text) == 0;
    bool is_another =
        strcmp(own.text, taker.in_place_of.text) != 0 || (!own.text[0] && taker.has_finished);
    bool is_second = is_taken && is_another && strcmp(own.text, folder.text) != 0;
    if (!is_taken && !options->read_only) {
        taker.folder = folder;
        taker.in_place_of = own;
        taker.rank = rank;
        taker.has_finished = false;
    }
    pthread_mutex_unlock(&mutex);
    if (is_second && options->read_only) {
        return clean(options, "dir", own.text[0] ? own_dir : NULL, error);
    }
    return !is_second ||
           th_set_error(
               error,
               "TRAINHOOKS_DIR is \"%.200s\", which an earlier run of this process has used; "
               "give each run a process of its own, or unset the variable and give each a dir",
               options->dir);
}

void th_note_finished_folder(const char *folder) {
    pthread_mutex_lock(&mutex);
    taker.has_finished |= taker.folder.text[0] && th_is_same_place(taker.folder.text, folder);
    pthread_mutex_unlock(&mutex);
}

/* A benchmark gets a folder of its own, so that it can't disturb the training run in `dir`. */
static bool place_benchmark(th_options *options, th_error *error) {
    th_path own;
    th_format(own.text, sizeof own.text, "%s/benchmark-%s", options->dir, options->benchmark);
    return strcmp(options->benchmark, "off") == 0 ||
           th_option_set(th_option_named("dir"), options, own.text, error);
}

/* The run's own checkpoints are found in its working copy. */
static bool shorten_own_start(th_options *options, th_error *error) {
    size_t length = strlen(options->dir);
    if (!options->start_from || strncmp(options->start_from, options->dir, length) != 0) {
        return true;
    }
    const char *rest = options->start_from + length;
    bool is_checkpoint = strncmp(rest, "/checkpoints/", strlen("/checkpoints/")) == 0;
    th_path own;
    th_format(own.text, sizeof own.text, "%s", is_checkpoint ? rest + 1 : "latest");
    return (*rest && !is_checkpoint) ||
           th_option_set(th_option_named("start_from"), options, own.text, error);
}

bool th_place_paths(th_options *options, const char *own_dir, int rank, th_path *folder,
                    th_error *error) {
    const char *variable = getenv("TRAINHOOKS_DIR");
    if (!options->dir) {
        return th_set_error(error, "option dir is missing; name the run folder, like "
                                   ".dir = \"runs/mlp\" or TRAINHOOKS_DIR=runs/mlp");
    }
    if (!clean(options, "dir", options->dir, error) ||
        !clean(options, "start_from", options->start_from, error) ||
        !clean(options, "weights_from", options->weights_from, error) ||
        !clean(options, "local_dir", options->local_dir, error) ||
        (variable && *th_skip_spaces(variable) && !take_variable(options, own_dir, rank, error)) ||
        !place_benchmark(options, error)) {
        return false;
    }
    if (th_is_address(options->dir)) {
        *folder = (th_path){""};
        return shorten_own_start(options, error);
    }
    *folder = th_absolute(options->dir);
    return (folder->text[0] && strlen(folder->text) <= MAX_FOLDER_BYTES) ||
           th_set_error(
               error,
               "option dir is \"%.200s\": its whole path must be at most %d bytes, like runs/mlp",
               options->dir, MAX_FOLDER_BYTES);
}
