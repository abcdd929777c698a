#include "calls.h"

#include "formats/roles.h"

/* Parses the arguments, and leaves the function unless the run may be used. */
#define TAKE(access, ...)                                                                          \
    th_run *run = PyArg_ParseTuple(arguments, __VA_ARGS__) ? access(self) : NULL;                  \
    if (!run) {                                                                                    \
        return NULL;                                                                               \
    }

/* Any call that posts a record can wait for the queue, and a collective for the other ranks. */
#define WAITING(statement)                                                                         \
    do {                                                                                           \
        PyThreadState *state = begin_wait(self);                                                   \
        statement;                                                                                 \
        end_wait(self, state);                                                                     \
    } while (0)

#define ACTION(name, function)                                                                     \
    static METHOD(name) {                                                                          \
        TAKE(use_run, "")                                                                          \
        WAITING(function(run));                                                                    \
        Py_RETURN_NONE;                                                                            \
    }

#define QUESTION(name, function)                                                                   \
    static METHOD(name) {                                                                          \
        TAKE(use_run, "")                                                                          \
        bool answer = false;                                                                       \
        WAITING(answer = function(run));                                                           \
        return PyBool_FromLong(answer);                                                            \
    }

#define WITH_TEXT(name, access, function)                                                          \
    static METHOD(name) {                                                                          \
        const char *text = NULL;                                                                   \
        TAKE(access, "z", &text)                                                                   \
        function(run, text);                                                                       \
        Py_RETURN_NONE;                                                                            \
    }

#define WITH_NUMBER(name, function)                                                                \
    static METHOD(name) {                                                                          \
        const char *text = NULL;                                                                   \
        double number = 0;                                                                         \
        TAKE(use_run, "sd", &text, &number)                                                        \
        function(run, text, number);                                                               \
        Py_RETURN_NONE;                                                                            \
    }

#define WITH_TWO_NUMBERS(name, function)                                                           \
    static METHOD(name) {                                                                          \
        const char *text = NULL;                                                                   \
        double first = 0;                                                                          \
        double second = 0;                                                                         \
        TAKE(use_run, "sdd", &text, &first, &second)                                               \
        function(run, text, first, second);                                                        \
        Py_RETURN_NONE;                                                                            \
    }

#define WITH_BYTES(name, function, type)                                                           \
    static METHOD(name) {                                                                          \
        const char *text = NULL;                                                                   \
        const char *data = NULL;                                                                   \
        Py_ssize_t bytes = 0;                                                                      \
        TAKE(use_run, "sy#", &text, &data, &bytes)                                                 \
        WAITING(function(run, text, (const void *)data, (size_t)bytes / sizeof(type)));            \
        Py_RETURN_NONE;                                                                            \
    }

#define WITH_COUNT(name, function)                                                                 \
    static METHOD(name) {                                                                          \
        long long count = 0;                                                                       \
        TAKE(use_run, "L", &count)                                                                 \
        function(run, count);                                                                      \
        Py_RETURN_NONE;                                                                            \
    }

#define WITH_REASON(name, function)                                                                \
    static METHOD(name) {                                                                          \
        long long number = 0;                                                                      \
        const char *reason = NULL;                                                                 \
        TAKE(use_run, "Ls", &number, &reason)                                                      \
        function(run, number, reason);                                                             \
        Py_RETURN_NONE;                                                                            \
    }

static void fail_with(th_run *run, const char *reason) {
    th_fail(run, "%s", reason);
}

static void warn_with(th_run *run, const char *text) {
    th_warn(run, "%s", text);
}

/* clang-format off */
ACTION(end_of_input, th_end_of_input)
ACTION(eval_begin, th_eval_begin)
ACTION(eval_end, th_eval_end)
ACTION(samples_begin, th_samples_begin)
ACTION(samples_end, th_samples_end)
ACTION(work_begin, th_work_begin)
ACTION(work_end, th_work_end)
ACTION(own_epochs, th_own_epochs)
ACTION(end_epoch, th_end_epoch)
ACTION(withdraw_step, th_withdraw_step)
WITH_COUNT(set_step, th_set_step)
WITH_COUNT(expect_epoch_end, th_expect_epoch_end)
WITH_COUNT(count_batch, th_count_batch)
QUESTION(restore, th_restore)
QUESTION(stop_pending, th_stop_pending)
QUESTION(eval_wait, th_eval_wait)
WITH_TEXT(finish, share_run, th_finish)
WITH_TEXT(stop, share_run, th_stop)
WITH_TEXT(fail, share_run, fail_with)
WITH_TEXT(warn, share_run, warn_with)
WITH_TEXT(span_begin, share_run, th_span_begin)
WITH_TEXT(want, use_run, th_want)
WITH_NUMBER(eval_sum, th_eval_sum)
WITH_NUMBER(eval_set, th_eval_set)
WITH_NUMBER(parameter, th_parameter)
WITH_TWO_NUMBERS(eval_add, th_eval_add)
WITH_TWO_NUMBERS(eval_ratio, th_eval_ratio)
WITH_BYTES(log_vector, th_log_vector, double)
WITH_BYTES(histogram, th_histogram, float)
WITH_BYTES(image, th_image, char)
WITH_REASON(limit, th_limit)
WITH_REASON(deadline, th_deadline)

