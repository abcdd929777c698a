/* Providers that are Python objects, and reading a checkpoint without a run. */
#include "state.h"

#include "callbacks.h"
#include "checkpoint/extract.h"
#include "system/address.h"
#include "system/memory.h"
#include "system/paths.h"
#include "system/text.h"

#define SOURCE "trainhooks.source"

/* (name, dtype, shape, data, left out), where only a note has data. */
static PyObject *offered_object(const th_tensor *tensor) {
    PyObject *data =
        tensor->data ? view_of(tensor->data, th_tensor_bytes(tensor)) : Py_NewRef(Py_None);
    PyObject *shape = PyTuple_New(tensor->ndim);
    for (int i = 0; shape && i < tensor->ndim; i++) {
        PyTuple_SetItem(shape, i, PyLong_FromSize_t(tensor->shape[i]));
    }
    return Py_BuildValue("ssNNN", tensor->name, th_dtype_name(tensor->dtype), shape, data,
                         PyBool_FromLong(tensor->left_out));
}

/* An adapter's method gives a message in place of its result if it failed. Takes over the result.
 */
static bool went_well(PyObject *result, th_error *error) {
    bool failed = !result || PyUnicode_Check(result);
    const char *message = result && failed ? PyUnicode_AsUTF8AndSize(result, NULL) : NULL;
    if (failed) {
        PyErr_Clear();
        th_set_error(error, "%s", message ? message : "an exception that could not be raised");
    }
    Py_XDECREF(result);
    return !failed;
}

static bool read_sizes(PyObject *tuple, size_t *sizes) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple) && i < TH_MAX_DIMENSIONS; i++) {
        sizes[i] = PyLong_AsSize_t(PyTuple_GetItem(tuple, i));
    }
    return !PyErr_Occurred();
}

/* An item is (name, dtype, shape, global shape, offset, address, frozen, late). The address is 0
 * where Python must do the copy. */
static bool read_item(PyObject *item, th_tensor *tensor) {
    const char *dtype = NULL;
    PyObject *sizes[3] = {NULL};
    PyObject *address = NULL;
    int frozen = 0;
    int late = 0;
    *tensor = TH_TENSOR(.name = NULL);
    if (!PyArg_ParseTuple(item, "ssO!O!O!O|pp", &tensor->name, &dtype, &PyTuple_Type, &sizes[0],
                          &PyTuple_Type, &sizes[1], &PyTuple_Type, &sizes[2], &address, &frozen,
                          &late)) {
        return false;
    }
    tensor->dtype = th_dtype_named(dtype);
    tensor->ndim = (int)PyTuple_Size(sizes[0]);
    tensor->data = PyLong_AsVoidPtr(address);
    tensor->on_host = tensor->data;
    tensor->frozen = frozen;
    tensor->late = late;
    return read_sizes(sizes[0], tensor->shape) && read_sizes(sizes[1], tensor->global_shape) &&
           read_sizes(sizes[2], tensor->offset);
}

static bool list_state(void *adapter, th_listing *listing, th_error *error) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *items = call_adapter(adapter, "list", "()");
    for (Py_ssize_t i = 0; items && PyList_Check(items) && i < PyList_Size(items); i++) {
        th_tensor tensor;
        if (read_item(PyList_GetItem(items, i), &tensor)) {
            th_list(listing, &tensor);
        } else {
            Py_CLEAR(items);
        }
    }
    bool ok = went_well(items, error);
    PyGILState_Release(state);
    return ok;
}

static bool copy_tensor(void *adapter, const th_tensor *tensor, void *destination,
                        th_error *error) {
    size_t bytes = th_tensor_bytes(tensor);
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok = went_well(
        call_adapter(adapter, "copy", "(sN)", tensor->name, view_of(destination, bytes)), error);
    PyGILState_Release(state);
    return ok;
}

static PyObject *lend(const th_tensor *tensors, size_t count) {
    PyObject *items = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; items && i < count; i++) {
        PyObject *item = offered_object(&tensors[i]);
        if (!item || PyList_SetItem(items, (Py_ssize_t)i, item) < 0) {
            Py_CLEAR(items);
        }
    }
    return items;
}

static bool check_state(void *adapter, const th_tensor *tensors, size_t count, th_origin origin,
                        th_error *error) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok =
        went_well(call_adapter(adapter, "check", "(Ni)", lend(tensors, count), (int)origin), error);
    PyGILState_Release(state);
    return ok;
}

/* The adapter has kept what `check` gave it, so these two pass no tensors. */
static bool read_state(void *adapter, th_source *source, const th_tensor *tensors, size_t count,
                       th_error *error) {
    (void)tensors;
    (void)count;
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok =
        went_well(call_adapter(adapter, "read", "(N)", PyCapsule_New(source, SOURCE, NULL)), error);
    PyGILState_Release(state);
    return ok;
}

