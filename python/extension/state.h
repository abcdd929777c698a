/* Kept state, as Python sees it. */
#ifndef TH_PYTHON_STATE_H
#define TH_PYTHON_STATE_H

#include "core.h"

METHOD(core_add_provider);
METHOD(core_fence);
METHOD(core_read);
METHOD(core_allocate);
METHOD(core_read_checkpoint);
METHOD(core_is_address);

#endif
