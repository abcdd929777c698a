/* Hashes that prove two contents to be the same. A CRC only finds damage. */
#ifndef TH_FORMATS_DIGEST_H
#define TH_FORMATS_DIGEST_H

#include <trainhooks/state.h>

typedef struct th_digest {
    uint64_t words[2];
} th_digest;

/* XXH3 of 128 bits. */
th_digest th_digest_of(const void *data, size_t bytes, uint64_t seed);

/* Of a tensor's type, shape and place. */
th_digest th_digest_of_form(const th_tensor *tensor);

/* Of those and of its values, which are at `data`. */
th_digest th_digest_of_tensor(const th_tensor *tensor, const void *data, size_t bytes);

static inline bool th_same_digest(th_digest left, th_digest right) {
    return left.words[0] == right.words[0] && left.words[1] == right.words[1];
}

/* The sum of a hash of each element and its index in the whole tensor. So the shards' fingerprints
 * add up to the whole's, however it is split. It is several times slower than a digest. */
uint64_t th_fingerprint(const th_tensor *tensor, const void *data, size_t bytes);

#endif
