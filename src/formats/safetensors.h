/* The head of a safetensors file: an 8-byte length, then JSON. The tensors' data follows it.
 *
 * Our heads hold the CRC-32C of each block of each tensor in the metadata, as one string of
 * hexadecimal digits in the order of the tensors' names. In format 1 a whole tensor is one block. A
 * shard's offsets are where PyTorch's reader looks for them. */
#ifndef TH_FORMATS_SAFETENSORS_H
#define TH_FORMATS_SAFETENSORS_H

#include "formats/tensors.h"

/* Heads are padded to this, so that data can be written past the page cache. */
#define TH_BLOCK_BYTES ((size_t)4096)
#define TH_MAX_HEAD_JSON 100000000
#define TH_CHECKED_BYTES ((uint64_t)1 << 20)

static inline uint64_t th_round_to_block(uint64_t bytes) {
    return (bytes + TH_BLOCK_BYTES - 1) / TH_BLOCK_BYTES * TH_BLOCK_BYTES;
}

/* Sorts tensors by name. Fails if two have one name, or one has a name that the format reserves. */
bool th_safetensors_check_names(th_tensors *tensors, th_error *error);

/* Sorts tensors as they lie in a file, wide types first so that all are aligned, and sets their
 * offsets. */
void th_safetensors_lay_out(th_tensors *tensors);

/* Gives each tensor checksums, as zeros, for blocks of that size. */
bool th_safetensors_add_checksums(th_tensors *tensors, uint64_t block_bytes);

/* Adds the head to an empty buffer. Its length doesn't depend on the checksums' values. */
bool th_safetensors_write_head(th_buffer *head, const th_tensors *tensors, th_error *error);

/* From a file's first 8 bytes and its size, gives the length of its whole head. */
bool th_safetensors_head_bytes(const char *start, uint64_t file_bytes, uint64_t *head_bytes,
                               th_error *error);

/* Reads a whole head, and checks that its tensors cover the file's data exactly. They come sorted
 * by name, and without checksums from another program's file. */
bool th_safetensors_read_head(const char *head, uint64_t head_bytes, uint64_t file_bytes,
                              th_tensors *tensors, th_error *error);

#endif
