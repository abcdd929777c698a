/* Calling back into Python. All of these need the GIL. */
#ifndef TH_PYTHON_CALLBACKS_H
#define TH_PYTHON_CALLBACKS_H

#include "core.h"

/* `format` makes a tuple. Returns NULL, with no exception left set, if the method raised one. */
PyObject *call_adapter(void *adapter, const char *method, const char *format, ...);

/* Keeps an adapter alive for as long as the run. */
bool hold(PyObject *self, PyObject *adapter);

/* A writable view, which must not outlive the call that it is given to. */
PyObject *view_of(const void *data, size_t bytes);

/* Fills in a communicator that calls the methods of `object`. */
bool make_comm(PyObject *object, th_comm *comm);

METHOD(core_add_hook);
METHOD(core_add_sink);
METHOD(core_add_gauge);

#endif
