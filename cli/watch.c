/* trainhooks watch. */
#include <langinfo.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "addresses.h"
#include "folder.h"
#include "logs/outputs.h"
#include "system/terminal.h"
#include "watch_frame.h"

enum {
    METRIC_FLAG,
    ONCE_FLAG
};

static volatile sig_atomic_t leaving;
static volatile sig_atomic_t must_redraw;

static void record_signal(int number) {
    if (number == SIGWINCH || number == SIGCONT) {
        must_redraw = true;
    } else {
        leaving = true;
    }
}

static screen measure_screen(void) {
    struct winsize terminal_size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal_size);
    locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    bool unicode = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale) {
        freelocale(locale);
    }
    return (screen){th_terminal_width(STDOUT_FILENO),
                    terminal_size.ws_row > 0 ? terminal_size.ws_row : 24,
                    th_terminal_has_colour(STDOUT_FILENO), unicode};
}

/* A restart cuts the log, and may have written past the old end by now. So the log is read anew
 * once a new launch has reported its first step. */
static void catch_up(curves *data, double *launch) {
    const char *folder = data->reader.folder;
    th_status status;
    refresh_now_and_then(folder, &(th_error){""}); /* an outage leaves the last picture */
    th_read_status(folder, &status);
    double current = status.pace.step_seconds >= 0 ? status.started : -status.started;
    if (current != *launch) {
        *launch = current;
        free_curves(data);
        start_curves(data, folder);
    }
    data->reader.quiet = true;
    read_new_lines(&data->reader);
}

/* Sends only the lines that changed, which keeps it light over ssh. */
static void update_screen(const char *frame, const char *shown, size_t rows) {
    for (size_t row = 1; row <= rows && (*frame || *shown); row++) {
        size_t length = strcspn(frame, "\n");
        size_t shown_length = strcspn(shown, "\n");
        if (length != shown_length || memcmp(frame, shown, length) != 0) {
            printf("\033[%zuH%.*s\033[K", row, (int)length, frame);
        }
        frame += length + (frame[length] != '\0');
        shown += shown_length + (shown[shown_length] != '\0');
    }
    fflush(stdout);
}

static void wait_for_key(bool has_keys) {
    char key = 0;
    if (poll(&(struct pollfd){has_keys ? STDIN_FILENO : -1, POLLIN, 0}, 1, 1000) > 0 &&
        (read(STDIN_FILENO, &key, 1) <= 0 || th_lower(key) == 'q')) {
        leaving = true;
    }
}

static void follow(curves *data, const char *metric, double *launch) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH, SIGCONT};
    for (size_t i = 0; i < TH_COUNT_OF(numbers); i++) {
        sigaction(numbers[i], &(struct sigaction){.sa_handler = record_signal}, NULL);
    }
    struct termios before;
    bool has_keys = tcgetattr(STDIN_FILENO, &before) == 0;
    if (has_keys) {
        struct termios raw = before;
        raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    printf("\033[?1049h\033[?25l");
    th_buffer shown = {0};
    for (must_redraw = true; !leaving; wait_for_key(has_keys)) {
        th_buffer frame = {0};
        screen size = measure_screen();
        if (must_redraw) {
            must_redraw = false;
            shown.length = 0;
            printf("\033[2J");
        }
        catch_up(data, launch);
        draw_frame(&frame, size, data, metric);
        update_screen(th_buffer_text(&frame), th_buffer_text(&shown), size.rows);
        th_buffer_free(&shown);
        shown = frame;
    }
    printf("\033[?25h\033[?1049l");
    if (has_keys) {
        tcsetattr(STDIN_FILENO, TCSANOW, &before);
    }
    th_buffer_free(&shown);
}

static int run(const arguments *given) {
    const char *folder = given->words[0];
    bool live = !given->values[ONCE_FLAG] && th_terminal_is_live(STDOUT_FILENO);
    th_status status;
    th_error error;
    /* A live view can wait for a job that has yet to start. */
    if (live ? !require_folder(folder, &error) : !read_run_status(folder, &status, &error)) {
        return complain(EXIT_FAILURE, "%s", error.message);
    }
    curves data;
    double launch = 0;
    start_curves(&data, folder);
    if (live) {
        follow(&data, given->values[METRIC_FLAG], &launch);
    } else {
        th_buffer frame = {0};
        catch_up(&data, &launch);
        draw_frame(&frame, measure_screen(), &data, given->values[METRIC_FLAG]);
        fputs(th_buffer_text(&frame), stdout);
        th_buffer_free(&frame);
    }
    free_curves(&data);
    return EXIT_SUCCESS;
}

const command watch_command = {
    .name = "watch",
    .takes = TAKES_ONE_FOLDER,
    .words = "DIR",
    .summary = "Follow a run in the terminal",
    .details =
        "It shows a chart of the loss, the speed, the checkpoints and the GPUs. Leave with q.",
    .example = "trainhooks watch runs/mlp",
    .flags = {{"metric", 'm', "NAME", "chart this in place of the loss"},
              {"once", 0, NULL, "print one screen and return, as in a pipe"}},
    .run = run};
