// SPDX-License-Identifier: 0BSD
// What a stored matrix says about itself.
#ifndef TAUT_CODEC_INFO_H
#define TAUT_CODEC_INFO_H

#include <stdint.h>

typedef enum {
    TAUT_FLOAT32 = 1,
    TAUT_BFLOAT16,
    TAUT_FLOAT16,
    TAUT_INT8,
    TAUT_UINT8,
    TAUT_INT32,
    TAUT_UINT64,
    TAUT_INT64,
} taut_dtype;

// A blob is this, the index, and the data, each padded to a multiple of 64 bytes.
typedef struct {
    char magic[8];
    uint32_t version;
    uint8_t dtype;   // a taut_dtype, as is the next
    uint8_t stored;  // a half for float32 that needs no more; int8 for uint8, which is stored less 128
    uint8_t bits;    // 0 if the matrix is packed: each strip is then plain rows of four panels' rows
    uint8_t masks;
    uint32_t k, n;
    uint32_t strip, block, group, unused;
    uint64_t index_bytes, data_bytes;
    uint64_t checksum;  // the sum of the XXH64 of the three parts, taken with this field at zero
} taut_matrix_info;

#endif
