/* Kept state, as Python sees it. */
#ifndef TH_PYTHON_STATE_H
#define TH_PYTHON_STATE_H

#include "core.h"

/* A tensor as (name, dtype, shape, data). Takes over `data`. */
PyObject *tensor_object(const th_tensor *tensor, PyObject *data);

METHOD(core_add_provider);
METHOD(core_read_checkpoint);

#endif
