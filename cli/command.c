#include "command.h"

#include <stdio.h>
#include <stdlib.h>

#include "addresses.h"
#include "formats/cadence.h"
#include "formats/secrets.h"
#include "system/address.h"
#include "system/paths.h"
#include "system/terminal.h"

static void notify(const char *label, const char *format, va_list list) {
    th_buffer text = {0};
    th_buffer masked = {0};
    th_buffer_print_list(&text, format, list);
    th_add_masked(&masked, text.length < PATH_MAX ? with_addresses(th_buffer_text(&text)).text
                                                  : th_buffer_text(&text));
    fflush(stdout);
    th_terminal_notice(label, th_buffer_text(&masked));
    th_buffer_free(&masked);
    th_buffer_free(&text);
}

int complain(int code, const char *format, ...) {
    va_list list;
    va_start(list, format);
    notify("error", format, list);
    va_end(list);
    return code;
}

void tell(const char *label, const char *format, ...) {
    va_list list;
    va_start(list, format);
    notify(label, format, list);
    va_end(list);
}

void show(const char *format, ...) {
    th_buffer text = {0};
    th_buffer printable = {0};
    va_list list;
    va_start(list, format);
    th_buffer_print_list(&text, format, list);
    va_end(list);
    th_add_printable(&printable, text.length < PATH_MAX ? with_addresses(th_buffer_text(&text)).text
                                                        : th_buffer_text(&text));
    puts(th_buffer_text(&printable));
    fflush(stdout);
    th_buffer_free(&text);
    th_buffer_free(&printable);
}

bool read_duration_flag(const char *name, const char *text, int64_t *nanoseconds) {
    th_error error;
    if (text && th_means_never(text)) {
        *nanoseconds = INT64_MAX / 2;
        return true;
    }
    return !text || th_read_duration(text, nanoseconds, &error) ||
           complain(false, "--%s is \"%s\": %s", name, text, error.message);
}

bool read_count_flag(const char *name, const char *text, int64_t *count) {
    th_error error;
    return !text || th_read_count(text, TH_MAX_COUNT, count, &error) ||
           complain(false, "--%s is \"%s\": %s", name, text, error.message);
}

bool read_path(const char *typed, th_path *path) {
    th_error error;
    if (th_is_address(typed)) {
        return complain(false, "\"%s\" is an address, and only a path on a disk will do here",
                        typed);
    }
    if (th_clean_path(typed, path, &error)) {
        return true;
    }
    th_format(path->text, sizeof path->text, "%s", typed);
    return th_exists(typed) || complain(false, "the path \"%s\": %s", typed, error.message);
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + !count, size);
    if (!memory) {
        exit(complain(EXIT_FAILURE, "out of memory"));
    }
    return memory;
}

void require_memory(const th_buffer *buffer) {
    if (buffer->failed) {
        exit(complain(EXIT_FAILURE, "out of memory"));
    }
}
