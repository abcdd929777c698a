/* superseded/N: where one launch puts all that it sets aside. It is made on first use. */
#ifndef TH_FOLDER_SUPERSEDED_H
#define TH_FOLDER_SUPERSEDED_H

#include "system/files.h"

#define TH_SUPERSEDED_FOLDER "superseded"

typedef struct th_superseded {
    const char *run_folder;
    char name[32]; /* relative to the run folder; empty until something is set aside */
} th_superseded;

/* Moves FOLDER/NAME there, durably. */
bool th_supersede(th_superseded *superseded, const char *folder, const char *name, th_error *error);

/* Copies the file's bytes from `offset` on there, and only then cuts the file. A kill in between
 * leaves the bytes in both places. */
bool th_supersede_tail(th_superseded *superseded, const char *folder, const char *name,
                       uint64_t offset, th_error *error);

#endif
