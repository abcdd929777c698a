#include "core/agreement.h"

#include <math.h>
#include <stdlib.h>

#include "core/run.h"

/* The words that are summed. Each metric with a reduction adds a value and a count of ranks. */
enum {
    VOTES,
    TIMERS,
    SAMPLES,
    TOKENS,
    FIXED_WORDS
};

/* VOTES holds three counts of ranks, of 17 bits each. */
enum {
    HAS_REQUEST = 0,
    IS_BUSY = 17,
    IS_EVALUATING = 34
};

static double vote(bool has_request, bool is_busy, bool is_evaluating) {
    return (double)((int64_t)has_request << HAS_REQUEST | (int64_t)is_busy << IS_BUSY |
                    (int64_t)is_evaluating << IS_EVALUATING);
}

static int votes_for(const th_agreement *agreement, int question) {
    return (int)((int64_t)agreement->words[VOTES] >> question & TH_MAX_RANKS);
}

bool th_agreement_prepare(th_run *run, th_error *error) {
    th_agreement *agreement = &run->agreement;
    agreement->word_count = FIXED_WORDS + 2 * run->metrics.reduced_count;
    agreement->words = calloc(agreement->word_count + run->metrics.reduced_count, sizeof(double));
    agreement->step_samples = TH_UNSET;
    agreement->step_tokens = TH_UNSET;
    return agreement->words || th_set_error(error, "no memory for the ranks' agreement");
}

void th_count(th_run *run, int64_t samples, int64_t tokens) {
    if (samples < TH_UNSET || tokens < TH_UNSET) {
        th_fail(run, "th_count was given %lld samples and %lld tokens; pass 0 or more, or TH_UNSET",
                (long long)samples, (long long)tokens);
        return;
    }
    run->agreement.step_samples = samples >= 0 ? samples : run->agreement.step_samples;
    run->agreement.step_tokens = tokens >= 0 ? tokens : run->agreement.step_tokens;
}

void th_skip_agreement(th_run *run) {
    /* One rank's share of a combined metric would mislead the reporting hooks. */
    for (size_t i = 0; i < run->metrics.reduced_count; i++) {
        th_forget_value(&run->metrics, run->metrics.reduced[i]);
    }
}

static void offer_metrics(const th_metrics *metrics, double *words) {
    for (size_t i = 0; i < metrics->reduced_count; i++) {
        const th_slot *slot = metrics->reduced[i];
        double value = 0;
        bool present = th_logged_value(metrics, slot, &value);
        /* A maximum follows in a collective of its own, which might lose a NaN. A sum doesn't. */
        words[2 * i] = slot->metric->reduction != TH_MAX || isnan(value) ? value : 0;
        words[2 * i + 1] = present;
    }
}

static void combine_maxima(th_run *run, double *words, double *maxima) {
    const th_metrics *metrics = &run->metrics;
    size_t count = 0;
    for (size_t i = 0; i < metrics->reduced_count; i++) {
        if (metrics->reduced[i]->metric->reduction == TH_MAX && words[2 * i + 1] > 0) {
            double value = -INFINITY;
            th_logged_value(metrics, metrics->reduced[i], &value);
            maxima[count++] = fmax(value, -INFINITY);
        }
    }
    if (count == 0 || !th_all_reduce(run, maxima, count, TH_MAX)) {
        return;
    }
    for (size_t i = 0; i < metrics->reduced_count; i++) {
        if (metrics->reduced[i]->metric->reduction == TH_MAX && words[2 * i + 1] > 0) {
            words[2 * i] += *maxima++;
        }
    }
}

static void take_metrics(th_run *run, double *words) {
    th_metrics *metrics = &run->metrics;
    combine_maxima(run, words, words + 2 * metrics->reduced_count);
    for (size_t i = 0; i < metrics->reduced_count; i++) {
        th_slot *slot = metrics->reduced[i];
        double ranks = words[2 * i + 1];
        if (ranks > 0) {
            slot->combined = words[2 * i] / (slot->metric->reduction == TH_MEAN ? ranks : 1);
            th_set_value(metrics, slot, slot->combined);
            slot->was_combined = true;
        }
    }
}

static void decide_for_lack_of_ranks(th_run *run) {
    th_decide(run, TH_FAILED, run->endings.reasons[TH_WANTS_FAILURE].message);
}

static void take_ending(th_run *run, th_request request, int rank) {
    static const th_outcome outcomes[] = {[TH_WANTS_FAILURE] = TH_FAILED,
                                          [TH_WANTS_FINISH] = TH_FINISHED,
                                          [TH_WANTS_STOP] = TH_STOPPED};
    th_error reason = {""};
    if (rank == run->comm.rank) {
        reason = run->endings.reasons[request];
    }
    if (request == TH_WANTS_FINISH) {
        th_broadcast(run, &reason, sizeof reason, rank);
    } else {
        th_share_message(run, &reason, rank);
    }
    th_decide(run, outcomes[request], reason.message);
    if (request == TH_WANTS_STOP && run->phase != TH_ENDED) {
        th_stop(run, reason.message);
        th_announce_stop(run);
    }
}

