// SPDX-License-Identifier: 0BSD
// Reading one column of plain panels, which is a row of an embedding table that is tied to a product.
#ifndef TAUT_CODEC_LOOKUP_H
#define TAUT_CODEC_LOOKUP_H

#include "panels.h"

// Writes `depth` float32, or bytes for TAUT_U8_I8. `panel_stride` is in bytes.
TAUT_INLINE void taut_panel_column(taut_encoding encoding, const void *panels, ptrdiff_t panel_stride, ptrdiff_t depth,
                                   ptrdiff_t column, void *out) {
    const ptrdiff_t bytes = taut_column_bytes(encoding), group = taut_group(encoding);
    const char *top = (const char *)panels + column / TAUT_PANEL * panel_stride + column % TAUT_PANEL * bytes;
    for (ptrdiff_t k = 0; k < depth; k++) {
        const void *from = top + k / group * TAUT_PANEL * bytes + k % group * (bytes / group);
        if (encoding == TAUT_U8_I8) {
            ((char *)out)[k] = *(const char *)from;
        } else if (encoding == TAUT_F32) {
            ((float *)out)[k] = *(const float *)from;
        } else {
            ((float *)out)[k] = (encoding == TAUT_F16 ? taut_from_f16 : taut_from_bf16)(*(const uint16_t *)from);
        }
    }
}

#endif
