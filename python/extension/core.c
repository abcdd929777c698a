#include "core.h"

PyObject *core_error;

PyObject *text_object(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

PyObject *raise_error(const th_error *error) {
    PyObject *message = text_object(error->message);
    if (message) {
        PyErr_SetObject(core_error, message);
        Py_DECREF(message);
    }
    return NULL;
}

static bool another_thread_waits(const core *self) {
    return self->waits > 0 && !pthread_equal(self->waiter, pthread_self());
}

th_run *share_run(PyObject *object) {
    core *self = (core *)object;
    if (!self->run || (self->closing && another_thread_waits(self))) {
        PyErr_SetString(core_error, "the run is closed; use it inside its `with` block");
        return NULL;
    }
    return self->run;
}

th_run *use_run(PyObject *object) {
    if (another_thread_waits((core *)object)) {
        PyErr_SetString(core_error, "another thread is using the run; only spans and requests may "
                                    "come from other threads");
        return NULL;
    }
    return share_run(object);
}

PyThreadState *begin_wait(PyObject *object) {
    core *self = (core *)object;
    self->waits++;
    self->waiter = pthread_self();
    return PyEval_SaveThread();
}

void end_wait(PyObject *self, PyThreadState *state) {
    PyEval_RestoreThread(state);
    ((core *)self)->waits--;
}