static bool restore_state(void *adapter, const th_tensor *tensors, size_t count, th_error *error) {
    (void)tensors;
    (void)count;
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok = went_well(call_adapter(adapter, "restore", "()"), error);
    PyGILState_Release(state);
    return ok;
}

METHOD(core_add_provider) {
    PyObject *adapter = NULL;
    th_provider provider =
        TH_PROVIDER(.list = list_state, .copy = copy_tensor, .check = check_state,
                    .read = read_state, .restore = restore_state);
    int per_rank = 0;
    int training_only = 0;
    int scales_loss = 0;
    int rescaling = 0;
    if (!PyArg_ParseTuple(arguments, "Ospppi", &adapter, &provider.name, &per_rank, &training_only,
                          &scales_loss, &rescaling) ||
        !use_run(self) || !hold(self, adapter)) {
        return NULL;
    }
    provider.user = adapter;
    provider.per_rank = per_rank;
    provider.training_only = training_only;
    provider.scales_loss = scales_loss;
    provider.rescaling = (th_rescaling)rescaling;
    th_provide(((core *)self)->run, &provider);
    Py_RETURN_NONE;
}

METHOD(core_fence) {
    (void)arguments;
    th_run *run = share_run(self);
    if (run && th_needs_fence(run) && (run = use_run(self))) {
        PyThreadState *state = begin_wait(self);
        th_fence(run);
        end_wait(self, state);
    }
    return run ? Py_NewRef(Py_None) : NULL;
}

/* th_read, for a list of items. A second list says of each whether its memory is still untouched.
 */
METHOD(core_read) {
    (void)self;
    PyObject *capsule = NULL;
    PyObject *items = NULL;
    PyObject *are_new = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!O!", &capsule, &PyList_Type, &items, &PyList_Type,
                          &are_new)) {
        return NULL;
    }
    th_source *source = PyCapsule_GetPointer(capsule, SOURCE);
    size_t count = (size_t)PyList_Size(items);
    th_tensor *parts = PyMem_Calloc(count + 1, sizeof *parts);
    bool ok = source && (parts || PyErr_NoMemory());
    for (size_t i = 0; ok && parts && i < count; i++) {
        ok = read_item(PyList_GetItem(items, (Py_ssize_t)i), &parts[i]);
        if (ok && PyList_GetItem(are_new, (Py_ssize_t)i) == Py_True) {
            th_prefer_huge_pages(parts[i].data, th_tensor_bytes(&parts[i]));
        }
    }
    if (ok) {
        th_error error;
        PyThreadState *state = PyEval_SaveThread();
        ok = th_read(source, parts, count, &error);
        PyEval_RestoreThread(state);
        ok = ok || raise_error(&error);
    }
    PyMem_Free(parts);
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* A bytearray that is not cleared first, and its address. */
METHOD(core_allocate) {
    (void)self;
    Py_ssize_t bytes = 0;
    PyObject *data = PyArg_ParseTuple(arguments, "n", &bytes)
                         ? PyByteArray_FromStringAndSize(NULL, bytes)
                         : NULL;
    return data ? Py_BuildValue("NN", data, PyLong_FromVoidPtr(PyByteArray_AsString(data))) : NULL;
}

METHOD(core_is_address) {
    (void)self;
    const char *path = NULL;
    return PyArg_ParseTuple(arguments, "y", &path) ? PyBool_FromLong(th_is_address(path)) : NULL;
}

/* Returns what `take` makes of the tensors of one name, and their source. */
METHOD(core_read_checkpoint) {
    (void)self;
    const char *path = NULL;
    const char *name = NULL;
    int best = 0;
    PyObject *take = NULL;
    if (!PyArg_ParseTuple(arguments, "yspO", &path, &name, &best, &take)) {
        return NULL;
    }
    th_extract extract = {0};
    th_path folder;
    th_error error;
    PyThreadState *state = PyEval_SaveThread();
    bool is_address = th_is_address(path);
    bool ok = is_address || th_clean_path(path, &folder, &error)
                  ? th_extract_open(&extract, is_address ? path : folder.text, best, name, &error)
                  : th_set_error(&error, "the path is \"%.300s\": %s", path, error.message);
    PyEval_RestoreThread(state);
    const th_buffer *tensors = &extract.offer.tensors;
    PyObject *result = ok ? PyObject_CallFunction(take, "NN",
                                                  lend(TH_ITEMS(th_tensor, *tensors),
                                                       TH_ITEM_COUNT(th_tensor, *tensors)),
                                                  PyCapsule_New(&extract.source, SOURCE, NULL))
                          : raise_error(&error);
    th_extract_close(&extract);
    return result;
}
