/* The thread that uploads, on each rank. Rank 0's runs the rounds, and tries a failed one again.
 * The others' send their own tensors when a round asks for that. Threads can't use the
 * communicator, so the question and the answers wait for a meeting of the ranks' loops. */
#ifndef TH_BUCKET_SENDER_H
#define TH_BUCKET_SENDER_H

#include "bucket/upload.h"
#include "folder/incidents.h"
#include "system/threads.h"

/* Starts as zeros, apart from the first three fields. */
typedef struct th_sender {
    th_group *group;
    const th_incidents *incidents;
    th_uploader uploader; /* on all ranks but 0, only its copy and its store count */

    th_job job;
    bool is_started;
    bool awaits_answers;    /* the same on all ranks */
    atomic_bool calls;      /* for a meeting */
    atomic_bool is_sending; /* a round is due or under way */

    /* The rest is under the job's monitor. */
    bool must_end;
    int64_t every_ns; /* for the logs, or 0 */
    int64_t asked;    /* rounds are numbered by the latest request that they cover */
    int64_t done;
    int64_t tried;
    bool is_last;       /* the next round looks for leftovers; from it on, the program's files go */
    th_verdict verdict; /* of the latest round, or of this rank's part */
    th_error failure;
    json_t *question;
    bool has_part;
    bool has_answer;
    th_verdict answer;
    th_error answer_message;
} th_sender;

bool th_sender_start(th_sender *sender, th_error *error);

/* Asks for a round, now and from now on at this interval unless that is 0. Any thread may. */
void th_sender_wake(th_sender *sender, int64_t every_ns);

/* Passes on a question and its answers. Collective. */
void th_sender_meet(th_sender *sender);

/* Waits until the bucket has all that the folder has, and tries for this long after a failure. It
 * is collective unless the uploader `is_alone`. */
th_verdict th_sender_flush(th_sender *sender, int64_t patience_ns, bool is_last, th_error *error);

/* Waits for the thread. Cancel the store's calls first. */
void th_sender_stop(th_sender *sender);

#endif
