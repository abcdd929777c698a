/* The options in force: the program's, then the environment's, checked as a whole. */
#ifndef TH_OPTIONS_SETTINGS_H
#define TH_OPTIONS_SETTINGS_H

#include <trainhooks/data.h>
#include <trainhooks/hook_support.h>
#include <trainhooks/options.h>

#include "formats/cadence.h"
#include "options/table.h"
#include "system/files.h"
#include "system/json.h"

typedef struct th_settings {
    th_options options;
    th_buffer overrides; /* "NAME=value" for each that the environment changed */
    th_buffer inherited; /* the same for each that an earlier launch set */
    th_buffer replaced;  /* of pointers: texts that others may still be reading */
    bool given[TH_MOST_OPTIONS];

    /* These follow from the options. */
    th_path folder; /* absolute, so that the program may change its directory */
    th_goal goal;
    th_sampler sampler;
    int64_t batch_share; /* this rank's samples in a whole step, or TH_UNSET */
    int64_t agree_every;
    int64_t disk_timeout_ns;
    bool saves;
    bool benchmark;
} th_settings;

/* `settings` starts as {0}. Free it whatever the result. */
bool th_settings_resolve(th_settings *settings, const th_options *given, int rank, int ranks,
                         th_error *error);

/* Whether the program, the environment or an earlier launch has set an option. */
bool th_is_given(const th_settings *settings, const char *name);

/* Changes a text or a count. The old text stays valid until th_settings_free. */
void th_settings_change(th_settings *settings, const char *name, const char *text);

/* What decides which checkpoints are kept lasts until it is set anew. `earlier` has the options
 * that a manifest remembers. */
void th_settings_inherit(th_settings *settings, const json_t *earlier);

/* Warns of each TRAINHOOKS_ variable that is no option. */
void th_warn_of_unknown_variables(void);

/* Adds a line for each option that all ranks must share. */
void th_settings_describe_shared(const th_settings *settings, th_buffer *lines);

/* An option's cadence, which was checked. NULL is "never". */
th_cadence th_cadence_of(const char *text);

void th_settings_free(th_settings *settings);

#endif
