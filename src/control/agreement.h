/* The ranks' joint decisions: votes in, decisions out. An ordinary agreement is one all-reduce of
 * four numbers, and of whatever the caller adds. Only when a rank has a request do details follow.
 */
#ifndef TH_CONTROL_AGREEMENT_H
#define TH_CONTROL_AGREEMENT_H

#include "control/group.h"

#define TH_VOTE_WORDS 4

typedef struct th_votes {
    bool has_request;
    bool is_busy;       /* with a save or, in an evaluation, with more batches */
    bool is_evaluating; /* this is no boundary, but a meeting inside an evaluation */
    uint64_t timers;    /* rank 0's: the time cadences that fire */
    double samples;     /* this rank's work since the last agreement */
    double tokens;
} th_votes;

typedef struct th_decisions {
    bool met; /* if not, the group is broken, and the rest means nothing */
    int ranks_with_request;
    int ranks_busy;
    int ranks_evaluating;
    uint64_t timers;
    double samples;
    double tokens;
} th_decisions;

/* The first TH_VOTE_WORDS of `words` are its own, and the rest are summed over the ranks. */
th_decisions th_agree(th_group *group, const th_votes *votes, double *words, size_t count);

typedef struct th_resolution {
    bool saves;
    bool ends;
    th_ending ending; /* the strongest request, of the lowest rank that made it */
} th_resolution;

/* Decides on the group's requests, and takes a request to save off them. */
th_resolution th_resolve_requests(th_group *group, int64_t step);

#endif
