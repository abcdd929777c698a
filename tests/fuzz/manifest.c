/* A manifest, given a true checksum so that the rest is reached. One that is sound must stay so
 * when it is written again. */
#include <stdio.h>

#include "formats/crc.h"
#include "formats/manifest.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const size_t tail = strlen("01234567\"\n}\n");
    char *text = as_text(data, size);
    if (size > tail) {
        snprintf(text + size - tail, tail + 1, "%08x\"\n}\n", th_crc(0, text, size - tail));
    }
    th_manifest manifest;
    th_error error;
    if (th_manifest_read(text, size, &manifest, &error) == TH_SOUND) {
        th_buffer written = {0};
        th_manifest again;
        th_manifest_write(&written, &manifest);
        require(th_manifest_read(written.data, written.length, &again, &error) == TH_SOUND);
        require(again.point.step == manifest.point.step && again.ranks == manifest.ranks);
        th_manifest_free(&again);
        th_buffer_free(&written);
    }
    th_manifest_free(&manifest);
    free(text);
    return 0;
}
