#include "bucket/sender.h"

#include "bucket/own_files.h"
#include "system/clock.h"
#include "system/terminal.h"
#include "system/text.h"

#define RETRY_NS TH_SECOND
#define LONGEST_RETRY_NS (8 * TH_SECOND)
#define COMPLAINT_NS (60 * TH_SECOND)
#define MEETING_NS (10 * TH_MILLISECOND)

/* Rank 0's thread. */

static void ask_others(void *user, const json_t *files) {
    th_sender *sender = user;
    th_monitor_enter(&sender->job.monitor);
    json_decref(sender->question);
    sender->question = json_deep_copy(files);
    sender->has_answer = false;
    sender->calls = true;
    th_monitor_leave(&sender->job.monitor);
}

static th_verdict await_others(void *user, th_error *error) {
    th_sender *sender = user;
    th_monitor_enter(&sender->job.monitor);
    while (!sender->has_answer && !sender->must_end && !sender->uploader.is_alone) {
        th_monitor_wait(&sender->job.monitor, TH_SECOND);
    }
    th_verdict verdict = sender->has_answer ? sender->answer : TH_UNUSABLE;
    th_set_error(error, "%s",
                 sender->has_answer ? sender->answer_message.message : "the other ranks have left");
    th_monitor_leave(&sender->job.monitor);
    return verdict;
}

typedef struct outage {
    int64_t began_ns; /* or 0 */
    int64_t complained_ns;
    int64_t gap_ns;
} outage;

static void note_result(const th_sender *sender, outage *self, bool ok, const th_error *error) {
    const th_uploader *uploader = &sender->uploader;
    int64_t now_ns = th_monotonic_ns();
    th_error text;
    if (ok && self->began_ns) {
        th_set_error(&text, "%s is up to date again, after %.0f s", uploader->store.address.text,
                     th_seconds(now_ns - self->began_ns));
        th_terminal_notice("uploaded", text.message);
    }
    if (ok) {
        *self = (outage){0};
        return;
    }
    if ((!self->began_ns || now_ns - self->complained_ns >= COMPLAINT_NS) &&
        !uploader->claim->lease->lost && !*uploader->store.cancelled) {
        th_set_error(&text, "%.700s. Saves go on in %.200s, and the upload is tried again",
                     error->message, uploader->copy->folder.text);
        th_raise_incident(sender->incidents, TH_UPLOAD_FAILED, text.message);
        self->complained_ns = now_ns;
    }
    self->began_ns = self->began_ns ? self->began_ns : now_ns;
    self->gap_ns = self->gap_ns < LONGEST_RETRY_NS ? self->gap_ns + RETRY_NS : self->gap_ns;
}

/* A launch that was paused and has woken may have left objects that we have not heard of. */
static th_verdict run_round(th_uploader *uploader, bool is_last, th_error *error) {
    bool looks = is_last && uploader->claim->has_ousted;
    if (looks && !th_list_objects(&uploader->store, uploader->contents.objects, error)) {
        return TH_UNUSABLE;
    }
    uploader->is_tidy &= !is_last; /* so that the claim is checked */
    return th_upload_round(uploader, error);
}

/* Returns whether it did. */
static bool warn_of_garbage(const th_sender *sender) {
    const th_uploader *uploader = &sender->uploader;
    if (!uploader->delete_failure.message[0] || *uploader->store.cancelled) {
        return false;
    }
    th_give_warning(sender->incidents, "%s. Old checkpoints stay there until that works",
                    uploader->delete_failure.message);
    return true;
}

static void send_rounds(void *argument) {
    th_sender *sender = argument;
    th_monitor *monitor = &sender->job.monitor;
    outage trouble = {0};
    bool has_warned = false;
    bool is_closing = false; /* the hooks may write files after the last checkpoint's round */
    int64_t ended_ns = th_monotonic_ns();
    th_monitor_enter(monitor);
    while (!sender->must_end) {
        int64_t idle_ns = th_monotonic_ns() - ended_ns;
        sender->asked +=
            sender->asked == sender->done && sender->every_ns > 0 && idle_ns >= sender->every_ns;
        sender->is_sending = sender->asked > sender->done;
        if (!sender->is_sending || idle_ns < trouble.gap_ns) {
            th_monitor_wait(monitor, RETRY_NS / 4);
            continue;
        }
        int64_t number = sender->asked;
        bool is_last = sender->is_last;
        th_error error = {""};
        th_monitor_leave(monitor);
        th_verdict verdict = run_round(&sender->uploader, is_last, &error);
        is_closing |= is_last;
        if (verdict == TH_SOUND && is_closing &&
            !th_send_own_files(sender->uploader.copy, &sender->uploader.store, &error)) {
            verdict = TH_UNUSABLE;
        }
        note_result(sender, &trouble, verdict == TH_SOUND, &error);
        has_warned = has_warned || warn_of_garbage(sender);
        ended_ns = th_monotonic_ns();
        th_monitor_enter(monitor);
        sender->tried = number;
        sender->done = verdict == TH_UNUSABLE ? sender->done : number; /* a lost file stays lost */
        sender->verdict = verdict;
        sender->failure = error;
        sender->calls |= verdict == TH_SOUND; /* the others learn what they can fetch and free */
    }
    th_monitor_leave(monitor);
}

/* The other ranks' threads. */

