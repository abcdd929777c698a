#include "incidents.h"

#include "folder/incidents.h"
#include "logs/log_reader.h"

static void count_in(const char *path, departures *found) {
    th_log_reader log;
    th_slice line;
    bool opened = th_log_reader_open(&log, path, 0);
    while (opened && th_read_line(&log, &line) == TH_READ_ITEM) {
        long ranks = 0;
        if (th_read_incident(line, &ranks) == TH_RANK_LEFT) {
            found->count++;
            found->ranks = ranks;
        }
    }
    th_log_reader_close(&log);
}

departures count_departures(const char *folder) {
    departures found = {0};
    th_path incidents = th_join(folder, TH_INCIDENT_FOLDER);
    th_names names;
    th_list_folder(incidents.text, &names);
    /* Rank 0's log comes last, since that rank is in every launch. */
    for (size_t i = names.count; i > 0; i--) {
        count_in(th_join(incidents.text, th_name_at(&names, i - 1)).text, &found);
    }
    th_names_free(&names);
    return found;
}
