/* Keywords to options, and back, by the core's table. */
#ifndef TH_PYTHON_OPTIONS_H
#define TH_PYTHON_OPTIONS_H

#include "core.h"

/* A dict of option to value, whose strings the result borrows. */
bool read_options(PyObject *given, th_options *options);

/* Returns a dict of each option to its value as JSON text. */
METHOD(core_options);

#endif
