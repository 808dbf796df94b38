// SPDX-License-Identifier: 0BSD
// Tiles in which each column reads its own channel of `a`: depthwise convolution and pooling.
// They are one vector wide, and `count` of its lanes are real.
#ifndef TAUT_WINDOW_H
#define TAUT_WINDOW_H

#include "tile.h"

typedef enum { TAUT_DEPTHWISE, TAUT_SUM_POOL, TAUT_MAX_POOL } taut_window_function;

TAUT_INLINE void taut_window(const taut_kernel *kernel, taut_window_function function, const void *a, const void *b,
                             ptrdiff_t count, taut_sum *sums) {
    const char *row = b;
    taut_fill_sums(kernel, function == TAUT_MAX_POOL ? -INFINITY : 0.0f, sums);
    TAUT_EACH_TAP(*kernel, at) {
        TAUT_NO_UNROLL for (ptrdiff_t k = 0; k < kernel->depth.count; k += kernel->unroll) {
            vf weights[TAUT_MOST_UNROLL] = {0};
            if (function == TAUT_DEPTHWISE) {
                TAUT_EACH(turn, kernel->unroll) {
                    weights[turn] = taut_load_weights(kernel->encoding, row, TAUT_LANES);
                    row += kernel->row_stride;
                }
            }
            // Position by position, so that neighbours share their loads and few are alive at once.
            TAUT_EACH(position, kernel->high * kernel->wide) {
                const char *first = (const char *)a + at + k * kernel->depth.stride + taut_row_offset(kernel, position);
                vf sum = sums[position].f;
                TAUT_EACH(turn, kernel->unroll) {
                    const vf x = vf_load((const float *)(first + turn * kernel->depth.stride), count);
                    sum = function == TAUT_DEPTHWISE  ? vf_fma(x, weights[turn], sum)
                          : function == TAUT_SUM_POOL ? vf_add(sum, x)
                                                      : vf_max(sum, x);
                }
                sums[position].f = sum;
            }
        }
    }
}

#endif
