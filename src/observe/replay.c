#include "observe/replay.h"

#include <math.h>
#include <stdlib.h>

#include "folder/superseded.h"
#include "formats/dllogger.h"
#include "formats/manifest.h"
#include "logs/log_reader.h"
#include "system/text.h"

/* A jump is larger than rounding can explain, and far larger than the differences before it, which
 * grow from step to step once there is one. */
#define ROUNDING 1e-4
#define ROUNDING_ON_GPU 1e-3
#define TIMES_THE_NOISE 30

typedef struct point {
    int64_t step;
    double loss;
} point;

static bool find_loss(th_slice data, const th_buffer *quoted_name, double *loss) {
    th_slice key;
    th_slice number;
    while (th_dllogger_next_value(&data, &key, &number)) {
        if (key.length == quoted_name->length &&
            memcmp(key.data, quoted_name->data, key.length) == 0) {
            locale_t earlier = th_enter_c_locale();
            *loss = strtod(number.data, NULL); /* the line goes on after the number */
            uselocale(earlier);
            return true;
        }
    }
    return false;
}

/* Returns false for a log that begins at or before `start_step`, and so is of another restart. */
static bool read_attempt(const char *attempt, const th_buffer *quoted_name, int64_t start_step,
                         th_buffer *points) {
    th_log_reader reader;
    th_slice line;
    bool follows = true;
    bool opened = th_log_reader_open(&reader, th_join(attempt, TH_DLLOGGER_FILE).text, 0);
    while (opened && follows && TH_ITEM_COUNT(point, *points) < TH_MOST_REPLAYED_STEPS &&
           th_read_whole_line(&reader, &line) == TH_READ_ITEM) {
        th_line_place place = th_dllogger_place(line);
        point found = {.step = place.step};
        if (place.kind == TH_LINE_STEP && find_loss(place.data, quoted_name, &found.loss)) {
            follows = found.step > start_step;
            th_buffer_add(points, &found, sizeof found);
        }
    }
    th_log_reader_close(&reader);
    return follows;
}

/* `earlier` stands for as far as it got. Takes it over. */
static void put_in_front(th_buffer *points, th_buffer earlier) {
    size_t count = TH_ITEM_COUNT(point, earlier);
    int64_t reached = count > 0 ? TH_ITEMS(point, earlier)[count - 1].step : 0;
    for (size_t i = 0; i < TH_ITEM_COUNT(point, *points); i++) {
        if (TH_ITEMS(point, *points)[i].step > reached) {
            th_buffer_add(&earlier, &TH_ITEMS(point, *points)[i], sizeof(point));
        }
    }
    th_buffer_free(points);
    *points = earlier;
}

/* Such a restart may have gone back on purpose, to take another way from there. */
static bool holds_checkpoint(const char *attempt) {
    th_names names;
    int64_t step = 0;
    bool found = false;
    th_list_folder(attempt, &names);
    for (size_t i = 0; i < names.count && !found; i++) {
        found = th_read_step_folder_name(th_name_at(&names, i), &step);
    }
    th_names_free(&names);
    return found;
}

void th_replay_load(th_replay *replay, const char *folder, const char *own_folder,
                    const char *loss_name) {
    th_path superseded = th_join(folder, TH_SUPERSEDED_FOLDER);
    th_buffer quoted_name = {0};
    th_names names;
    th_json_add_text(&quoted_name, loss_name);
    th_list_folder(superseded.text, &names);
    bool follows = true;
    for (size_t i = names.count; follows && i-- > 0;) {
        th_path attempt = th_join(superseded.text, th_name_at(&names, i));
        bool is_own = strcmp(attempt.text, th_join(folder, own_folder).text) == 0;
        th_buffer points = {0};
        follows = (is_own || !holds_checkpoint(attempt.text)) &&
                  read_attempt(attempt.text, &quoted_name, replay->start_step, &points);
        points.length = follows ? points.length : 0;
        put_in_front(&replay->first, points);
    }
    th_names_free(&names);
    th_buffer_free(&quoted_name);
}

