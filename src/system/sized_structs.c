#include "system/sized_structs.h"

#include <string.h>

#include "system/text.h"

bool th_copy_sized(void *ours, size_t our_size, const void *theirs, const char *type,
                   th_error *error) {
    const size_t largest = 4096;
    memset(ours, 0, our_size);
    if (!theirs) {
        return th_set_error(error, "a %s is NULL", type);
    }
    size_t size = *(const size_t *)theirs;
    if (size > largest) {
        return th_set_error(error, "a %s has a size of %zu; make it with its TH_ macro", type,
                            size);
    }
    /* A struct made without its macro has no size, and is taken to be this release's. */
    memcpy(ours, theirs, size > 0 && size < our_size ? size : our_size);
    *(size_t *)ours = our_size;
    for (size_t i = our_size; i < size; i++) {
        if (((const char *)theirs)[i] != 0) {
            return th_set_error(error,
                                "a %s sets fields that trainhooks " TH_VERSION
                                " doesn't have; use the library that matches the header",
                                type);
        }
    }
    return true;
}
