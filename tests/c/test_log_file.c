/* A log's own bookkeeping, in orders of events that a whole program can't be made to take. */
#include <fcntl.h>

#include "harness.h"
#include "logs/marks.h"
#include "system/files.h"

static void add_line(th_log_file *log, const char *line) {
    th_buffer_add_text(&log->pending, line);
    th_log_file_added(log);
}

CASE(a_seal_does_not_hide_an_error_that_the_writer_was_told_of) {
    th_pulse pulse = {0};
    th_lease lease = {0};
    th_outputs outputs = {.folder = ".", .lease = &lease};
    th_log_mark mark;
    th_log_file log = {.pulse = &pulse};
    th_log_file_start(&log, &outputs, "log", th_read_whole_line);
    add_line(&log, "one\n");
    add_line(&log, "two\n");
    th_log_file_mark(&log, 1);

    int file = open("log", O_WRONLY);
    assert_true(th_close_file(file, th_write_at(file, "", 1, 5)));
    log.in_doubt = true; /* as after a write that reported this loss */
    th_seal_mark(&log, 1, &mark);
    add_line(&log, "three\n");
    th_log_file_close(&log);

    th_buffer text = {0};
    assert_true(th_read_file("log", 100, &text));
    assert_string_equal(th_buffer_text(&text), "one\nthree\n");
    assert_int_equal(outputs.tallies.dropped, 1);
    th_buffer_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_seal_does_not_hide_an_error_that_the_writer_was_told_of),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