static void send_parts(void *argument) {
    th_sender *sender = argument;
    th_monitor *monitor = &sender->job.monitor;
    th_monitor_enter(monitor);
    while (!sender->must_end) {
        if (!sender->has_part) {
            th_monitor_wait(monitor, 60 * TH_SECOND);
            continue;
        }
        th_error error = {""};
        th_monitor_leave(monitor);
        bool ok = th_send_staged(sender->uploader.copy, &sender->uploader.store, &error);
        th_monitor_enter(monitor);
        sender->verdict = ok ? TH_SOUND : TH_UNUSABLE;
        sender->failure = error;
        sender->has_part = false;
        sender->calls = true;
    }
    th_monitor_leave(monitor);
}

/* The rest is on the loop's thread. */

bool th_sender_start(th_sender *sender, th_error *error) {
    sender->uploader.others = (th_other_ranks){ask_others, await_others, sender};
    th_job_init(&sender->job, INT64_MAX / 16);
    sender->is_started = true;
    return th_job_start(&sender->job, sender->group->rank == 0 ? send_rounds : send_parts, sender,
                        error);
}

void th_sender_wake(th_sender *sender, int64_t every_ns) {
    th_monitor_enter(&sender->job.monitor);
    sender->asked++;
    sender->every_ns = every_ns > 0 ? every_ns : sender->every_ns;
    th_monitor_leave_changed(&sender->job.monitor);
}

static void take_part(th_sender *sender, th_buffer *question) {
    th_error error = {""};
    json_t *files = th_json_parse(th_buffer_text(question), question->length, 0, &error);
    th_verdict verdict =
        files ? th_stage_tensors(sender->uploader.copy, files, sender->group->rank, &error)
              : TH_UNUSABLE;
    json_decref(files);
    th_monitor_enter(&sender->job.monitor);
    sender->has_part = verdict == TH_SOUND;
    sender->verdict = verdict;
    sender->failure = error;
    th_monitor_leave_changed(&sender->job.monitor);
}

static void collect_answers(th_sender *sender) {
    th_group *group = sender->group;
    th_monitor_enter(&sender->job.monitor);
    bool is_busy = sender->has_part;
    th_verdict verdict = group->rank == 0 ? TH_SOUND : sender->verdict;
    th_error message = sender->failure;
    th_monitor_leave(&sender->job.monitor);
    if (th_on_any_rank(group, is_busy)) {
        return;
    }
    verdict = th_worst_verdict(group, verdict, &message);
    sender->awaits_answers = false;
    th_monitor_enter(&sender->job.monitor);
    sender->has_answer = true;
    sender->answer = group->broken ? TH_UNUSABLE : verdict;
    sender->answer_message = message;
    th_monitor_leave_changed(&sender->job.monitor);
}

void th_sender_meet(th_sender *sender) {
    th_buffer question = {0};
    th_monitor_enter(&sender->job.monitor);
    sender->calls = false;
    if (sender->question) {
        th_json_add(&question, sender->question, JSON_COMPACT);
        json_decref(sender->question);
        sender->question = NULL;
    }
    th_monitor_leave(&sender->job.monitor);
    if (th_broadcast_buffer(sender->group, &question, 0, &(th_error){""}) && question.length > 0) {
        sender->awaits_answers = true;
        if (sender->group->rank > 0) {
            take_part(sender, &question);
        }
    }
    th_buffer_free(&question);
    if (sender->awaits_answers) {
        collect_answers(sender);
    }
}

typedef struct flush_state {
    bool is_over;
    th_verdict verdict;
} flush_state;

/* A round that is under way at the end of the patience may still succeed, and is given up only if
 * an earlier one has failed since the flush began. */
static flush_state look_at_flush(th_sender *sender, int64_t number, bool is_late, th_error *error) {
    th_monitor_enter(&sender->job.monitor);
    th_monitor_wait(&sender->job.monitor, MEETING_NS);
    flush_state state = {sender->done >= number, sender->verdict};
    state.is_over |= sender->tried >= number && (is_late || sender->uploader.claim->lease->lost);
    *error = sender->failure;
    th_monitor_leave(&sender->job.monitor);
    return state;
}

th_verdict th_sender_flush(th_sender *sender, int64_t patience_ns, bool is_last, th_error *error) {
    th_group *group = sender->group;
    int64_t began_ns = th_monotonic_ns();
    th_monitor_enter(&sender->job.monitor);
    int64_t number = ++sender->asked;
    sender->is_last = is_last;
    th_monitor_leave_changed(&sender->job.monitor);
    flush_state state = {0};
    while (!state.is_over) {
        sender->uploader.is_alone |= group->broken;
        if (group->rank == 0) {
            state =
                look_at_flush(sender, number, th_monotonic_ns() - began_ns >= patience_ns, error);
        } else if (sender->uploader.is_alone) {
            return TH_SOUND;
        } else {
            th_sleep(MEETING_NS); /* a collective may spin while it waits */
        }
        if (!sender->uploader.is_alone) {
            th_sender_meet(sender);
            th_broadcast(group, &state, sizeof state, 0);
        }
    }
    if (state.verdict != TH_SOUND && !sender->uploader.is_alone) {
        th_broadcast(group, error, sizeof *error, 0);
    }
    return state.verdict;
}

void th_sender_stop(th_sender *sender) {
    if (sender->is_started) {
        th_monitor_enter(&sender->job.monitor);
        sender->must_end = true;
        th_monitor_leave_changed(&sender->job.monitor);
        th_job_destroy(&sender->job);
        json_decref(sender->question);
        sender->is_started = false;
    }
}
