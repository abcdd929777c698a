/* What a metric's name says about it. */
#ifndef TH_FORMATS_ROLES_H
#define TH_FORMATS_ROLES_H

#include <trainhooks/base.h>

/* The higher, the more obviously a name fits. */
typedef struct th_role {
    int as_loss;   /* as the training loss; 0 if it is none */
    int as_score;  /* as the score that ranks checkpoints; 0 if it is no validation metric */
    int direction; /* -1 where less is better, 1 where more is, and 0 where the name doesn't say */
} th_role;

th_role th_role_of(const char *name);

#endif
