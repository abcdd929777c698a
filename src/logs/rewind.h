/* Takes the logs back to a checkpoint, so that the steps that are redone show once. */
#ifndef TH_LOGS_REWIND_H
#define TH_LOGS_REWIND_H

#include "folder/superseded.h"
#include "formats/manifest.h"

/* Sets aside every record past the checkpoint or, if that is NULL, the whole logs. Records about a
 * launch (its options, its summary) stay unless a step's record came before them. It can be killed
 * and repeated. */
bool th_rewind_logs(const th_resume_point *checkpoint, th_superseded *superseded, th_error *error);

#endif