static METHOD(checkpoint) {
    /* clang-format on */
    TAKE(share_run, "")
    th_checkpoint(run);
    Py_RETURN_NONE;
}

static METHOD(span_end) {
    TAKE(share_run, "")
    th_span_end(run);
    Py_RETURN_NONE;
}

static METHOD(span_add) {
    const char *track = NULL;
    const char *name = NULL;
    long long start_ns = 0;
    long long duration_ns = 0;
    TAKE(share_run, "ssLL", &track, &name, &start_ns, &duration_ns)
    th_span_add(run, track, name, start_ns, duration_ns);
    Py_RETURN_NONE;
}

static METHOD(time_ns) {
    TAKE(share_run, "")
    return PyLong_FromLongLong(th_time_ns(run));
}

static METHOD(due) {
    int task = 0;
    TAKE(use_run, "i", &task)
    return PyBool_FromLong(th_due(run, (th_task)task));
}

static METHOD(wanted) {
    const char *name = NULL;
    TAKE(use_run, "s", &name)
    return PyBool_FromLong(th_wanted(run, name));
}

static METHOD(get) {
    const char *name = NULL;
    double value = 0;
    TAKE(use_run, "s", &name)
    return th_get(run, name, &value) ? PyFloat_FromDouble(value) : Py_NewRef(Py_None);
}

static METHOD(report) {
    const char *name = NULL;
    th_value value = {0};
    TAKE(use_run, "sd", &name, &value.value)
    value.metric = th_declare(run, &TH_METRIC(.name = name));
    th_report(run, &value, value.metric ? 1 : 0);
    Py_RETURN_NONE;
}

static METHOD(declare) {
    th_metric metric = TH_METRIC(.name = NULL);
    int reduction = 0;
    TAKE(use_run, "szzi", &metric.name, &metric.unit, &metric.format, &reduction)
    metric.reduction = (th_reduction)reduction;
    th_declare(run, &metric);
    Py_RETURN_NONE;
}

static METHOD(count) {
    long long samples = 0;
    long long tokens = 0;
    TAKE(use_run, "LL", &samples, &tokens)
    th_count(run, samples, tokens);
    Py_RETURN_NONE;
}

static METHOD(was_left) {
    long long loop = 0;
    TAKE(use_run, "L", &loop)
    return PyBool_FromLong(th_was_left(run, loop));
}

static METHOD(parameter_text) {
    const char *name = NULL;
    const char *value = NULL;
    TAKE(use_run, "sy", &name, &value)
    th_parameter_text(run, name, value);
    Py_RETURN_NONE;
}

static METHOD(text) {
    const char *name = NULL;
    const char *content = NULL;
    TAKE(use_run, "sy", &name, &content)
    WAITING(th_text(run, name, content));
    Py_RETURN_NONE;
}

static METHOD(print) {
    const char *line = NULL;
    TAKE(use_run, "y", &line)
    WAITING(th_print(run, "%s", line));
    Py_RETURN_NONE;
}

static METHOD(sample) {
    const char *parts[3] = {NULL};
    Py_ssize_t lengths[3];
    TAKE(use_run, "z#z#z#", &parts[0], &lengths[0], &parts[1], &lengths[1], &parts[2], &lengths[2])
    WAITING(th_sample(run, parts[0], parts[1], parts[2]));
    Py_RETURN_NONE;
}

static METHOD(eval_gather) {
    const char *data = NULL;
    Py_ssize_t bytes = 0;
    const th_part *parts = NULL;
    TAKE(use_run, "y#", &data, &bytes)
    WAITING(parts = th_eval_gather(run, data, (size_t)bytes));
    PyObject *list = parts ? PyList_New(th_ranks(run)) : Py_NewRef(Py_None);
    for (int rank = 0; parts && list && rank < th_ranks(run); rank++) {
        PyObject *part = PyBytes_FromStringAndSize(parts[rank].data, (Py_ssize_t)parts[rank].bytes);
        if (!part || PyList_SetItem(list, rank, part) < 0) {
            Py_CLEAR(list);
        }
    }
    return list;
}

static METHOD(shard) {
    long long rows = 0;
    TAKE(use_run, "L", &rows)
    th_range range = th_shard(run, rows);
    return Py_BuildValue("LL", (long long)range.begin, (long long)range.end);
}

static METHOD(progress) {
    TAKE(use_run, "")
    const th_progress *now = th_get_progress(run);
    return Py_BuildValue("LLLLLLL", (long long)now->step, (long long)now->epoch,
                         (long long)now->steps_per_epoch, (long long)now->last_step,
                         (long long)now->start_step, (long long)now->save_ns,
                         (long long)now->epochs_done);
}

/* As th_recall and then th_remember. The caller keeps the memory in place until the close. */
static METHOD(remember) {
    const char *key = NULL;
    Py_buffer memory;
    th_run *run = use_run(self);
    if (!run || !PyArg_ParseTuple(arguments, "sw*", &key, &memory)) {
        return NULL;
    }
    th_recall(run, key, memory.buf, (size_t)memory.len);
    th_remember(run, key, memory.buf, (size_t)memory.len);
    PyBuffer_Release(&memory);
    Py_RETURN_NONE;
}

