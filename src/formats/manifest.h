/* manifest.json: the file that makes a checkpoint exist. docs/run-folder.md describes its fields.
 */
#ifndef TH_FORMATS_MANIFEST_H
#define TH_FORMATS_MANIFEST_H

#include <trainhooks/metrics.h>

#include "formats/digest.h"
#include "system/json.h"

#define TH_FORMAT_VERSION 2
#define TH_MANIFEST_FILE "manifest.json"
#define TH_MAX_MANIFEST_BYTES ((size_t)64 << 20)

/* How reading something went. Only damage lets a restore fall back to an older checkpoint. */
typedef enum th_verdict {
    TH_SOUND,
    TH_DAMAGED,
    TH_UNUSABLE
} th_verdict;

typedef struct th_file_name {
    char text[32];
} th_file_name;

/* The files that one rank may write. */
typedef enum th_file_kind {
    TH_STATE_FILE,  /* rank 0's pieces of the shared state */
    TH_RANK_FILE,   /* what is a rank's own and, but on rank 0, its pieces of the shared state */
    TH_FROZEN_FILE, /* its pieces of frozen tensors */
    TH_FILE_KINDS
} th_file_kind;

static inline th_file_kind th_file_for_piece(int64_t rank, bool frozen) {
    return frozen ? TH_FROZEN_FILE : (rank == 0 ? TH_STATE_FILE : TH_RANK_FILE);
}

th_file_name th_data_file_name(th_file_kind kind, int64_t rank);

/* On all ranks but 0, the names of a rank's own tensors are below this. */
th_file_name th_own_prefix(int64_t rank);

th_file_name th_step_folder_name(int64_t step);

/* These accept only the names that those above make. */
bool th_read_data_file_name(const char *name, th_file_kind *kind, int64_t *rank);
bool th_read_step_folder_name(const char *name, int64_t *step);

/* The head's checksum covers the tensors' checksums, and so the whole file. */
typedef struct th_file_seal {
    uint64_t bytes;
    uint32_t head_crc;
} th_file_seal;

typedef struct th_data_file {
    int64_t rank;
    th_file_kind kind;
    th_file_seal seal;
    bool has_whole; /* it has pieces of tensors that are not sharded, which every rank reads */

    /* Of a frozen file. */
    th_digest content;
    int64_t twin_step; /* of a checkpoint with the same content in another file, or TH_UNSET */
} th_data_file;

/* How long a log was when it held everything through the checkpoint's step. */
typedef struct th_log_mark {
    char name[160];
    uint64_t bytes;
    uint32_t tail_crc; /* of the last bytes, to notice a log that was replaced */
} th_log_mark;

#define TH_MAX_LOGS 4

typedef struct th_log_marks {
    th_log_mark items[TH_MAX_LOGS];
    size_t count;
} th_log_marks;

/* All that the library itself needs to go on after a step. The data's position follows from it. */
typedef struct th_resume_point {
    int64_t step;
    int64_t epochs_done;
    json_t *hook_memory; /* key: hexadecimal bytes */
    th_log_marks logs;
} th_resume_point;

typedef struct th_manifest {
    int64_t version;
    th_resume_point point;
    int64_t ranks;
    bool permanent;                  /* retention leaves it alone */
    char ranked_by[TH_MAX_NAME + 1]; /* the best_metric by which it was among the best, or empty */
    th_buffer files;                 /* th_data_file, by rank and then by kind */
    json_t *index;                   /* see formats/index.h; NULL if it would be empty */
    json_t *scores;                  /* metric: number */
    json_t *run; /* metadata: how the run had ended, and what a resume compares */
} th_manifest;

/* NULL if it has none. */
th_data_file *th_find_data_file(const th_manifest *manifest, th_file_kind kind, int64_t rank);

void th_manifest_write(th_buffer *text, const th_manifest *manifest);

/* Free the manifest whatever the verdict. The message doesn't name the file. */
th_verdict th_manifest_read(const char *text, size_t length, th_manifest *manifest,
                            th_error *error);

void th_manifest_free(th_manifest *manifest);

json_t *th_hex_text(const void *data, size_t bytes);

/* Returns the size of what `text` holds, and copies it if that is `bytes`. */
size_t th_read_hex_text(const json_t *text, void *data, size_t bytes);

#endif
