/* What the C tests share: a scratch folder, a fake clock, a sink that records, and stderr. */
#ifndef HARNESS_H
#define HARNESS_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include <trainhooks.h>
#include <trainhooks/hook_support.h>

/* So that no launcher or option of the outside is seen. */
int clear_environment(void **state);

/* Each test runs in a new, empty working directory, with the fake clock at zero. */
int enter_scratch(void **state);
int leave_scratch(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, enter_scratch, leave_scratch)
#define CASE(name) static void name(__attribute__((unused)) void **state)

/* Each thread has its own. */
int64_t fake_clock(void);
void pass_ms(double milliseconds);

/* Opens the folder "run" on the fake clock, and records what it writes in place of what the last
 * run did. */
#define OPEN(...) open_recorded(TH_OPTIONS(.dir = "run", .clock = fake_clock, __VA_ARGS__))
th_run *open_recorded(th_options options);

/* The message with which th_open refuses these options. */
#define REFUSAL(...) refusal_of(&TH_OPTIONS(.dir = "run", __VA_ARGS__))
const char *refusal_of(const th_options *options);

/* Closes, checks the exit code, and returns the message of a failure. */
const char *close_with(th_run *run, int code);

/* After th_close: a value in the record of that kind and step (or epoch), or ABSENT. */
#define ABSENT (-12345.0)
double recorded(th_record_kind kind, int64_t step, const char *name);
double summary(const char *name);

/* The steps of the records that have `name`, such as "2 4 6". */
const char *steps_with(th_record_kind kind, const char *name);
th_pace recorded_pace(int64_t step);

/* All that went to standard error in this test so far. */
const char *console(void);
int count_in(const char *text, const char *part);

/* The steps that have a checkpoint in "run", such as "2 4 6". */
const char *checkpoints(void);

void write_text(const char *path, const char *text);
void make_folder(const char *path);

void keep_number(th_run *run, const char *name, double *number);

void check_near(double value, double expected, double tolerance, const char *file, int line);
void check_has(const char *text, const char *part, const char *file, int line);
/* cmocka's fail_msg would print to the standard error that the test has captured. */
#define FAIL(format, ...) (print_message(format "\n", __VA_ARGS__), fail())
#define assert_near(value, expected) check_near(value, expected, 1e-9, __FILE__, __LINE__)
#define assert_within(value, expected, share) check_near(value, expected, share, __FILE__, __LINE__)
#define assert_has(text, part) check_has(text, part, __FILE__, __LINE__)

/* For property tests: the same numbers on every run. */
uint64_t next_random(uint64_t *seed);

#endif
