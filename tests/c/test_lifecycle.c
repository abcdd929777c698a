/* The order of hooks. It is that of TensorFlow's session hooks, except that `end` always runs. */
#include "harness.h"
#include "system/buffer.h"

static th_buffer calls;
static const char *trigger;
static bool trigger_fails;

static void note(th_run *run, const char *hook, const char *callback) {
    char call[32];
    snprintf(call, sizeof call, "%s.%s", hook, callback);
    bool stopping = th_stop_pending(run) && strstr(callback, "step");
    th_buffer_print(&calls, "%s%s ", call, stopping ? "*" : "");
    if (strcmp(call, trigger) == 0 && trigger_fails) {
        th_fail(run, "planted");
    } else if (strcmp(call, trigger) == 0) {
        th_stop(run, "planted");
    }
}

static void begin(th_run *run, void *name) {
    note(run, name, "begin");
}

static void ready(th_run *run, void *name) {
    note(run, name, "ready");
}

static void before_step(th_run *run, void *name) {
    note(run, name, "before_step");
}

static void after_step(th_run *run, void *name) {
    note(run, name, "after_step");
}

static void end(th_run *run, void *name, th_outcome outcome) {
    char callback[16];
    snprintf(callback, sizeof callback, "end%d", (int)outcome);
    note(run, name, callback);
}

/* A star marks a hook that sees the stop already requested. */
static void expect(const char *where, bool fails, int code, const char *expected) {
    static char *const names[] = {"A", "B", "C"};
    trigger = where;
    trigger_fails = fails;
    th_run *run = OPEN(.max_steps = 2, .checkpoint_every = "never");
    for (size_t i = 0; i < 3; i++) {
        th_add_hook(run,
                    &TH_HOOK(.name = names[i], .user = names[i], .begin = begin, .ready = ready,
                             .before_step = before_step, .after_step = after_step, .end = end));
    }
    while (th_next(run)) {
        th_buffer_add_text(&calls, "STEP ");
        if (strcmp(where, "step") == 0) {
            th_fail(run, "planted");
        } else if (strcmp(where, "input") == 0 && th_step(run) == 2) {
            th_end_of_input(run);
        }
    }
    close_with(run, code);
    assert_string_equal(th_buffer_text(&calls), expected);
    th_buffer_free(&calls);
}

#define ALL(callback) "A." callback " B." callback " C." callback " "
#define START ALL("begin") ALL("ready")
#define STEP ALL("before_step") "STEP " ALL("after_step")

CASE(undisturbed) {
    expect("", false, 0, START STEP STEP ALL("end0"));
}

CASE(a_stop_skips_nobody) {
    expect("B.before_step", false, 75,
           START "A.before_step B.before_step C.before_step* STEP " ALL("after_step*")
               ALL("end75"));
    expect("B.after_step", false, 75,
           START ALL("before_step") "STEP A.after_step B.after_step C.after_step* " ALL("end75"));
    expect("B.ready", false, 75, START ALL("end75"));
}

CASE(a_failure_skips_all_but_end) {
    expect("B.begin", true, 1, "A.begin B.begin " ALL("end1"));
    expect("B.ready", true, 1, ALL("begin") "A.ready B.ready " ALL("end1"));
    expect("B.before_step", true, 1, START "A.before_step B.before_step " ALL("end1"));
    expect("step", true, 1, START ALL("before_step") "STEP " ALL("end1"));
    expect("B.after_step", true, 1,
           START ALL("before_step") "STEP A.after_step B.after_step " ALL("end1"));
    expect("B.end0", true, 1, START STEP STEP "A.end0 B.end0 C.end1 ");
}

CASE(the_step_without_input_gets_no_after_step) {
    expect("input", false, 0, START STEP ALL("before_step") "STEP " ALL("end0"));
}

static void ask(th_run *run, void *user) {
    (void)user;
    th_want(run, "norm");
}

static void add_answer(th_run *run, void *total) {
    double norm = 0;
    assert_true(th_get(run, "norm", &norm));
    *(double *)total += norm;
}

CASE(a_costly_value_is_computed_only_when_wanted) {
    double total = 0;
    int computed = 0;
    th_run *run = OPEN(.max_steps = 10, .log_metrics = "loss");
    th_add_hook(run, &TH_HOOK(.user = &total, .every = "4 steps", .before_step = ask,
                              .after_step = add_answer));
    while (th_next(run)) {
        assert_true(th_wanted(run, "loss"));
        if (th_wanted(run, "norm")) {
            computed++;
            th_log(run, "norm", (double)th_step(run));
        }
    }
    close_with(run, 0);
    assert_int_equal(computed, 2);
    assert_near(total, 4 + 8);
    assert_string_equal(steps_with(TH_RECORD_STEP, "norm"), "");
}

static void finish_at_seven(th_run *run, void *user) {
    (void)user;
    if (th_step(run) == 7) {
        th_finish(run, "seven");
    }
}

CASE(a_reporting_hook_can_end_the_run) {
    th_run *run = OPEN(.max_steps = 100);
    th_add_hook(run, &TH_HOOK(.after_step = finish_at_seven, .reporting = true));
    while (th_next(run)) {
    }
    close_with(run, 0);
    assert_string_equal(checkpoints(), "7");
}

static int intact_releases;

static void check_last_byte(void *user) {
    intact_releases += *(char *)user == 1;
}

CASE(a_hooks_memory_is_zeroed_and_outlasts_its_release) {
    const size_t sizes[] = {1, 1000, (size_t)3 << 20, 7};
    th_run *run = OPEN(.max_steps = 3);
    for (size_t i = 0; i < sizeof sizes / sizeof sizes[0]; i++) {
        char *memory = th_allocate(run, sizes[i]);
        assert_int_equal((uintptr_t)memory % _Alignof(max_align_t), 0);
        assert_true(memory[0] == 0 && memcmp(memory, memory + 1, sizes[i] - 1) == 0);
        memset(memory, 1, sizes[i]);
        th_add_hook(run, &TH_HOOK(.user = memory + sizes[i] - 1, .release = check_last_byte));
    }
    while (th_next(run)) {
        pass_ms(5);
    }
    assert_int_equal(intact_releases, 0);
    close_with(run, 0);
    assert_int_equal(intact_releases, 4);
}

CASE(memory_that_is_not_there_fails_the_run) {
    th_run *run = OPEN(.max_steps = 3);
    assert_null(th_allocate(run, SIZE_MAX));
    assert_false(th_next(run));
    assert_has(close_with(run, 1), "th_allocate found no memory");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(undisturbed),
        TEST(a_stop_skips_nobody),
        TEST(a_failure_skips_all_but_end),
        TEST(the_step_without_input_gets_no_after_step),
        TEST(a_costly_value_is_computed_only_when_wanted),
        TEST(a_reporting_hook_can_end_the_run),
        TEST(a_hooks_memory_is_zeroed_and_outlasts_its_release),
        TEST(memory_that_is_not_there_fails_the_run),
    };
    return cmocka_run_group_tests(tests, clear_environment, NULL);
}
