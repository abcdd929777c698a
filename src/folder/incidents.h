/* Warnings, and incidents/rank-N.log, which keeps the serious ones. A line there has four fields,
 * parted by tabs: the date, a code, the number of ranks, and a sentence for people. */
#ifndef TH_FOLDER_INCIDENTS_H
#define TH_FOLDER_INCIDENTS_H

#include "formats/protobuf.h"

#define TH_INCIDENT_FOLDER "incidents"

typedef enum th_incident_code {
    TH_HOOK_INCIDENT,
    TH_SAVE_FAILED,
    TH_SLOW_RANK,
    TH_LOG_CHANGED,
    TH_REPLAY_DIFFERS,
    TH_PARAMETERS_CHANGED,
    TH_RANK_LEFT, /* it failed without the others, and lived to say so */
    TH_UPLOAD_FAILED,
    TH_UNKNOWN_INCIDENT
} th_incident_code;

/* Whose they are. Any thread may use it. */
typedef struct th_incidents {
    const char *folder; /* the run's, or NULL if nothing may be written there */
    int rank;
    int ranks;
} th_incidents;

/* A warning on standard error, with the rank in front where there are several. */
void th_give_warning(const th_incidents *incidents, const char *format, ...) TH_PRINTF(2, 3);

/* Adds the line to the log. A failing disk may lose it, so say it on standard error too. */
void th_log_incident(const th_incidents *incidents, th_incident_code code, const char *text);

/* Both of those. */
void th_raise_incident(const th_incidents *incidents, th_incident_code code, const char *text);

/* Reads the fields of a log's line. */
th_incident_code th_read_incident(th_slice line, long *ranks);

#endif
