#include "control/agreement.h"

#include "system/text.h"

enum {
    COUNTS,
    TIMERS,
    SAMPLES,
    TOKENS
};

/* COUNTS holds three counts of ranks, of 17 bits each. */
enum {
    HAS_REQUEST = 0,
    IS_BUSY = 17,
    IS_EVALUATING = 34
};

th_decisions th_agree(th_group *group, const th_votes *votes, double *words, size_t count) {
    if (group->ranks == 1) {
        return (th_decisions){!group->broken,       votes->has_request, votes->is_busy,
                              votes->is_evaluating, votes->timers,      votes->samples,
                              votes->tokens};
    }
    words[COUNTS] =
        (double)((int64_t)votes->has_request << HAS_REQUEST | (int64_t)votes->is_busy << IS_BUSY |
                 (int64_t)votes->is_evaluating << IS_EVALUATING);
    words[TIMERS] = (double)(int64_t)votes->timers;
    words[SAMPLES] = votes->samples;
    words[TOKENS] = votes->tokens;
    if (!th_all_reduce(group, words, count, TH_SUM)) {
        return (th_decisions){0};
    }
    int64_t counts = (int64_t)words[COUNTS];
    return (th_decisions){.met = true,
                          .ranks_with_request = (int)(counts >> HAS_REQUEST & TH_MAX_RANKS),
                          .ranks_busy = (int)(counts >> IS_BUSY & TH_MAX_RANKS),
                          .ranks_evaluating = (int)(counts >> IS_EVALUATING & TH_MAX_RANKS),
                          .timers = (uint64_t)(int64_t)words[TIMERS],
                          .samples = words[SAMPLES],
                          .tokens = words[TOKENS]};
}

static th_ending ending_of(const th_requests *requests, th_request kind) {
    static const th_outcome outcomes[] = {[TH_WANTS_FAILURE] = TH_FAILED,
                                          [TH_WANTS_FINISH] = TH_FINISHED,
                                          [TH_WANTS_STOP] = TH_STOPPED};
    th_ending ending = {.outcome = outcomes[kind], .cause = requests->causes[kind]};
    memcpy(ending.reason, requests->reasons[kind].message, sizeof ending.reason);
    return ending;
}

static th_ending share_ending(th_group *group, th_request kind, int rank) {
    th_ending ending = {0};
    if (rank == group->rank) {
        ending = ending_of(group->requests, kind);
    }
    if (rank == group->rank && group->ranks > 1 && kind != TH_WANTS_FINISH) {
        th_format(ending.reason, sizeof ending.reason, "rank %d: %s", rank,
                  group->requests->reasons[kind].message);
    }
    th_broadcast(group, &ending, sizeof ending, rank);
    return ending;
}

th_resolution th_resolve_requests(th_group *group, int64_t step) {
    enum {
        HIGHEST_STEP = TH_REQUEST_KINDS,
        LOWEST_STEP,
        WORD_COUNT
    };
    double words[WORD_COUNT] = {[HIGHEST_STEP] = (double)step, [LOWEST_STEP] = -(double)step};
    unsigned made = atomic_fetch_and(&group->requests->made, ~(1U << TH_WANTS_SAVE));
    for (int kind = 0; kind < TH_REQUEST_KINDS; kind++) {
        words[kind] = made >> kind & 1U ? group->ranks - group->rank : 0;
    }
    th_all_reduce(group, words, WORD_COUNT, TH_MAX);
    th_resolution decided = {.saves = words[TH_WANTS_SAVE] > 0};
    if (words[HIGHEST_STEP] != -words[LOWEST_STEP] && words[TH_WANTS_FAILURE] == 0) {
        decided.ends = true;
        decided.ending = (th_ending){.outcome = TH_FAILED, .cause = TH_BY_ERROR};
        th_format(decided.ending.reason, sizeof decided.ending.reason,
                  "the ranks are at steps %.0f to %.0f; th_end_of_input and th_set_step "
                  "must say the same on every rank",
                  -words[LOWEST_STEP], words[HIGHEST_STEP]);
    }
    for (int kind = 0; kind < TH_WANTS_SAVE && !decided.ends; kind++) {
        decided.ends = words[kind] > 0;
        if (decided.ends) {
            decided.ending = share_ending(group, (th_request)kind, group->ranks - (int)words[kind]);
        }
    }
    if (group->broken) {
        return (th_resolution){.ends = true,
                               .ending = ending_of(group->requests, TH_WANTS_FAILURE)};
    }
    return decided;
}
