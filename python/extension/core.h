/* The Python object that holds a run, and the rules for using it from several threads. */
#ifndef TH_PYTHON_CORE_H
#define TH_PYTHON_CORE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <pthread.h>
#include <string.h>

#include <trainhooks.h>
#include <trainhooks/hook_support.h>

typedef struct core {
    PyObject_HEAD th_run *run; /* NULL before it is opened and after it is closed */
    PyObject *held;            /* a list of the objects that the run calls back */
    PyObject *listed;          /* one of those: a dict of the tensors that providers have listed */
    int waits;                 /* calls in progress that have let go of the GIL */
    pthread_t waiter;          /* the thread that made them */
    bool closing;
    bool counts_batches; /* each step has the samples that the sampler gives it */
} core;

extern PyObject *core_error;

/* The run, or NULL with an exception if it is closed or another thread is inside it. */
th_run *use_run(PyObject *object);

/* For the calls that any thread may make. */
th_run *share_run(PyObject *object);

/* Put these around a call that may wait. */
PyThreadState *begin_wait(PyObject *object);
void end_wait(PyObject *self, PyThreadState *state);

/* Text from the core, which may have been cut in the middle of a character. */
PyObject *text_object(const char *text);
PyObject *raise_error(const th_error *error);

/* A function that Python calls. */
#define METHOD(name) PyObject *name(PyObject *self, PyObject *arguments)

#endif
