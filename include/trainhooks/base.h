/* Types and macros that every other header uses. */
#ifndef TRAINHOOKS_BASE_H
#define TRAINHOOKS_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TH_VERSION "0.1.0"

#define TH_API __attribute__((visibility("default")))
#define TH_PRINTF(text, arguments) __attribute__((format(printf, text, arguments)))

/* Public structs start with their size, so that fields can be added at the end. TH_STRUCT makes one
 * whose address can be passed to a call, in C and in C++20. In C++, name fields in their order. */
#ifdef __cplusplus
#define TH_BEGIN_DECLARATIONS extern "C" {
#define TH_END_DECLARATIONS }
#define TH_STRUCT(type, ...) static_cast<const type &>(type{.size = sizeof(type), __VA_ARGS__})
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

typedef struct th_error {
    char message[1024];
} th_error;

/* How a run ended. The values are the exit codes. */
typedef enum th_outcome {
    TH_FINISHED = 0,
    TH_FAILED = 1,
    TH_STOPPED = 75
} th_outcome;

#endif