static METHOD(has_values) {
    const th_value *values = NULL;
    TAKE(use_run, "")
    return PyBool_FromLong(th_get_all(run, &values) > 0);
}

/* Whether any step of this launch has logged one. */
static METHOD(has_loss) {
    th_value loss;
    TAKE(use_run, "")
    return PyBool_FromLong(th_get_latest(run, NULL, &loss, 1) > 0);
}

static METHOD(in_step) {
    TAKE(use_run, "")
    return PyBool_FromLong(th_in_step(run));
}

static METHOD(ending) {
    TAKE(use_run, "")
    const th_ending *decided = th_get_ending(run);
    return decided ? Py_BuildValue("iN", (int)decided->outcome, text_object(decided->reason))
                   : Py_NewRef(Py_None);
}

static METHOD(matches) {
    const char *list = NULL;
    const char *name = NULL;
    TAKE(share_run, "zs", &list, &name)
    return PyBool_FromLong(th_matches(list, name));
}

/* Whether a name is like that of a loss, and like that of a score. */
static METHOD(role) {
    const char *name = NULL;
    TAKE(share_run, "s", &name)
    th_role found = th_role_of(name);
    return Py_BuildValue("NN", PyBool_FromLong(found.as_loss), PyBool_FromLong(found.as_score));
}

static METHOD(guarded_metrics) {
    TAKE(use_run, "")
    const th_options *options = th_get_options(run);
    return Py_BuildValue("NN", text_object(options->loss_metric),
                         text_object(options->best_metric));
}

static METHOD(set_command) {
    const char *words = NULL;
    Py_ssize_t bytes = 0;
    TAKE(use_run, "y#", &words, &bytes)
    th_set_command(run, words, (size_t)bytes);
    Py_RETURN_NONE;
}

static PyObject *topology_object(const th_topology *found) {
    return Py_BuildValue("ssiiiiiiii", found->launcher, found->role, found->rank, found->ranks,
                         found->local_rank, found->local_ranks, found->hosts, found->gpus,
                         found->tpu_chips, (int)found->strategy);
}

static METHOD(where) {
    th_topology found = TH_TOPOLOGY();
    TAKE(use_run, "")
    th_where(run, &found, NULL);
    return topology_object(&found);
}

METHOD(core_where) {
    (void)self, (void)arguments;
    th_topology found = TH_TOPOLOGY();
    th_error error;
    PyThreadState *state = PyEval_SaveThread();
    bool ok = th_where(NULL, &found, &error);
    PyEval_RestoreThread(state);
    return ok ? topology_object(&found) : raise_error(&error);
}

/* Returns the indices as the bytes of 64-bit integers. */
static METHOD(batch) {
    long long step = 0;
    TAKE(share_run, "L", &step)
    const th_sampler *sampler = th_get_sampler(run);
    size_t size = th_sampler_batch(sampler, step, NULL);
    PyObject *indices = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(size * sizeof(int64_t)));
    if (indices) {
        th_sampler_batch(sampler, step, (int64_t *)(void *)PyBytes_AsString(indices));
    }
    return indices;
}

#define ROW(name)                                                                                  \
    { "_" #name, name, METH_VARARGS, NULL }

PyMethodDef plain_methods[] = {ROW(end_of_input),
                               ROW(eval_begin),
                               ROW(eval_end),
                               ROW(samples_begin),
                               ROW(samples_end),
                               ROW(work_begin),
                               ROW(work_end),
                               ROW(restore),
                               ROW(stop_pending),
                               ROW(eval_wait),
                               ROW(finish),
                               ROW(stop),
                               ROW(fail),
                               ROW(warn),
                               ROW(span_begin),
                               ROW(want),
                               ROW(eval_sum),
                               ROW(eval_set),
                               ROW(parameter),
                               ROW(eval_add),
                               ROW(eval_ratio),
                               ROW(log_vector),
                               ROW(histogram),
                               ROW(image),
                               ROW(limit),
                               ROW(deadline),
                               ROW(checkpoint),
                               ROW(span_end),
                               ROW(span_add),
                               ROW(time_ns),
                               ROW(due),
                               ROW(wanted),
                               ROW(get),
                               ROW(report),
                               ROW(declare),
                               ROW(count),
                               ROW(set_step),
                               ROW(parameter_text),
                               ROW(text),
                               ROW(print),
                               ROW(sample),
                               ROW(eval_gather),
                               ROW(shard),
                               ROW(progress),
                               ROW(in_step),
                               ROW(ending),
                               ROW(matches),
                               ROW(role),
                               ROW(guarded_metrics),
                               ROW(set_command),
                               ROW(where),
                               ROW(batch),
                               ROW(own_epochs),
                               ROW(end_epoch),
                               ROW(withdraw_step),
                               ROW(expect_epoch_end),
                               ROW(count_batch),
                               ROW(was_left),
                               ROW(remember),
                               ROW(has_values),
                               ROW(has_loss),
                               {0}};