/* A loss in bfloat16 or float16 differs by a whole last place, or not at all. */
static bool are_neighbours_in_half_precision(double then, double now) {
    int exponent = 0;
    frexp(fmax(fabs(then), fabs(now)), &exponent);
    for (int bits = 8; bits <= 11; bits += 3) {
        double place = ldexp(1, exponent - bits);
        if (fabs(then - now) <= place && fmod(then, place / 2) == 0 && fmod(now, place / 2) == 0) {
            return true;
        }
    }
    return false;
}

static bool is_jump(th_replay *replay, double then, double now) {
    double size = fmax(replay->total_size / (double)replay->steps, fmax(fabs(then), fabs(now)));
    double difference = fabs(then - now) / size;
    double allowed =
        fmax(replay->on_gpu ? ROUNDING_ON_GPU : ROUNDING, TIMES_THE_NOISE * replay->noise);
    if (difference <= allowed || are_neighbours_in_half_precision(then, now)) {
        replay->noise = fmax(replay->noise, difference);
        return false;
    }
    return true;
}

static void describe_step(th_error *message, int64_t step, double then, double now) {
    char texts[2][TH_NUMBER_ROOM + 1];
    *th_write_double(texts[0], then) = '\0';
    *th_write_double(texts[1], now) = '\0';
    th_set_error(message, "the loss of step %lld was %s before the restart, and is %s now",
                 (long long)step, texts[0], texts[1]);
}

static const char *likely_cause(const th_replay *replay, int64_t step) {
    if (step == replay->start_step + 1) {
        return "It is the first step after the checkpoint, so most likely the place in the data, a "
               "random generator, the optimiser or a part of the model is not kept";
    }
    return replay->steps > 1 ? "The steps before it agree, so most likely an optimiser's or a "
                               "schedule's state is not kept"
                             : "Most likely an optimiser, a schedule, a random generator or the "
                               "place in the data is not kept";
}

static th_replay_finding judge(th_replay *replay, point then, double now, th_error *message) {
    replay->steps++;
    replay->total_size += isfinite(then.loss) ? fabs(then.loss) : 0;
    if (then.loss == now || (isnan(then.loss) && isnan(now))) {
        return TH_REPLAY_NOTHING;
    }
    if (replay->first_difference == 0) {
        replay->first_difference = then.step;
        replay->first_values[0] = then.loss;
        replay->first_values[1] = now;
    }
    if (replay->has_spoken || !is_jump(replay, then.loss, now)) {
        return TH_REPLAY_NOTHING;
    }
    replay->has_spoken = true;
    describe_step(message, then.step, then.loss, now);
    if (replay->has_changes) {
        th_set_error(message,
                     "%s; unless the changed hyperparameters explain that, some state is not kept",
                     message->message);
        return TH_REPLAY_NOISE;
    }
    th_set_error(message,
                 "this resume is not exact: %s. %s, unless the program or its data has changed; "
                 "`trainhooks test-resume` finds out which",
                 message->message, likely_cause(replay, then.step));
    return TH_REPLAY_JUMP;
}

th_replay_finding th_replay_compare(th_replay *replay, int64_t step, double loss,
                                    th_error *message) {
    th_replay_finding finding = TH_REPLAY_NOTHING;
    while (th_replay_goes_on(replay)) {
        point then;
        memcpy(&then, replay->first.data + replay->next, sizeof then);
        if (then.step > step) {
            return finding;
        }
        replay->next += sizeof then;
        if (then.step == step && finding == TH_REPLAY_NOTHING) {
            finding = judge(replay, then, loss, message);
        }
    }
    return finding != TH_REPLAY_NOTHING ? finding : th_replay_conclude(replay, message);
}

th_replay_finding th_replay_conclude(th_replay *replay, th_error *message) {
    th_buffer_free(&replay->first);
    if (replay->has_spoken || replay->first_difference == 0) {
        return TH_REPLAY_NOTHING;
    }
    replay->has_spoken = true;
    describe_step(message, replay->first_difference, replay->first_values[0],
                  replay->first_values[1]);
    th_set_error(message, "%s; that is as small as rounding noise, which is usual on a GPU",
                 message->message);
    return TH_REPLAY_NOISE;
}
