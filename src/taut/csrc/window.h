// SPDX-License-Identifier: 0BSD
// Tiles in which each column reads its own channel of `a`: depthwise convolution and pooling.
// They are one vector wide, and `count` of its lanes are real.
#ifndef TAUT_WINDOW_H
#define TAUT_WINDOW_H

#include "tile.h"

typedef enum { TAUT_DEPTHWISE, TAUT_SUM_POOL, TAUT_MAX_POOL } taut_window_function;

TAUT_INLINE taut_sum taut_window_weights(const taut_kernel *kernel, const void *from, ptrdiff_t count) {
    if (kernel->encoding == TAUT_I8) return (taut_sum){.i = vi_load_int8(from, TAUT_LANES)};
    return (taut_sum){.f = taut_load_weights(kernel->encoding, from, count)};
}

TAUT_INLINE void taut_window_term(const taut_kernel *kernel, taut_window_function function, const void *a,
                                  ptrdiff_t count, const taut_sum *weights, taut_sum *sum) {
    if (function == TAUT_DEPTHWISE && kernel->encoding == TAUT_I8) {
        const vi x = TAUT_SIGNED_ACTIVATIONS ? vi_load_int8(a, count) : vi_load_uint8(a, count);
        vi total = vi_add(sum->i, vi_mul_small(x, weights->i));
        TAUT_SETTLE(total);
        sum->i = total;
        return;
    }
    const vf x = vf_load(a, count);
    vf total = function == TAUT_DEPTHWISE  ? vf_fma(x, weights->f, sum->f)
               : function == TAUT_SUM_POOL ? vf_add(sum->f, x)
                                           : vf_max(sum->f, x);
    TAUT_SETTLE(total);
    sum->f = total;
}

TAUT_INLINE void taut_window(const taut_kernel *kernel, taut_window_function function, const void *a, const void *b,
                             ptrdiff_t count, taut_sum *sums) {
    const char *row = b;
    taut_fill_sums(kernel, function == TAUT_MAX_POOL ? -INFINITY : 0.0f, sums);
    TAUT_EACH_TAP(*kernel, at) {
        TAUT_NO_UNROLL for (ptrdiff_t k = 0; k < kernel->depth.count; k += kernel->unroll) {
            const char *run = (const char *)a + at + k * kernel->depth.stride;
            taut_sum weights[TAUT_MOST_UNROLL];
            if (function == TAUT_DEPTHWISE) {
                TAUT_EACH(turn, kernel->unroll) {
                    weights[turn] = taut_window_weights(kernel, row + turn * kernel->row_stride, count);
                }
                row += kernel->unroll * kernel->row_stride;
            }
            // Position by position, so that neighbours share their loads and few are alive at once.
            TAUT_EACH(position, kernel->high * kernel->wide)
                TAUT_EACH(turn, kernel->unroll) {
                    const char *from = run + taut_row_offset(kernel, position) + turn * kernel->depth.stride;
                    taut_window_term(kernel, function, from, count, &weights[turn], &sums[position]);
                }
        }
    }
    taut_hand_over(kernel, sums);
}

#endif
