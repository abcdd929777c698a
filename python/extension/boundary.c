#include "boundary.h"

#include "callbacks.h"

static th_run *run_outside_hooks(PyObject *self) {
    th_run *run = use_run(self);
    if (run && ((core *)self)->waits > 0) {
        PyErr_Format(core_error, "a hook can't take a step");
        return NULL;
    }
    return run;
}

/* What providers listed had to stay alive for a save, and must not pin memory after it. */
static void release_listed(core *own) {
    if (PyDict_Size(own->listed) > 0) {
        if (th_needs_fence(own->run)) {
            Py_XDECREF(call_adapter(own, "_guard_late_tensors", "()"));
        }
        PyDict_Clear(own->listed);
    }
}

/* Returns false with an exception set, or without one if the run has finished. */
static bool cross(PyObject *self, bool (*call)(th_run *run)) {
    core *own = (core *)self;
    th_run *run = run_outside_hooks(self);
    if (!run) {
        return false;
    }
    PyThreadState *state = begin_wait(self);
    bool goes_on = call(run);
    end_wait(self, state);
    release_listed(own);
    if (!goes_on) {
        Py_XDECREF(PyObject_CallMethod(self, "_end_loop", NULL));
    } else if (own->counts_batches && th_in_step(run)) {
        th_batch(run, NULL);
    }
    return goes_on;
}

static PyObject *answer(bool goes_on) {
    return !goes_on && PyErr_Occurred() ? NULL : PyBool_FromLong(goes_on);
}

/* Tensors that are copied late must be guarded before a hook of the next step can touch them. */
static bool next_unless_late(th_run *run) {
    return th_end_step(run) && (th_needs_fence(run) || th_begin_step(run));
}

PyObject *core_next(PyObject *self) {
    bool goes_on = cross(self, next_unless_late) &&
                   (th_in_step(((core *)self)->run) || cross(self, th_begin_step));
    return goes_on ? PyLong_FromLongLong(th_step(((core *)self)->run)) : NULL;
}

METHOD(core_advance) {
    (void)arguments;
    PyObject *step = core_next(self);
    return step || PyErr_Occurred() ? step : PyLong_FromLong(0);
}

METHOD(core_begin_step) {
    (void)arguments;
    return answer(cross(self, th_begin_step));
}

METHOD(core_end_step) {
    (void)arguments;
    return answer(cross(self, th_end_step));
}

METHOD(core_goes_on) {
    (void)arguments;
    return answer(cross(self, th_goes_on));
}

/* A failure is only a request, until the ranks have met. */
static bool restore_again_or_end(th_run *run) {
    return th_restore_again(run) || th_goes_on(run);
}

METHOD(core_restore_again) {
    (void)arguments;
    return answer(cross(self, restore_again_or_end));
}

METHOD(core_break) {
    long long loop = PyLong_AsLongLong(arguments);
    th_run *run = PyErr_Occurred() ? NULL : run_outside_hooks(self);
    if (!run) {
        return NULL;
    }
    PyThreadState *state = begin_wait(self);
    th_break(run, loop);
    end_wait(self, state);
    release_listed((core *)self);
    Py_RETURN_NONE;
}

METHOD(core_count_batches) {
    (void)arguments;
    ((core *)self)->counts_batches = true;
    Py_RETURN_NONE;
}
