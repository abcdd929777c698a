/* Signals in a data loader's worker processes. */
#ifndef TH_PYTHON_WORKERS_H
#define TH_PYTHON_WORKERS_H

#include "core.h"

METHOD(core_shield_worker);
METHOD(core_stop_signals);

#endif
