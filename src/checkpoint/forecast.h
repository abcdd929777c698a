/* What a save will take, in room and in time. */
#ifndef TH_CHECKPOINT_FORECAST_H
#define TH_CHECKPOINT_FORECAST_H

#include "checkpoint/save.h"

/* Before the first step: proves that a checkpoint would fit, and gets its memory. Collective. */
bool th_check_room(th_saver *saver, th_error *error);

/* How long it would take to have a checkpoint of the present state on the disk. */
int64_t th_forecast_save_ns(const th_saver *saver);

#endif
