/* Types and macros that every other header uses. */
#ifndef TRAINHOOKS_BASE_H
#define TRAINHOOKS_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TH_VERSION "0.1.0"

#define TH_API __attribute__((visibility("default")))
#define TH_PRINTF(text, arguments) __attribute__((format(printf, text, arguments)))

/* Public structs start with their size, so that fields can be added at the end; only those marked
 * "never grows" have none. TH_STRUCT makes one whose address can be passed to a call, in C and in
 * C++. There, name fields in their order; only TH_OPTIONS takes any. */
#ifdef __cplusplus
#define TH_BEGIN_DECLARATIONS extern "C" {
#define TH_END_DECLARATIONS }
#define TH_STRUCT(type, ...)                                                                       \
    static_cast<const type &>(__extension__ type{.size = sizeof(type), __VA_ARGS__})
#define TH_ZERO = {} /* keeps C++ compilers quiet about the fields that a caller leaves out */
#else
#define TH_BEGIN_DECLARATIONS
#define TH_END_DECLARATIONS
#define TH_STRUCT(type, ...) ((type){.size = sizeof(type), __VA_ARGS__})
#define TH_ZERO
#endif

/* A zero field means its default. TH_NONE means a true zero. */
#define TH_NONE INT64_MIN

/* What the library reports for a limit or a size that nobody gave. */
#define TH_UNSET (-1)

typedef struct th_run th_run;

typedef struct th_error { /* never grows */
    char message[1024];
} th_error;

/* How a run ended. The values are the exit codes. */
typedef enum th_outcome {
    TH_FINISHED = 0,
    TH_FAILED = 1,
    TH_STOPPED = 75
} th_outcome;

/* Why a run ended. status.json has the name in lower case, without TH_BY_. More may be added. */
typedef enum th_cause {
    TH_BY_PROGRAM,      /* th_finish, th_stop or th_fail, or th_close inside a step */
    TH_BY_ERROR,        /* a library error: bad options, a failed save, damage */
    TH_BY_LIMIT,        /* max_steps, max_epochs, more_steps or th_limit */
    TH_BY_PATIENCE,     /* early stopping */
    TH_BY_END_OF_INPUT, /* th_end_of_input */
    TH_BY_EARLIER_FINISH,
    TH_BY_NO_STEP, /* the program closed the run before its first step */
    TH_BY_SIGNAL,
    TH_BY_DEADLINE,
    TH_BY_STOP_FILE,
    TH_BY_STOP_AT,
    TH_BY_EARLIER_STOP, /* a launcher restarted a job that had stopped */
    TH_BY_NONFINITE,
    TH_BY_LOST_RANK,       /* a collective failed */
    TH_BY_LOST_WORKER,     /* a process that the job needs was killed */
    TH_BY_TAKEOVER,        /* another job has the run folder, or it was moved */
    TH_BY_OTHER_EXPERIMENT /* the run folder holds one with other hyperparameters */
} th_cause;

typedef struct th_ending {
    size_t size;
    th_outcome outcome;
    char reason[sizeof(th_error)]; /* for people; programs go by `cause` */
    bool cut_off; /* this rank failed without the others, or a process of the job died */
    th_cause cause;
} th_ending;

#endif
