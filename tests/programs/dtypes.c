/* Keeps a tensor of every type and one large one, and checks that each rank gets the root's bytes,
 * by broadcast or from the checkpoint: dtypes LARGE_BYTES */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ranks.h"

enum {
    SMALL_BYTES = 8 * 12,
    STRIDE = 4099
};

static unsigned char pattern(size_t index) {
    return (unsigned char)(index * 37 + (index >> 8) + (index >> 31) + 0xF0);
}

/* Sets the pattern, or counts the places that lack it. */
static size_t visit(unsigned char *data, size_t bytes, size_t stride, bool set) {
    size_t wrong = 0;
    for (size_t i = 0; i < bytes; i += stride) {
        data[i] = set ? pattern(i) : data[i];
        wrong += data[i] != pattern(i);
    }
    return wrong;
}

int main(int count, char **arguments) {
    static unsigned char small[TH_F6_E3M2 + 1][SMALL_BYTES];
    size_t sizes[TH_F6_E3M2 + 1] = {0};
    size_t large_bytes = count > 1 ? strtoull(arguments[1], NULL, 10) : 0;
    th_run *run = th_open(&TH_OPTIONS(.max_steps = 1, .comm = start_ranks()), NULL);
    if (!run) {
        return end_ranks(1, false);
    }
    unsigned char *large = calloc(large_bytes + 1, 1);
    bool is_root = th_rank(run) == th_get_options(run)->broadcast_root && !getenv("EMPTY");
    for (int dtype = TH_BOOL; dtype <= TH_F6_E3M2; dtype++) {
        char name[16];
        snprintf(name, sizeof name, "type%02d", dtype);
        th_tensor tensor = TH_TENSOR(.name = name, .dtype = (th_dtype)dtype, .ndim = 2,
                                     .shape = {3, 4}, .data = small[dtype]);
        th_keep(run, &tensor);
        sizes[dtype] = th_tensor_bytes(&tensor);
        visit(small[dtype], sizes[dtype], 1, is_root);
    }
    th_keep(run, &TH_BLOB("large", large, large_bytes));
    visit(large, is_root ? large_bytes : 0, STRIDE, true);
    while (th_next(run)) {
    }
    size_t wrong = visit(large, large_bytes, STRIDE, false);
    for (int dtype = TH_BOOL; dtype <= TH_F6_E3M2; dtype++) {
        wrong += visit(small[dtype], sizes[dtype], 1, false);
    }
    printf("rank %d has %zu wrong bytes\n", th_rank(run), wrong);
    free(large);
    return end_ranks(th_close(run, NULL), false);
}
