/* What the commands share: their arguments, their messages and their exit codes. */
#ifndef TH_CLI_COMMAND_H
#define TH_CLI_COMMAND_H

#include <trainhooks.h>
#include <trainhooks/hook_support.h>

#include "system/files.h"
#include "system/text.h"

enum {
    EXIT_USAGE = 2,
    MOST_FLAGS = 8
};

typedef struct flag {
    const char *name;
    char letter;      /* or 0 */
    const char *noun; /* of its value, or NULL if it takes none */
    const char *help;
} flag;

typedef struct arguments {
    const char *values[MOST_FLAGS]; /* by the flag's place: NULL if it is absent */
    char **words;                   /* ends with NULL */
    int count;
} arguments;

/* What follows a command's flags. */
typedef enum operands {
    TAKES_COMMAND, /* a program and its arguments, at which the flags end */
    TAKES_ONE_FOLDER,
    TAKES_FOLDERS
} operands;

typedef struct command {
    const char *name;
    operands takes;
    const char *words; /* the operands as the help shows them, such as "DIR..." */
    const char *summary;
    const char *details;
    const char *example;
    flag flags[MOST_FLAGS];
    int (*run)(const arguments *given);
} command;

extern const command run_command;
extern const command stop_command;
extern const command save_command;
extern const command status_command;
extern const command watch_command;
extern const command report_command;
extern const command export_command;
extern const command send_command;
extern const command verify_command;
extern const command weights_command;
extern const command test_resume_command;

/* Each writes a line on standard error, with secrets masked. The first returns `code`. */
int complain(int code, const char *format, ...) TH_PRINTF(2, 3);
void tell(const char *label, const char *format, ...) TH_PRINTF(2, 3);

/* A line on standard output, made printable. */
void show(const char *format, ...) TH_PRINTF(1, 2);

/* These leave the result alone for an absent flag, and complain of a bad one. */
bool read_duration_flag(const char *name, const char *text, int64_t *nanoseconds);
bool read_count_flag(const char *name, const char *text, int64_t *count);

/* Cleans a path as a job would, and complains of a bad one. What exists under the very name that
 * was typed is never refused. */
bool read_path(const char *typed, th_path *path);

/* The program has nothing useful to do without memory, so these end it. */
void *allocate(size_t count, size_t size);
void require_memory(const th_buffer *buffer);

#endif
