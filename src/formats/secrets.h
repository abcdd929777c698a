/* Tokens, keys and passwords, which must not reach a log or a report. */
#ifndef TH_FORMATS_SECRETS_H
#define TH_FORMATS_SECRETS_H

#include "system/buffer.h"

#define TH_MASK "***"

/* Whether a value of this name is a secret, as hf_token is, and max_tokens and pad_token are not.
 */
bool th_names_secret(const char *name, size_t length, bool is_number);

/* Adds `text`, with TH_MASK for what it holds of: the login in an address, the value after a
 * secret's name (as in key=..., "token": "..." and --password ...), and well-known kinds of key. */
void th_add_masked(th_buffer *out, const char *text);

/* Masks in place, and only within addresses, so that a message such as "no key: x" stays of use. */
void th_mask_addresses(char *text, size_t room);

#endif
