/* Reading a run folder's status.json. logs/status_sink.c writes it. */
#ifndef TH_FOLDER_STATUS_FILE_H
#define TH_FOLDER_STATUS_FILE_H

#include "formats/status.h"
#include "system/clock.h"

/* A live job refreshes it this often, even in the middle of a long step. */
#define TH_HEARTBEAT_NS (10 * TH_SECOND)

bool th_read_status(const char *folder, th_status *status);

#endif
