/* trainhooks._core: the C API as it is, for the Python files to dress. It converts arguments and
 * manages lifetimes; only iterating and logging are whole here, because they must be fast.
 *
 * This file has the module, and the life of a run: open, log, close. */
#include "boundary.h"
#include "callbacks.h"
#include "calls.h"
#include "options.h"
#include "state.h"
#include "workers.h"

static METHOD(open_run) {
    core *own = (core *)self;
    PyObject *given = NULL;
    PyObject *communicator = NULL;
    PyObject *listed = NULL;
    th_options options = TH_OPTIONS(.dir = NULL);
    th_comm comm;
    if (!PyArg_ParseTuple(arguments, "O!OO!", &PyDict_Type, &given, &communicator, &PyDict_Type,
                          &listed) ||
        !read_options(given, &options) ||
        (communicator != Py_None && !make_comm(communicator, &comm))) {
        return NULL;
    }
    if (own->held) {
        return PyErr_Format(core_error, "a run can be opened once; make a new one");
    }
    own->listed = listed;
    own->held = Py_BuildValue("[OO]", communicator, own->listed);
    if (!own->held) {
        return NULL;
    }
    options.comm = communicator != Py_None ? &comm : NULL;
    th_error error;
    PyThreadState *state = begin_wait(self);
    th_run *run = th_open(&options, &error);
    end_wait(self, state);
    own->run = run;
    return run ? Py_NewRef(Py_None) : raise_error(&error);
}

/* Returns the exit code and the message of a failure. */
static METHOD(close_run) {
    (void)arguments;
    core *own = (core *)self;
    if (!use_run(self)) {
        return NULL;
    }
    if (own->waits > 0) {
        return PyErr_Format(core_error, "a hook can't close the run; call finish or stop");
    }
    th_error error = {""};
    own->closing = true;
    PyThreadState *state = begin_wait(self);
    int code = th_close(own->run, &error);
    end_wait(self, state);
    own->run = NULL;
    return Py_BuildValue("iN", code, text_object(error.message));
}

static METHOD(cut_off) {
    const char *reason = NULL;
    th_run *run = PyArg_ParseTuple(arguments, "s", &reason) ? share_run(self) : NULL;
    if (run) {
        th_end(run, TH_FAILED, TH_BY_LOST_WORKER, reason);
    }
    return run ? Py_NewRef(Py_None) : NULL;
}

static bool log_value(PyObject *self, PyObject *name, PyObject *value) {
    Py_ssize_t length = 0;
    const char *text = PyUnicode_Check(name) ? PyUnicode_AsUTF8AndSize(name, &length) : NULL;
    if (!text || strlen(text) != (size_t)length) {
        PyErr_Clear();
        PyErr_Format(PyExc_TypeError, "%R can't be a metric's name; use text such as 'loss'", name);
        return false;
    }
    if (!PyFloat_Check(value) && !PyLong_Check(value)) {
        PyObject *result = PyObject_CallMethod(self, "_log_other", "OO", name, value);
        Py_XDECREF(result);
        return result;
    }
    double number = PyFloat_AsDouble(value);
    th_run *run = number == -1 && PyErr_Occurred() ? NULL : use_run(self);
    if (run) {
        th_log(run, text, number);
    }
    return run;
}

static bool log_mapping(PyObject *self, PyObject *mapping) {
    PyObject *copy = PyDict_New();
    bool ok = copy && PyDict_Update(copy, mapping) == 0;
    PyObject *name = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t position = 0; ok && PyDict_Next(copy, &position, &name, &value);) {
        ok = log_value(self, name, value);
    }
    Py_XDECREF(copy);
    return ok;
}

static PyObject *log_values(PyObject *self, PyObject *const *values, Py_ssize_t count,
                            PyObject *names) {
    bool ok = true;
    if (count == 2) {
        ok = log_value(self, values[0], values[1]);
    } else if (count == 1 && PyObject_HasAttrString(values[0], "keys")) {
        ok = log_mapping(self, values[0]);
    } else if (count > 0) {
        return PyErr_Format(PyExc_TypeError,
                            "log takes names, as in log(loss=0.5) or log({'a/b': 1})");
    }
    Py_ssize_t named = names ? PyTuple_Size(names) : 0;
    for (Py_ssize_t i = 0; ok && i < named; i++) {
        ok = log_value(self, PyTuple_GetItem(names, i), values[count + i]);
    }
    return ok ? Py_NewRef(Py_None) : NULL;
}

