/* A command reads a run in a bucket from a local copy, and names it by its address. */
#ifndef TH_CLI_ADDRESSES_H
#define TH_CLI_ADDRESSES_H

#include "bucket/view.h"

/* Gives the folder that stands for the address until close_addresses. */
bool open_address(const char *typed, th_view_depth depth, th_path *folder, th_error *error);
void close_addresses(void);

/* NULL for a folder that stands for no address. */
th_view *view_of(const char *folder);

/* Brings such a folder up to date, unless that was done within the last few seconds. */
bool refresh_now_and_then(const char *folder, th_error *error);

/* A path or a message, with addresses in place of their folders. */
th_path with_addresses(const char *text);

#endif
