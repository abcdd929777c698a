/* Options, and the kinds of text that they take. The rows are in options.def. */
#ifndef TRAINHOOKS_OPTIONS_H
#define TRAINHOOKS_OPTIONS_H

#include "base.h"

TH_BEGIN_DECLARATIONS

/* Monotonic nanoseconds. Called on the loop's thread, and on those that mark spans. */
typedef int64_t (*th_clock)(void);

#define TH_FIELD_TEXT const char *
#define TH_FIELD_CHOICE const char *   /* one of the words of its TH_CHOICES */
#define TH_FIELD_CADENCE const char *  /* "100 steps", "2 epochs", "30s", "never" */
#define TH_FIELD_DURATION const char * /* "90s", "1h30m", "1-00:30:00" */
#define TH_FIELD_GOAL const char *     /* "min:eval/loss", "max:eval/accuracy" */
#define TH_FIELD_COUNT int64_t         /* at least 0, which is written TH_NONE */
#define TH_FIELD_SIZE int64_t          /* at least 1 */
#define TH_FIELD_REAL double
#define TH_FIELD_SWITCH int64_t /* on by default, and turned off with TH_NONE */
#define TH_FIELD_FLAG bool
#define TH_FIELD_COMM const struct th_comm *
#define TH_FIELD_CLOCK th_clock

struct th_comm;

typedef struct th_options { /* NOLINT(clang-analyzer-optin.performance.Padding): a fixed order */
    size_t size TH_ZERO;
#define TH_OPTION(name, type, fallback, help) TH_FIELD_##type name TH_ZERO;
#define TH_CHOICES(name, ...)
#include "options.def"
#undef TH_CHOICES
#undef TH_OPTION
} th_options;

#define TH_OPTIONS(...) TH_STRUCT(th_options, __VA_ARGS__)

/* The options in force, after defaults and the environment; valid until th_close. Here 0 is a true
 * zero, a number that nobody gave is TH_UNSET, such text is NULL, and a choice is in lower case. */
TH_API const th_options *th_get_options(const th_run *run);

/* The run folder as an absolute path; valid until th_close. For a run in a bucket it is this rank's
 * working copy. Any thread may call it. */
TH_API const char *th_folder(const th_run *run);

TH_END_DECLARATIONS
#endif
