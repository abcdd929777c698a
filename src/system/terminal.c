#include "system/terminal.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "system/clock.h"
#include "system/text.h"
#include "system/threads.h"

#define CLEAR_TO_END "\033[K"

#define MOST_UNWRITTEN_NOTICES 100

static atomic_bool live_line_shown;
static atomic_bool is_stalled;
static atomic_int unwritten_notices;

bool th_terminal_is_live(int file) {
    const char *kind = getenv("TERM");
    return isatty(file) && !(kind && strcmp(kind, "dumb") == 0);
}

bool th_terminal_has_colour(int file) {
    const char *no_colour = getenv("NO_COLOR");
    return th_terminal_is_live(file) && !(no_colour && no_colour[0]);
}

size_t th_terminal_width(int file) {
    struct winsize window;
    return ioctl(file, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

void th_add_printable(th_buffer *line, const char *text) {
    while (*text) {
        const unsigned char *bytes = (const unsigned char *)text;
        size_t length = th_utf8_length(text);
        bool high_control = length == 2 && bytes[0] == 0xC2 && bytes[1] < 0xA0;
        if (*text == '\n' || *text == '\t') {
            th_buffer_add_text(line, *text == '\n' ? "\\n" : "\\t");
            length = 1;
        } else if (length == 0 || high_control || bytes[0] < ' ' || bytes[0] == 0x7F) {
            th_buffer_print(line, "\\x%02x", bytes[0]);
            length = 1;
        } else {
            th_buffer_add(line, text, length);
        }
        text += length;
    }
}

size_t th_text_width(const char *text) {
    /* wcwidth would need the host's locale. Only characters of three bytes or more can be wide. */
    size_t width = 0;
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        width += (size_t)((*byte & 0xC0) != 0x80) + (size_t)(*byte >= 0xE0);
    }
    return width;
}

static void write_and_free(th_buffer *text) {
    for (size_t done = 0; done < text->length;) {
        ssize_t count = write(STDERR_FILENO, text->data + done, text->length - done);
        if (count < 0 && errno != EINTR) {
            break;
        }
        done += count > 0 ? (size_t)count : 0;
    }
    is_stalled = false;
    th_buffer_free(text);
}

void th_terminal_line(const char *text) {
    th_buffer line = {0};
    bool clear = atomic_exchange(&live_line_shown, false);
    th_buffer_print(&line, "%s%s\n", clear ? "\r" CLEAR_TO_END : "", text);
    write_and_free(&line);
}

void th_terminal_live_line(const char *text) {
    if (atomic_exchange(&live_line_shown, text[0] != '\0') || text[0]) {
        th_buffer line = {0};
        th_buffer_print(&line, "\r%s" CLEAR_TO_END, text);
        write_and_free(&line);
    }
}

void th_add_date(th_buffer *line, int64_t time_ns) {
    time_t moment = time_ns / TH_SECOND;
    struct tm local = {0};
    char date[32];
    localtime_r(&moment, &local);
    th_buffer_add(line, date, strftime(date, sizeof date, "%Y-%m-%d %H:%M:%S  ", &local));
}

static void *write_notice(void *text) {
    th_terminal_line(text);
    free(text);
    unwritten_notices--;
    return NULL;
}

/* A terminal can be paused, and a file's disk stuck, so the write gets a thread that can be left.
 * That thread also takes no SIGPIPE, which would end the job before its save. */
static void give_notice(const char *label, const char *text, int64_t patience_ns) {
    if (unwritten_notices >= MOST_UNWRITTEN_NOTICES) {
        return;
    }
    th_buffer line = {0};
    if (!th_terminal_is_live(STDERR_FILENO)) {
        th_add_date(&line, th_wall_ns());
    }
    th_buffer_print(&line, "trainhooks: %s: ", label);
    th_add_printable(&line, text);
    pthread_t thread;
    struct timespec until =
        th_timespec(th_wall_ns() + (is_stalled && unwritten_notices > 0 ? 0 : patience_ns));
    if (!line.data) {
        return;
    }
    th_buffer_text(&line);
    unwritten_notices++;
    if (!th_start_thread(&thread, write_notice, line.data, &(th_error){""})) {
        write_notice(line.data);
    } else if (pthread_timedjoin_np(thread, NULL, &until) != 0) {
        is_stalled = unwritten_notices > 0;
        pthread_detach(thread);
    }
}

void th_terminal_notice(const char *label, const char *text) {
    give_notice(label, text, 2 * TH_SECOND);
}

void th_deliver_error(const th_error *error, th_error *destination) {
    if (destination) {
        *destination = *error;
    } else {
        give_notice("error", error->message, 30 * TH_SECOND);
    }
}
