/* What a launch is run with: its options, the hyperparameters that the program adds, and its
 * command line. Secrets are masked on the way in. */
#ifndef TH_OPTIONS_PARAMETERS_H
#define TH_OPTIONS_PARAMETERS_H

#include <trainhooks/options.h>

#include "system/json.h"

/* Starts as {0}. */
typedef struct th_parameters {
    json_t *values;
    size_t bytes;
    char command[9]; /* a hash, in hexadecimal */
} th_parameters;

/* The value is `text` or, if that is NULL, `number`. */
bool th_set_parameter(th_parameters *parameters, const char *name, double number, const char *text,
                      th_error *error);

/* `words` is each followed by a zero. NULL stands for those of this process. */
void th_hash_command(th_parameters *parameters, const char *words, size_t bytes);

/* An object of the options that are set. */
json_t *th_describe_options(const th_options *options);

/* Adds a value, or an object of values, as JSON. Unlike Jansson, these write 0.1 as 0.1. */
void th_add_parameter_value(th_buffer *text, const json_t *value);
void th_add_parameters(th_buffer *text, json_t *values);

#endif
