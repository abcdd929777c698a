#include "options.h"

#include "options/table.h"

#define FIELD(type, option, options) (*(type *)(void *)((char *)(options) + (option)->offset))

static bool read_option(const char *name, PyObject *value, th_options *options) {
    const th_option *option = th_nearest_option(name);
    if (strcmp(option->name, name) != 0) {
        PyErr_Format(PyExc_TypeError, "%s is not an option; did you mean %s?", name, option->name);
        return false;
    }
    const char *text = NULL;
    if (!PyArg_Parse(value, "y", &text)) {
        return false;
    }
    if (th_option_is_string(option)) {
        FIELD(const char *, option, options) = text;
        return true;
    }
    th_error error;
    if (!th_option_set(option, options, text, &error)) {
        PyErr_Format(core_error, "option %s is \"%s\": %s", name, text, error.message);
        return false;
    }
    /* From the form of options in force to that of a program's. */
    if (option->type == TH_TYPE_COUNT || option->type == TH_TYPE_SIZE ||
        option->type == TH_TYPE_SWITCH) {
        int64_t count = FIELD(int64_t, option, options);
        int64_t unset =
            strcmp(name, "keep_every") == 0 ? TH_NONE : 0; /* or an earlier one would last */
        FIELD(int64_t, option, options) = count == 0 ? TH_NONE : count == TH_UNSET ? unset : count;
    }
    return true;
}

bool read_options(PyObject *given, th_options *options) {
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t position = 0; PyDict_Next(given, &position, &key, &value);) {
        const char *name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!name || !read_option(name, value, options)) {
            return false;
        }
    }
    return true;
}

METHOD(core_options) {
    (void)arguments;
    th_run *run = use_run(self);
    PyObject *all = run ? PyDict_New() : NULL;
    for (const th_option *option = th_option_table; all && option->name; option++) {
        th_buffer json = {0};
        bool is_set = th_option_json(option, th_get_options(run), &json);
        PyObject *value = text_object(is_set ? th_buffer_text(&json) : "null");
        if (!value ||
            (th_option_is_textual(option) && PyDict_SetItemString(all, option->name, value) < 0)) {
            Py_CLEAR(all);
        }
        Py_XDECREF(value);
        th_buffer_free(&json);
    }
    return all;
}
