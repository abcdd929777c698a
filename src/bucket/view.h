/* A reader's local copy of what an address names: a run, one of its checkpoints as in
 * s3://bucket/run/checkpoints/step-0000000100, or a safetensors file. It changes nothing there. */
#ifndef TH_BUCKET_VIEW_H
#define TH_BUCKET_VIEW_H

#include "bucket/copy.h"

/* Each includes those before it. */
typedef enum th_view_depth {
    TH_VIEW_STATUS,
    TH_VIEW_CHECKPOINTS,
    TH_VIEW_LOGS
} th_view_depth;

/* Starts as zeros. Close it whatever the result of a call. */
typedef struct th_view {
    th_copy copy;
    th_buffer owned;
    th_path path; /* stands for the address */
    th_view_depth depth;
    th_stamp launch; /* the latest */
    th_path file;    /* the name of the safetensors file that it holds, or empty */
} th_view;

/* `local_dir` may be NULL, for TRAINHOOKS_LOCAL_DIR or the default. */
bool th_view_open(th_view *view, const char *address, const char *local_dir, th_view_depth depth,
                  th_error *error);

/* Brings it up to date. */
bool th_view_refresh(th_view *view, th_error *error);

/* If rank 0 has opened its view, the other ranks open theirs, for the tensors. Collective. */
bool th_view_share(th_view *view, th_group *group, const char *local_dir, th_error *error);

/* Gives the latest launch a request, STOP or SAVE. No later launch heeds it. */
bool th_view_request(th_view *view, const char *name, th_error *error);

/* Writes the address for the local folder, wherever a text has that. */
void th_view_name_in(const th_view *view, char *text, size_t capacity);

/* The logs and manifests stay, for the next reader. */
void th_view_close(th_view *view);

#endif
