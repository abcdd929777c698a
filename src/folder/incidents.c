#include "folder/incidents.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "system/clock.h"
#include "system/files.h"
#include "system/terminal.h"
#include "system/text.h"

static const char *const codes[TH_UNKNOWN_INCIDENT] = {
    "\thook\t",           "\tsave_failed\t", "\tslow_rank\t", "\tlog_changed\t",
    "\treplay_differs\t", "\tchanged\t",     "\trank_left\t", "\tupload_failed\t"};

static void add_rank(th_buffer *text, const th_incidents *incidents) {
    if (incidents->ranks > 1) {
        th_buffer_print(text, "rank %d: ", incidents->rank);
    }
}

void th_give_warning(const th_incidents *incidents, const char *format, ...) {
    th_buffer text = {0};
    va_list arguments;
    va_start(arguments, format);
    add_rank(&text, incidents);
    th_buffer_print_list(&text, format, arguments);
    va_end(arguments);
    th_terminal_notice("warning", th_buffer_text(&text));
    th_buffer_free(&text);
}

void th_log_incident(const th_incidents *incidents, th_incident_code code, const char *text) {
    th_path folder = th_join(incidents->folder ? incidents->folder : "", TH_INCIDENT_FOLDER);
    if (!incidents->folder || !th_make_folder(folder.text)) {
        return;
    }
    char name[32];
    th_format(name, sizeof name, "rank-%05d.log", incidents->rank);
    th_buffer line = {0};
    th_add_date(&line, th_wall_ns());
    line.length -= line.failed ? 0 : strlen("  "); /* the console's gap after a date */
    th_buffer_print(&line, "%s%d\t", codes[code], incidents->ranks);
    add_rank(&line, incidents);
    th_add_printable(&line, text);
    th_buffer_add_text(&line, "\n");
    int file =
        open(th_join(folder.text, name).text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file >= 0) {
        th_close_file(file, write(file, line.data, line.length) >= 0);
    }
    th_buffer_free(&line);
}

void th_raise_incident(const th_incidents *incidents, th_incident_code code, const char *text) {
    th_give_warning(incidents, "%s", text);
    th_log_incident(incidents, code, text);
}

th_incident_code th_read_incident(th_slice line, long *ranks) {
    char start[96];
    th_format(start, sizeof start, "%.*s",
              (int)(line.length < sizeof start ? line.length : sizeof start), line.data);
    const char *field = start + strcspn(start, "\t");
    for (int code = 0; code < TH_UNKNOWN_INCIDENT; code++) {
        if (strncmp(field, codes[code], strlen(codes[code])) == 0) {
            *ranks = strtol(field + strlen(codes[code]), NULL, 10);
            return (th_incident_code)code;
        }
    }
    return TH_UNKNOWN_INCIDENT;
}
