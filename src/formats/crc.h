/* CRC-32C, for event records and checkpoints. */
#ifndef TH_FORMATS_CRC_H
#define TH_FORMATS_CRC_H

#include <trainhooks/base.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The file formats are little-endian, and are copied to and from memory as they are."
#endif

/* Continues a checksum over more bytes. Start from 0. */
uint32_t th_crc(uint32_t crc, const void *data, size_t bytes);

/* Reads exactly eight lower-case hexadecimal digits. */
bool th_read_crc_text(const char *text, uint32_t *crc);

#endif
