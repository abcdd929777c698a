#include "control/requests.h"

#include "system/terminal.h"
#include "system/text.h"

void th_request_ending(th_requests *requests, th_outcome outcome, th_cause cause,
                       const char *reason) {
    th_request unless_failed = outcome == TH_FINISHED ? TH_WANTS_FINISH : TH_WANTS_STOP;
    th_request kind = outcome == TH_FAILED ? TH_WANTS_FAILURE : unless_failed;
    if (cause == TH_BY_LOST_WORKER) {
        requests->lost_worker = true;
    }
    if (atomic_fetch_or(&requests->begun, 1U << kind) >> kind & 1U) {
        return;
    }
    reason = reason ? reason : "the program asked for it";
    char *copy = requests->reasons[kind].message; /* all zeros so far */
    for (size_t i = 0; reason[i] && i + 1 < sizeof(th_error); i++) {
        copy[i] = reason[i];
    }
    requests->causes[kind] = cause;
    requests->made |= 1U << kind;
}

void th_request_save(th_requests *requests) {
    requests->made |= 1U << TH_WANTS_SAVE;
}

bool th_request_failure(th_requests *requests, const char *format, ...) {
    th_error reason;
    va_list arguments;
    va_start(arguments, format);
    th_format_list(reason.message, sizeof reason.message, format, arguments);
    va_end(arguments);
    th_request_ending(requests, TH_FAILED, TH_BY_ERROR, reason.message);
    return false;
}

bool th_has_failed(const th_requests *requests, th_error *error) {
    return th_requested(requests, TH_WANTS_FAILURE) &&
           !th_set_error(error, "%s", requests->reasons[TH_WANTS_FAILURE].message);
}

void th_announce_stop(th_requests *requests) {
    if (th_requested(requests, TH_WANTS_STOP) &&
        !atomic_exchange(&requests->stop_announced, true)) {
        th_terminal_notice("stopping", requests->reasons[TH_WANTS_STOP].message);
    }
}
