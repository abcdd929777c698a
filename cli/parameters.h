/* The options and hyperparameters that a run's launches recorded, and the steps they applied from.
 */
#ifndef TH_CLI_PARAMETERS_H
#define TH_CLI_PARAMETERS_H

#include "formats/protobuf.h"
#include "options/changes.h"
#include "system/json.h"

typedef enum parameter_group {
    OPTIONS,
    HYPERPARAMETERS,
    PARAMETER_GROUPS
} parameter_group;

/* The values that applied from one step until the next period's. */
typedef struct period {
    int64_t from_step;
    json_t *values;
} period;

/* Starts as {0}. */
typedef struct parameters {
    th_buffer periods[PARAMETER_GROUPS]; /* oldest first */
    th_buffer restarts;                  /* of int64_t: the steps that launches resumed from */
} parameters;

/* Takes in a PARAMETER line of dllogger.json, and masks the secrets in one that an earlier release
 * wrote. Returns false if it is damaged. */
bool add_parameter_line(parameters *self, th_slice line);

/* Reads all of dllogger.json. What can't be read is left out. */
parameters read_logged_parameters(const char *folder);

/* Reads only as much of the log as the newest checkpoint doesn't speak for, so earlier periods may
 * be missing. What can't be read is left out. */
parameters read_latest_parameters(const char *folder);

/* The last period's object, borrowed, or NULL. */
json_t *latest_values(const parameters *self, parameter_group group);

/* Adds a value for people, with every digit, or "-" for NULL. A text is cut after `most_bytes`. */
void add_parameter_text(th_buffer *text, const json_t *value, size_t most_bytes);

void free_parameters(parameters *self);

#endif
