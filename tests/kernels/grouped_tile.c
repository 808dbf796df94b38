// Two rows by 32 columns, over `taps` runs of `run` elements.
#include "tile.h"

enum { ROWS = 2, VECTORS = 32 / TAUT_LANES };

TAUT_INLINE void product(taut_encoding encoding, const void *a, const void *b, int taps, int run, int32_t *out) {
    const ptrdiff_t run_bytes = run * 4 / taut_group(encoding), rows = taps * taut_ceil_div(run_bytes, 4);
    const taut_kernel kernel = {
        .encoding = encoding,
        .high = 1,
        .wide = ROWS,
        .vectors = VECTORS,
        .x_stride = taps * run_bytes,
        .taps = {{1, 0}, {1, 0}, {taps, run_bytes}},
        .depth = {run, 0},
        .unroll = 1,
        .row_stride = 64,
        .panel_stride = 64 * rows,
    };
    taut_sum sums[ROWS * VECTORS];
    taut_dot(&kernel, a, b, TAUT_LANES, NULL, sums);
    memcpy(out, sums, sizeof sums);
}

void bytes(const void *a, const void *b, int taps, int run, int32_t *out) { product(TAUT_U8_I8, a, b, taps, run, out); }
void pairs(const void *a, const void *b, int taps, int run, int32_t *out) {
    product(TAUT_BF16_PAIRS, a, b, taps, run, out);
}
