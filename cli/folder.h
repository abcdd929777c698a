/* What a run folder says of its job. Only the two requests write anything. */
#ifndef TH_CLI_FOLDER_H
#define TH_CLI_FOLDER_H

#include "command.h"
#include "formats/protobuf.h"
#include "formats/status.h"
#include "system/json.h"

#define SUPERVISOR_FOLDER ".supervisor"

/* As status.json has it, but with the state "dead" for a job that died while running. */
bool read_run_status(const char *folder, th_status *status, th_error *error);

static inline bool is_in_state(const th_status *status, const char *state) {
    return strcmp(status->launch.state, state) == 0;
}

/* Fails, with a message, unless it is a folder. */
bool require_folder(const char *folder, th_error *error);

/* A line of dllogger.json as a new object, or NULL if it is damaged. */
json_t *parse_log_line(th_slice line);

/* Makes an empty request file. */
bool request(const char *folder, const char *name, th_error *error);

/* Such as "1200/5000", "76,012 samples/s" and "0.8937 (eval/accuracy)"; "-" where unknown. */
void add_steps(th_buffer *text, const th_status *status);
void add_rate(th_buffer *text, const th_status *status);
void add_time_left(th_buffer *text, const th_status *status);
void add_best(th_buffer *text, const th_status *status);

#endif
