/* The run's parameters: its options, and the hyperparameters that the program adds. */
#ifndef TH_OPTIONS_PARAMETERS_H
#define TH_OPTIONS_PARAMETERS_H

#include <trainhooks/options.h>

#include "system/json.h"

/* Starts as {0}. Values are kept as JSON text, since Jansson would write 0.1 as
 * 0.10000000000000001.
 */
typedef struct th_parameters {
    json_t *texts;
} th_parameters;

/* `json` is a JSON value, and is freed. */
bool th_set_parameter(th_parameters *parameters, const char *name, th_buffer *json,
                      th_error *error);

/* Adds a JSON object of the options, the members of `launch`, and the hyperparameters. */
void th_add_parameters(th_buffer *text, const th_parameters *parameters, const th_options *options,
                       json_t *launch);

#endif
