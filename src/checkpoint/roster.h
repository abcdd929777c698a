/* Which shared tensors the ranks have between them.
 *
 * All ranks get one list, in which each name stands once. What they need to know of each other
 * comes from sums over the ranks, so memory and traffic grow with the tensors alone. */
#ifndef TH_CHECKPOINT_ROSTER_H
#define TH_CHECKPOINT_ROSTER_H

#include "control/group.h"
#include "formats/tensors.h"

/* Whether the ranks that hold one box have had the same values in it. */
typedef enum th_likeness {
    TH_NOT_COMPARED,
    TH_ALIKE,
    TH_UNLIKE
} th_likeness;

/* Apart from `own`, `copies` and `copy`, it is the same on all ranks. */
typedef struct th_entry {
    th_tensor key;        /* the name and, if it is sharded, the type and global shape */
    th_likeness likeness; /* lasts from save to save */

    th_stored *own; /* or NULL */
    int holders;
    bool frozen; /* these four are true if they are so on all holders */
    bool left_out;
    bool late;
    bool on_host;

    bool has_copies; /* some box of it is on several ranks */
    int copies;      /* how many ranks hold this rank's box; 0 for none or an empty shard */
    int copy;        /* this rank's place among them */
    size_t layout;   /* of a sharded one, in the index */
} th_entry;

typedef struct th_roster {
    th_buffer entries; /* by name */
} th_roster;

/* Brings the roster up to date with the tensors that the ranks have listed. Collective. */
bool th_call_roster(th_roster *roster, th_group *group, th_tensors *shared, th_error *error);

/* A digest as three sums' terms, each small enough to be added up exactly. */
typedef struct th_terms {
    double words[3];
} th_terms;

th_terms th_terms_of(th_digest digest, double weight);

void th_roster_free(th_roster *roster);

#endif