void th_agree_on_requests(th_run *run) {
    enum {
        HIGHEST_STEP = TH_REQUEST_KINDS,
        LOWEST_STEP,
        WORD_COUNT
    };
    double words[WORD_COUNT] = {
        [HIGHEST_STEP] = (double)run->progress.step, [LOWEST_STEP] = -(double)run->progress.step};
    unsigned requests = atomic_fetch_and(&run->endings.requests, ~(1U << TH_WANTS_SAVE));
    for (int kind = 0; kind < TH_REQUEST_KINDS; kind++) {
        words[kind] = requests >> kind & 1U ? run->comm.ranks - run->comm.rank : 0;
    }
    if (!th_all_reduce(run, words, WORD_COUNT, TH_MAX)) {
        decide_for_lack_of_ranks(run);
        return;
    }
    run->agreement.save_wanted |= words[TH_WANTS_SAVE] > 0;
    if (words[HIGHEST_STEP] != -words[LOWEST_STEP] && words[TH_WANTS_FAILURE] == 0) {
        th_error reason;
        th_set_error(&reason,
                     "the ranks are at steps %.0f to %.0f; th_end_of_input and th_set_step "
                     "must say the same on every rank",
                     -words[LOWEST_STEP], words[HIGHEST_STEP]);
        th_decide(run, TH_FAILED, reason.message);
        return;
    }
    for (int kind = 0; kind < TH_WANTS_SAVE; kind++) {
        if (words[kind] > 0) {
            take_ending(run, (th_request)kind, run->comm.ranks - (int)words[kind]);
            return;
        }
    }
}

void th_decide_if_alone(th_run *run) {
    if (run->comm.ranks == 1 && th_has_requests(&run->endings) && !run->endings.decided) {
        th_agree_on_requests(run);
    }
}

static bool meet_at_boundary(th_run *run, uint64_t timers) {
    th_agreement *agreement = &run->agreement;
    double *words = agreement->words;
    words[VOTES] = vote(th_has_requests(&run->endings), th_saver_is_busy(&run->saving), false);
    words[TIMERS] = (double)(int64_t)timers;
    words[SAMPLES] = agreement->unsent_samples;
    words[TOKENS] = agreement->unsent_tokens;
    offer_metrics(&run->metrics, words + FIXED_WORDS);
    return th_all_reduce(run, words, agreement->word_count, TH_SUM);
}

void th_agree(th_run *run) {
    th_agreement *agreement = &run->agreement;
    uint64_t timers = 0;
    if (run->progress.elapsed_ns >= run->timers.next_ns && run->comm.rank == 0) {
        timers = th_timers_fire_times(&run->timers, run->progress.elapsed_ns);
    }
    th_enter(run, TH_WAITING_FOR_RANKS);
    bool met = meet_at_boundary(run, timers);
    while (met && votes_for(agreement, IS_EVALUATING) > 0) {
        th_fail(run,
                "this rank took no part in an evaluation at step %lld; every rank must call "
                "th_eval_begin and th_eval_end, even with no rows",
                (long long)run->progress.step);
        met = meet_at_boundary(run, timers);
    }
    if (!met) {
        decide_for_lack_of_ranks(run);
        return;
    }
    agreement->iterations_left = run->settings.agree_every;
    agreement->savers_idle = votes_for(agreement, IS_BUSY) == 0;
    run->timers.agreed |= (uint64_t)(int64_t)agreement->words[TIMERS];
    th_take_counts(agreement, &run->progress, agreement->words[SAMPLES], agreement->words[TOKENS]);
    if (run->metrics.reduced_count > 0) {
        take_metrics(run, agreement->words + FIXED_WORDS);
    }
    if (votes_for(agreement, HAS_REQUEST) > 0) {
        th_agree_on_requests(run);
    }
}

th_eval_meeting th_meet_in_evaluation(th_run *run, bool has_more_batches) {
    th_agreement *agreement = &run->agreement;
    /* A rank that is through its batches still speaks for a stop, but that alone spoils nothing. */
    bool stop = th_requested(&run->endings, TH_WANTS_STOP);
    memset(agreement->words, 0, agreement->word_count * sizeof(double));
    agreement->words[VOTES] = vote(stop, has_more_batches, true);
    bool met = th_all_reduce(run, agreement->words, agreement->word_count, TH_SUM);
    bool all_done = votes_for(agreement, IS_BUSY) == 0;
    return (th_eval_meeting){.abandoned = !met ||
                                          votes_for(agreement, IS_EVALUATING) < run->comm.ranks ||
                                          (!all_done && votes_for(agreement, HAS_REQUEST) > 0),
                             .all_done = all_done};
}
