// SPDX-License-Identifier: 0BSD
// Plain weights. A matrix is cut into panels of 16 columns, whatever the vector width, and each panel is stored
// row after row. An encoding says how a row is read, and how it is multiplied into the sums.
#ifndef TAUT_CODEC_PANELS_H
#define TAUT_CODEC_PANELS_H

#include "../vector.h"

#define TAUT_PANEL 16

typedef enum {
    TAUT_F32,
    TAUT_BF16,  // widened to float32 in registers, as is the next
    TAUT_F16,
} taut_encoding;

typedef union {
    vf f;
    vi i;
} taut_sum;

// The bytes that one column takes in a row of a panel.
TAUT_INLINE ptrdiff_t taut_column_bytes(taut_encoding encoding) { return encoding == TAUT_F32 ? 4 : 2; }

// Only float32 can be read in part: it alone may be an activation, which has no padding.
TAUT_INLINE vf taut_load_weights(taut_encoding encoding, const void *from, ptrdiff_t count) {
    if (encoding == TAUT_BF16) return vf_from_bf16(vi_load_uint16(from, TAUT_LANES));
    return encoding == TAUT_F16 ? vf_load_f16(from) : vf_load(from, count);
}

#endif
