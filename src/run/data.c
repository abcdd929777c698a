/* The run's place in its data: the batches, the epochs, and what follows from an epoch's end. */
#include "data/sampler.h"
#include "run/run.h"

size_t th_batch(th_run *run, int64_t *indices) {
    if (!run->epochs.sampler || run->phase != TH_STEPPING) {
        return th_request_failure(
            &run->requests,
            "th_batch needs an open step, and the options dataset_size and batch_size");
    }
    size_t count = th_sampler_batch(run->epochs.sampler, run->progress.step, indices);
    run->loop.batch_samples = (int64_t)count;
    return count;
}

void th_count_batch(th_run *run, int64_t samples) {
    if (samples > 0 && samples <= TH_MAX_COUNT - run->loop.fed_samples) {
        run->loop.fed_samples += samples;
        run->loop.batch_samples = run->loop.fed_samples;
    }
}

void th_note_data_place(th_run *run) {
    if (run->epochs.sampler) {
        run->data_place = th_place_after(run->epochs.sampler, run->progress.step);
    }
}

/* Format 1 has no place, but the size of the steps that led to it. */
static void deduce_place(th_run *run, const th_manifest *manifest) {
    th_sampler earlier = run->settings.sampler;
    earlier.start = (th_data_place){0};
    earlier.global_batch_size =
        json_integer_value(json_object_get(manifest->run, "samples_per_step"));
    bool is_known = th_sampler_makes_sense(&earlier);
    run->data_place = is_known ? th_place_after(&earlier, manifest->point.step) : earlier.start;
}

void th_resume_data(th_run *run, const th_manifest *manifest) {
    if (run->epochs.sampler) {
        if (run->data_place.step != manifest->point.step) {
            deduce_place(run, manifest);
        }
        th_sampler_go_on_from(&run->settings.sampler, run->data_place);
    }
    run->epochs.expected_end = 0;
    run->progress.epoch_end = TH_UNSET;
    th_move_to_step(run, manifest->point.step);
}

void th_limit_epochs(th_run *run) {
    int64_t step =
        th_step_of_epochs(&run->epochs, &run->progress, run->settings.options.max_epochs);
    th_set_limit(run, step, "reached max_epochs");
}

void th_require_epochs(th_run *run) {
    const char *remedy = "but the length of an epoch is unknown; set dataset_size and batch_size, "
                         "like 60000 and 128, or steps_per_epoch. With a loader of your own, use "
                         "run.epochs() or th_own_epochs";
    const char *owner = th_timer_in_epochs(&run->timers);
    long long most = run->settings.options.max_epochs;
    if (run->progress.has_epochs) {
        return;
    }
    if (most >= 0) {
        th_request_failure(&run->requests, "option max_epochs is \"%lld\", %s", most, remedy);
    } else if (owner) {
        th_request_failure(&run->requests, "the cadence of %s counts epochs, %s", owner, remedy);
    }
}

void th_own_epochs(th_run *run) {
    if (run->epochs.own.in_use) {
        return;
    }
    if (run->progress.steps_done > 0 || run->phase == TH_STEPPING) {
        th_request_failure(&run->requests,
                           "the program's own epochs must begin before the first step; use one "
                           "kind of loop for the whole run");
        return;
    }
    run->epochs.own.in_use = true;
    th_move_to_step(run, run->progress.step);
    if (run->started) {
        th_limit_epochs(run);
    }
}

static bool require_own_epochs(th_run *run, const char *call) {
    bool is_in_loop = run->phase == TH_STEPPING || run->phase == TH_STEP_ENDED;
    if (run->phase < TH_ENDED && !(is_in_loop && run->epochs.own.in_use)) {
        return th_request_failure(
            &run->requests, "%s needs th_own_epochs, and then th_next or th_goes_on, before it",
            call);
    }
    return is_in_loop;
}

/* The loop may be past the line where it asks for an evaluation. */
static void update_what_is_due(th_run *run) {
    th_interludes *interludes = &run->interludes;
    th_move_to_step(run, run->progress.step);
    if (run->phase == TH_STEPPING) {
        uint64_t before = run->timers.due;
        th_timers_move_step(&run->timers, &run->progress);
        bool comes_late = run->timers.due & ~before & th_bit(TH_EVAL);
        interludes->kept.owed |= comes_late && !interludes->evaluated;
    }
}

void th_expect_epoch_end(th_run *run, int64_t step) {
    if (require_own_epochs(run, "th_expect_epoch_end") && step >= run->progress.step &&
        step <= TH_MAX_COUNT) {
        th_expect_end(&run->epochs, step);
        update_what_is_due(run);
    }
}

void th_end_epoch(th_run *run) {
    if (require_own_epochs(run, "th_end_epoch")) {
        th_note_end(&run->epochs, run->progress.step);
        update_what_is_due(run);
        th_limit_epochs(run);
    }
}
