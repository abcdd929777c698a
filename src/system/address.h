/* Addresses of places in a bucket, as people type them. */
#ifndef TH_SYSTEM_ADDRESS_H
#define TH_SYSTEM_ADDRESS_H

#include "system/files.h"

/* Whether the text is meant as an address and not as a path, be it one that we can serve or not. A
 * text like remote:bucket/run is a path if its first folder exists. NULL is none. */
bool th_is_address(const char *typed);

/* Gives the one spelling of s3://, gs://, az:// or REMOTE: with a path, and refuses the rest. The
 * message goes on from "the address ", and shows nothing of one that may hold a password. */
bool th_clean_address(const char *typed, th_path *address, th_error *error);

#endif
