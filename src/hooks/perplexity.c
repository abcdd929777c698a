/* Perplexity and bits per token, from a cross-entropy in nats. They are derived from each reported
 * loss, so an epoch's perplexity is that of its mean loss and not a mean of perplexities. */
#include <math.h>
#include <stdio.h>

#include "standard.h"

static double nats_to_bits(double nats) {
    return nats / log(2.0);
}

static void derive_from(th_run *run, const char *loss_name, const char *prefix) {
    char name[TH_MAX_NAME + 1];
    const th_metric *loss = th_declare(run, &TH_METRIC(.name = loss_name));
    snprintf(name, sizeof name, "%sperplexity", prefix);
    th_derive(run, loss, th_declare(run, &TH_METRIC(.name = name)), exp);
    snprintf(name, sizeof name, "%sbits_per_token", prefix);
    th_derive(run, loss, th_declare(run, &TH_METRIC(.name = name)), nats_to_bits);
}

/* loss_metric changes once the loss is found. */
static void follow_loss(th_run *run, void *user) {
    const char **source = user;
    if (*source != th_get_options(run)->loss_metric) {
        *source = th_get_options(run)->loss_metric;
        derive_from(run, *source, "");
    }
}

void th_add_perplexity(th_run *run) {
    void *source = th_get_options(run)->perplexity ? th_allocate(run, sizeof(char *)) : NULL;
    if (source) {
        follow_loss(run, source);
        derive_from(run, "eval/loss", "eval/");
        th_add_hook(run, &TH_HOOK(.name = "perplexity", .user = source, .after_step = follow_loss));
    }
}