static int visit_held(PyObject *self, visitproc visit, void *arg) {
    /* An open run's threads use them, unseen by the collector. */
    if (!((core *)self)->run) {
        Py_VISIT(((core *)self)->held);
    }
    Py_VISIT(Py_TYPE(self));
    return 0;
}

static void destroy(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    if (!((core *)self)->run) {
        Py_XDECREF(((core *)self)->held);
    }
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

static PyMethodDef own_methods[] = {
    {"log", (PyCFunction)(void (*)(void))log_values, METH_FASTCALL | METH_KEYWORDS,
     "log(loss=0.5, ...), log({'a/b': 1}) or log('a/b', 1): values for the open step.\n\n"
     "A value is a number, a tensor of one element, or a short sequence of numbers. One that is on "
     "a "
     "device is read only if it is wanted, so other steps don't wait for the device."},
    {"_open", open_run, METH_VARARGS, NULL},
    {"_close", close_run, METH_NOARGS, NULL},
    {"_cut_off", cut_off, METH_VARARGS, NULL},
    {"_options", core_options, METH_NOARGS, NULL},
    {"_count_batches", core_count_batches, METH_NOARGS, NULL},
    {"_advance", core_advance, METH_NOARGS, NULL},
    {"_begin_step", core_begin_step, METH_NOARGS, NULL},
    {"_end_step", core_end_step, METH_NOARGS, NULL},
    {"_goes_on", core_goes_on, METH_NOARGS, NULL},
    {"_restore_again", core_restore_again, METH_NOARGS, NULL},
    {"_break", core_break, METH_O, NULL},
    {"_add_hook", core_add_hook, METH_VARARGS, NULL},
    {"_add_provider", core_add_provider, METH_VARARGS, NULL},
    {"_fence", core_fence, METH_NOARGS, NULL},
    {"_add_sink", core_add_sink, METH_VARARGS, NULL},
    {"_add_gauge", core_add_gauge, METH_VARARGS, NULL},
    {0}};

static PyMethodDef functions[] = {{"where", core_where, METH_NOARGS, NULL},
                                  {"read", core_read, METH_VARARGS, NULL},
                                  {"allocate", core_allocate, METH_VARARGS, NULL},
                                  {"read_checkpoint", core_read_checkpoint, METH_VARARGS, NULL},
                                  {"is_address", core_is_address, METH_VARARGS, NULL},
                                  {"shield_worker", core_shield_worker, METH_VARARGS, NULL},
                                  {"stop_signals", core_stop_signals, METH_NOARGS, NULL},
                                  {0}};

/* Python's table of slots takes functions as plain pointers. */
#define SLOT(number, function)                                                                     \
    { number, __extension__(void *)(function) }

static PyType_Slot calls_slots[] = {SLOT(Py_tp_new, PyType_GenericNew),
                                    SLOT(Py_tp_dealloc, destroy),
                                    SLOT(Py_tp_traverse, visit_held),
                                    {Py_tp_methods, plain_methods},
                                    {0}};

static PyType_Slot core_slots[] = {
    SLOT(Py_tp_iter, PyObject_SelfIter), SLOT(Py_tp_iternext, core_next),
    SLOT(Py_tp_dealloc, destroy),        SLOT(Py_tp_traverse, visit_held),
    {Py_tp_methods, own_methods},        {0}};

#define FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC)
static PyType_Spec calls_spec = {"trainhooks._core.Calls", sizeof(core), 0, FLAGS, calls_slots};
static PyType_Spec core_spec = {"trainhooks._core.Core", sizeof(core), 0, FLAGS, core_slots};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "trainhooks._core", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) { /* NOLINT(bugprone-reserved-identifier): Python's name */
    PyObject *module = PyModule_Create(&definition);
    PyObject *calls = module ? PyType_FromSpec(&calls_spec) : NULL;
    PyObject *type = calls ? PyType_FromSpecWithBases(&core_spec, calls) : NULL;
    core_error =
        type ? PyErr_NewExceptionWithDoc("trainhooks.Error", "A failure, with the core's message.",
                                         PyExc_RuntimeError, NULL)
             : NULL;
    if (!core_error || PyModule_AddObjectRef(module, "Core", type) < 0 ||
        PyModule_AddObjectRef(module, "Error", core_error) < 0 ||
        PyModule_AddStringConstant(module, "version", th_version()) < 0) {
        Py_CLEAR(module);
    }
    Py_XDECREF(calls);
    Py_XDECREF(type);
    return module;
}
