/* The methods and functions that are one call of the C API each. */
#ifndef TH_PYTHON_CALLS_H
#define TH_PYTHON_CALLS_H

#include "core.h"

extern PyMethodDef plain_methods[];

METHOD(core_where);

#endif
