/* What the option `tracker` shares with `trainhooks send`. */
#ifndef TH_HOOKS_TRACKER_H
#define TH_HOOKS_TRACKER_H

/* The start of the sender's command line. The tracker's name and the run folder follow. */
#define TH_SENDER_WORDS(python) (python), "-P", "-m", "trainhooks._sender"

/* "mlflow" or "wandb" for any usual spelling, "" for a word that turns it off, and else NULL. */
const char *th_tracker_named(const char *typed);

#endif
