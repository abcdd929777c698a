/* The manifest's index: what a reader can't learn from the few files that every rank opens.
 *
 * It says where the shards of each sharded tensor lie. Tensors that are split alike share a layout,
 * so it grows with the ranks plus the tensors, and not with their product. */
#ifndef TH_FORMATS_INDEX_H
#define TH_FORMATS_INDEX_H

#include "formats/boxes.h"

/* Each of these adds to an index, which starts as NULL. They return false if memory is short. */

/* Layouts are numbered as they are added. */
bool th_index_add_layout(json_t **index, const th_holding *layout, size_t count, int ndim);

/* Of the N ranks that hold one of its boxes, the one at `turn` modulo N has written it. */
bool th_index_add_sharded(json_t **index, const th_tensor *whole, size_t layout, size_t turn);

/* A frozen tensor that is not stored. */
bool th_index_add_left_out(json_t **index, const th_tensor *whole, uint64_t fingerprint);

/* A shared tensor that was not the same on all ranks. */
bool th_index_add_differing(json_t **index, const char *name);

/* These read one, which may be NULL. Those that can fail do so if it is not valid. */

bool th_index_has_left_out(const json_t *index);
bool th_index_is_sharded(const json_t *index, const char *name);
bool th_index_is_differing(const json_t *index, const char *name);

/* The first differing tensor below `prefix`, or any with NULL. NULL if there is none. */
const char *th_index_first_differing(const json_t *index, const char *prefix, bool counts_notes);

/* They add whole tensors: the first as `frozen` where that is so, the second as `left_out`, with
 * their fingerprints. */
bool th_index_list_sharded(const json_t *index, th_tensors *tensors);
bool th_index_list_left_out(const json_t *index, th_tensors *tensors);

/* Gives a sharded tensor's turn, and the number of its layout. */
bool th_index_locate(const json_t *index, const char *name, size_t *layout, size_t *turn);
size_t th_index_layout_count(const json_t *index);

/* Adds a layout's holdings, sorted. */
bool th_index_read_layout(const json_t *index, size_t number, int ndim, th_buffer *layout);

#endif
