/* Takes the logs back to a checkpoint, so that the steps that are redone show once. */
#ifndef TH_SINKS_ROLLBACK_H
#define TH_SINKS_ROLLBACK_H

#include "formats/manifest.h"
#include "system/aside.h"

/* Sets aside every record past the checkpoint or, if that is NULL, the whole logs. Records about a
 * launch (its options, its summary) stay unless a step's record came before them. It can be killed
 * and repeated. */
bool th_roll_back_logs(const th_manifest *checkpoint, th_aside *aside, th_error *error);

#endif
