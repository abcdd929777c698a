/* Hooks, sinks, gauges and communicators that are Python objects.
 *
 * Each is an adapter from the Python files, whose methods catch their own exceptions. */
#include "callbacks.h"

PyObject *call_adapter(void *adapter, const char *method, const char *format, ...) {
    va_list list;
    va_start(list, format);
    PyObject *arguments = Py_VaBuildValue(format, list);
    va_end(list);
    PyObject *function = arguments ? PyObject_GetAttrString(adapter, method) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    if (!result) {
        PyErr_WriteUnraisable(adapter);
    }
    return result;
}

bool hold(PyObject *self, PyObject *adapter) {
    return PyList_Append(((core *)self)->held, adapter) == 0;
}

static void let_go(void *adapter) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF((PyObject *)adapter);
    PyGILState_Release(state);
}

/* Takes the GIL, and sets `succeeded` if the adapter's method gave True. */
#define CALL(adapter, ...)                                                                         \
    PyGILState_STATE state = PyGILState_Ensure();                                                  \
    PyObject *result = call_adapter(adapter, __VA_ARGS__);                                         \
    bool succeeded = result == Py_True;                                                            \
    Py_XDECREF(result);                                                                            \
    PyGILState_Release(state)

static void call_hook(th_run *run, void *adapter, const char *callback, int outcome) {
    CALL(adapter, "call", "(si)", callback, outcome);
    if (!succeeded) {
        th_fail(run, "a hook's %s failed", callback);
    }
}

static void begin(th_run *run, void *adapter) {
    call_hook(run, adapter, "begin", 0);
}

static void ready(th_run *run, void *adapter) {
    call_hook(run, adapter, "ready", 0);
}

static void before_step(th_run *run, void *adapter) {
    call_hook(run, adapter, "before_step", 0);
}

static void after_step(th_run *run, void *adapter) {
    call_hook(run, adapter, "after_step", 0);
}

static void end(th_run *run, void *adapter, th_outcome outcome) {
    call_hook(run, adapter, "end", (int)outcome);
}

METHOD(core_add_hook) {
    PyObject *adapter = NULL;
    th_hook hook = TH_HOOK(.begin = begin, .ready = ready, .end = end);
    int flags[4];
    if (!PyArg_ParseTuple(arguments, "Oszpppp", &adapter, &hook.name, &hook.every, &flags[0],
                          &flags[1], &flags[2], &flags[3]) ||
        !use_run(self) || !hold(self, adapter)) {
        return NULL;
    }
    hook.user = adapter;
    hook.before_step = flags[0] ? before_step : NULL;
    hook.after_step = flags[1] ? after_step : NULL;
    hook.at_ends = flags[2];
    hook.reporting = flags[3];
    th_add_hook(((core *)self)->run, &hook);
    Py_RETURN_NONE;
}

static PyObject *values_object(const th_record *record) {
    PyObject *values = PyDict_New();
    for (size_t i = 0; values && i < record->count; i++) {
        PyObject *number = PyFloat_FromDouble(record->values[i].value);
        if (!number || PyDict_SetItemString(values, record->values[i].metric->name, number) < 0) {
            Py_CLEAR(values);
        }
        Py_XDECREF(number);
    }
    return values;
}

static void write_record(void *adapter, const th_record *record) {
    static const char *const kinds[TH_RECORD_END + 1] = {[TH_RECORD_START] = "start",
                                                         [TH_RECORD_STEP] = "step",
                                                         [TH_RECORD_EPOCH] = "epoch",
                                                         [TH_RECORD_SUMMARY] = "summary",
                                                         [TH_RECORD_END] = "end"};
    if (record->kind <= TH_RECORD_END && kinds[record->kind]) {
        CALL(adapter, "write", "(sLLdN)", kinds[record->kind], (long long)record->step,
             (long long)record->epoch, (double)record->time_ns / 1e9, values_object(record));
        (void)succeeded;
    }
}

METHOD(core_add_sink) {
    PyObject *adapter = NULL;
    if (!PyArg_ParseTuple(arguments, "O", &adapter) || !use_run(self)) {
        return NULL;
    }
    /* Its own reference, which is never given up if its thread is left behind. */
    th_add_sink(((core *)self)->run,
                &TH_SINK(.user = Py_NewRef(adapter), .write = write_record, .close = let_go));
    Py_RETURN_NONE;
}

static void read_gauge(void *adapter, th_readings *readings) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *pairs = call_adapter(adapter, "read", "()");
    for (Py_ssize_t i = 0; pairs && i < PyList_Size(pairs); i++) {
        th_reading reading = TH_READING(.name = NULL);
        if (PyArg_ParseTuple(PyList_GetItem(pairs, i), "sd", &reading.name, &reading.value)) {
            th_add_reading(readings, &reading);
        }
        PyErr_Clear();
    }
    Py_XDECREF(pairs);
    PyGILState_Release(state);
}

METHOD(core_add_gauge) {
    PyObject *adapter = NULL;
    th_gauge gauge = TH_GAUGE(.read = read_gauge, .release = let_go);
    long long readings_averaged = 0;
    int on_console = 0;
    if (!PyArg_ParseTuple(arguments, "OszzLp", &adapter, &gauge.prefix, &gauge.query_every,
                          &gauge.log_every, &readings_averaged, &on_console) ||
        !use_run(self)) {
        return NULL;
    }
    gauge.user = Py_NewRef(adapter);
    gauge.window = readings_averaged;
    gauge.on_console = on_console;
    th_add_gauge(((core *)self)->run, &gauge);
    Py_RETURN_NONE;
}

PyObject *view_of(const void *data, size_t bytes) {
    return PyMemoryView_FromMemory(bytes > 0 ? (char *)data : "", (Py_ssize_t)bytes, PyBUF_WRITE);
}

/* Returns -1, with an exception, if the adapter doesn't say. */
static int number_of(PyObject *adapter, const char *name) {
    PyObject *value = PyObject_GetAttrString(adapter, name);
    int number = value ? (int)PyLong_AsLong(value) : -1;
    Py_XDECREF(value);
    return number;
}

static bool all_reduce(void *adapter, double *values, size_t count, th_reduction reduction) {
    CALL(adapter, "call", "(sNi)", "all_reduce", view_of(values, count * sizeof *values),
         reduction == TH_MAX);
    return succeeded;
}

static bool broadcast(void *adapter, void *data, size_t bytes, int root) {
    CALL(adapter, "call", "(sNi)", "broadcast", view_of(data, bytes), root);
    return succeeded;
}

static bool all_gather(void *adapter, const void *mine, void *all, size_t bytes) {
    CALL(adapter, "call", "(sNN)", "all_gather", view_of(mine, bytes),
         view_of(all, bytes * (size_t)number_of(adapter, "ranks")));
    return succeeded;
}

static bool gather(void *adapter, const void *mine, void *all, size_t bytes) {
    CALL(adapter, "call", "(sNN)", "gather", view_of(mine, bytes),
         view_of(all, all ? bytes * (size_t)number_of(adapter, "ranks") : 0));
    return succeeded;
}

bool make_comm(PyObject *object, th_comm *comm) {
    *comm = TH_COMM(.user = object, .all_reduce = all_reduce, .broadcast = broadcast,
                    .all_gather = all_gather, .gather = gather);
    comm->rank = number_of(object, "rank");
    comm->ranks = comm->rank >= 0 ? number_of(object, "ranks") : 0;
    return !PyErr_Occurred();
}
