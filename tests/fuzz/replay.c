/* In place of libFuzzer: gives a target the files that are named, as a regression test. */
#include "fuzz.h"
#include "system/files.h"

int main(int count, char **paths) {
    require(count > 1);
    for (int i = 1; i < count; i++) {
        th_buffer input = {0};
        require(th_read_file(paths[i], 1 << 20, &input));
        LLVMFuzzerTestOneInput((const uint8_t *)th_buffer_text(&input), input.length);
        th_buffer_free(&input);
    }
    return 0;
}
