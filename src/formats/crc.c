#include "formats/crc.h"

#include <isa-l/crc.h>
#include <string.h>

uint32_t th_crc(uint32_t crc, const void *data, size_t bytes) {
    const size_t most = (size_t)1 << 30; /* the length is an int */
    unsigned char *next = (unsigned char *)data;
    uint32_t state = ~crc;
    while (bytes > 0) {
        size_t piece = bytes < most ? bytes : most;
        state = crc32_iscsi(next, (int)piece, state);
        next += piece;
        bytes -= piece;
    }
    return ~state;
}

bool th_read_crc_text(const char *text, uint32_t *crc) {
    static const char digits[] = "0123456789abcdef";
    *crc = 0;
    for (size_t i = 0; i < 8; i++) {
        const char *digit = text[i] ? strchr(digits, text[i]) : NULL;
        if (!digit) {
            return false;
        }
        *crc = *crc << 4 | (uint32_t)(digit - digits);
    }
    return true;
}
