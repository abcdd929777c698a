/* Providers that are Python objects, and reading a checkpoint without a run. */
#include "state.h"

#include "callbacks.h"
#include "checkpoint/catalog.h"
#include "checkpoint/reader.h"
#include "system/memory.h"
#include "system/paths.h"
#include "system/text.h"

PyObject *tensor_object(const th_tensor *tensor, PyObject *data) {
    PyObject *shape = PyTuple_New(tensor->ndim);
    for (int i = 0; shape && i < tensor->ndim; i++) {
        PyTuple_SetItem(shape, i, PyLong_FromSize_t(tensor->shape[i]));
    }
    return Py_BuildValue("ssNN", tensor->name, th_dtype_name(tensor->dtype), shape, data);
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

/* An item is (name, dtype, shape, address), with the address 0 where Python must do the copy. */
static bool list_item(PyObject *item, th_listing *listing) {
    th_tensor tensor = TH_TENSOR(.name = NULL);
    const char *dtype = NULL;
    PyObject *shape = NULL;
    PyObject *address = NULL;
    if (!PyArg_ParseTuple(item, "ssO!O", &tensor.name, &dtype, &PyTuple_Type, &shape, &address)) {
        return false;
    }
    tensor.dtype = th_dtype_named(dtype);
    tensor.ndim = (int)PyTuple_Size(shape);
    tensor.data = PyLong_AsVoidPtr(address);
    for (int i = 0; i < tensor.ndim && i < TH_MAX_DIMENSIONS; i++) {
        tensor.shape[i] = PyLong_AsSize_t(PyTuple_GetItem(shape, i));
    }
    th_list(listing, &tensor);
    return !PyErr_Occurred();
}

static bool list_state(void *adapter, th_listing *listing, th_error *error) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *items = call_adapter(adapter, "list", "()");
    for (Py_ssize_t i = 0; items && PyList_Check(items) && i < PyList_Size(items); i++) {
        if (!list_item(PyList_GetItem(items, i), listing)) {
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
    if (tensor->data) {
        th_copy_past_cache(destination, tensor->data, bytes);
        return true;
    }
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok = went_well(
        call_adapter(adapter, "copy", "(sN)", tensor->name, view_of(destination, bytes)), error);
    PyGILState_Release(state);
    return ok;
}

static PyObject *lend(const th_tensor *tensors, size_t count) {
    PyObject *items = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; items && i < count; i++) {
        PyObject *item =
            tensor_object(&tensors[i], view_of(tensors[i].data, th_tensor_bytes(&tensors[i])));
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

static bool restore_state(void *adapter, const th_tensor *tensors, size_t count, th_error *error) {
    PyGILState_STATE state = PyGILState_Ensure();
    bool ok = went_well(call_adapter(adapter, "restore", "(N)", lend(tensors, count)), error);
    PyGILState_Release(state);
    return ok;
}

METHOD(core_add_provider) {
    PyObject *adapter = NULL;
    th_provider provider = TH_PROVIDER(.list = list_state, .copy = copy_tensor,
                                       .check = check_state, .restore = restore_state);
    int per_rank = 0;
    int training_only = 0;
    int scales_loss = 0;
    if (!PyArg_ParseTuple(arguments, "Osppp", &adapter, &provider.name, &per_rank, &training_only,
                          &scales_loss) ||
        !use_run(self) || !hold(self, adapter)) {
        return NULL;
    }
    provider.user = adapter;
    provider.per_rank = per_rank;
    provider.training_only = training_only;
    provider.scales_loss = scales_loss;
    th_provide(((core *)self)->run, &provider);
    Py_RETURN_NONE;
}

static bool open_checkpoint(const char *given, bool best, th_state_file *file, th_error *error) {
    th_path folder;
    if (!th_clean_path(given, &folder, error)) {
        return th_set_error(error, "the path is \"%.300s\": %s", given, error->message);
    }
    th_path path;
    th_checkpoint_reader reader = {0};
    bool ok = th_find_checkpoint(folder.text, best, &path, error) &&
              th_reader_open(&reader, path.text, TH_UNSET, error) == TH_SOUND &&
              th_reader_open_file(&reader, TH_SHARED_FILE, file, error) == TH_SOUND;
    th_reader_close(&reader);
    return ok;
}

static PyObject *make_room(th_state_file *file, const char *name) {
    PyObject *items = PyList_New(0);
    for (size_t i = 0; items && i < file->tensors.count; i++) {
        th_stored *stored = &file->tensors.items[i];
        th_tensor tensor = stored->tensor;
        tensor.name = th_name_below(name, tensor.name);
        if (!tensor.name) {
            continue;
        }
        PyObject *data = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)stored->bytes);
        stored->tensor.data = data ? PyByteArray_AsString(data) : NULL;
        PyObject *item = tensor_object(&tensor, data);
        if (!item || PyList_Append(items, item) < 0) {
            Py_CLEAR(items);
        }
        Py_XDECREF(item);
    }
    return items;
}

/* Returns the verified tensors of one name, each with a bytearray. */
METHOD(core_read_checkpoint) {
    (void)self;
    const char *path = NULL;
    const char *name = NULL;
    int best = 0;
    if (!PyArg_ParseTuple(arguments, "ysp", &path, &name, &best)) {
        return NULL;
    }
    th_state_file file = {.file = -1};
    th_error error;
    PyThreadState *state = PyEval_SaveThread();
    bool ok = open_checkpoint(path, best, &file, &error);
    PyEval_RestoreThread(state);
    PyObject *items = ok ? make_room(&file, name) : NULL;
    if (items && PyList_Size(items) == 0) {
        ok = th_set_error(&error,
                          "%s has nothing named \"%.300s\"; give the name that it was kept under",
                          file.path.text, name);
    } else if (items) {
        state = PyEval_SaveThread();
        ok = th_state_file_read(&file, false, &error) == TH_SOUND;
        PyEval_RestoreThread(state);
    }
    th_state_file_close(&file);
    if (!ok) {
        Py_XDECREF(items);
        return raise_error(&error);
    }
    return items;
}
