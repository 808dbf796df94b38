// SPDX-License-Identifier: 0BSD
// The two ends of the operator: rows of x on their way in, and sums on their way out.
#ifndef TAUT_OPERATOR_ROWS_H
#define TAUT_OPERATOR_ROWS_H

#include "../codec/format.h"
#include "types.h"

TAUT_INLINE ptrdiff_t taut_dtype_bytes(taut_dtype dtype) {
    if (dtype == TAUT_FLOAT32 || dtype == TAUT_INT32) return 4;
    return dtype == TAUT_INT8 || dtype == TAUT_UINT8 ? 1 : dtype >= TAUT_UINT64 ? 8 : 2;
}

// Rows past the last are zeros.
static inline void taut_widen_row(const taut_array *x, ptrdiff_t row, float *to) {
    const ptrdiff_t k = x->columns;
    if (row >= x->rows || !k) {
        memset(to, 0, (size_t)k * sizeof *to);
    } else if (x->dtype == TAUT_FLOAT32) {
        memcpy(to, (const float *)x->data + row * k, (size_t)k * sizeof *to);
    } else {
        for (ptrdiff_t at = 0; at < k; at += TAUT_LANES) {
            const vi halves = vi_load_uint16((const uint16_t *)x->data + row * k + at, k - at);
            vf_store(to + at, x->dtype == TAUT_FLOAT16 ? vf_from_f16(halves) : vf_from_bf16(halves), k - at);
        }
    }
}

// The tile takes bytes of one signedness, so the others are moved by 128. Rows past the last are zeros, moved likewise.
static inline void taut_offset_row(const taut_array *x, ptrdiff_t row, uint8_t *to) {
    const ptrdiff_t k = x->columns, step = sizeof(vi);
    const uint8_t offset = x->dtype == (TAUT_SIGNED_ACTIVATIONS ? TAUT_UINT8 : TAUT_INT8) ? 128 : 0;
    ptrdiff_t at = 0;
    if (row < x->rows && k) {
        const uint8_t *from = (const uint8_t *)x->data + row * k;
        for (vi bytes; at + step <= k; at += step) {
            memcpy(&bytes, from + at, sizeof bytes);
            bytes = vi_xor(bytes, vi_splat((int32_t)(offset * 0x01010101u)));
            memcpy(to + at, &bytes, sizeof bytes);
        }
        for (; at < k; at++) to[at] = from[at] ^ offset;
    }
    memset(to + at, offset, (size_t)((k + 3) / 4 * 4 - at));
}

// What each sum of a row lacks because uint8 weights are stored less 128.
static inline int32_t taut_row_shortfall(const taut_array *x, ptrdiff_t row) {
    int32_t sum = 0;
    for (ptrdiff_t at = row * x->columns; at < (row + 1) * x->columns; at++) {
        sum += x->dtype == TAUT_INT8 ? ((const int8_t *)x->data)[at] : ((const uint8_t *)x->data)[at];
    }
    return 128 * sum;
}

TAUT_INLINE vf taut_load_scale(const taut_array *scale, ptrdiff_t column, ptrdiff_t count) {
    const bool single = scale->columns == 1;
    if (scale->dtype == TAUT_FLOAT32) {
        const float *floats = scale->data;
        return single ? vf_splat(*floats) : vf_load(floats + column, count);
    }
    const uint64_t *wide = scale->data;
    if (single) return vf_splat(taut_f32_from_bits((uint32_t)*wide));
    float floats[TAUT_LANES] = {0};
    for (ptrdiff_t lane = 0; lane < taut_min(count, TAUT_LANES); lane++) {
        floats[lane] = taut_f32_from_bits((uint32_t)wide[column + lane]);
    }
    return vf_load(floats, TAUT_LANES);
}

// A tile's sums, and where they belong.
typedef struct {
    const taut_sum *sums;
    ptrdiff_t row, column;
    int rows, vectors;
    // For integers: the sums that a row of zeros gave, and each row's shortfall.
    const taut_sum *excess;
    const int32_t *shortfalls;
} taut_result;

TAUT_INLINE void taut_finish_as(taut_dtype out_dtype, bool integers, const taut_matmul_options *options,
                                const taut_result *result) {
    const taut_result tile = *result;
    const ptrdiff_t n = options->out.columns, rows = taut_min(tile.rows, options->out.rows - tile.row);
    void *const out = (void *)options->out.data;
    for (int v = 0; v < tile.vectors; v++) {
        const ptrdiff_t column = tile.column + v * TAUT_LANES, count = n - column;
        if (count <= 0) break;
        // As bits, zero means no bias for both kinds of sum.
        vi bias = options->bias.data ? vi_load_int32((const int32_t *)options->bias.data + column, count) : vi_splat(0);
        if (integers) bias = vi_sub(bias, tile.excess[v].i);
        const vf scale = options->scale.data ? taut_load_scale(&options->scale, column, count) : vf_splat(1.0f);
        for (ptrdiff_t row = 0, at = tile.row * n + column; row < rows; row++, at += n) {
            const taut_sum *sum = &tile.sums[row * tile.vectors + v];
            const vi exact = integers ? vi_add(vi_add(sum->i, bias), vi_splat(tile.shortfalls[tile.row + row])) : bias;
            vf value = vf_mul(integers ? vf_from_int(exact) : vf_add(sum->f, vf_from_bits(bias)), scale);
            // Which of two NaNs survives depends on the order that the compiler gave the operands.
            if (!integers) value = vf_select(vf_is_nan(value), vf_splat(NAN), value);
            if (out_dtype == TAUT_INT32) vi_store_int32((int32_t *)out + at, exact, count);
            if (out_dtype == TAUT_FLOAT32) vf_store((float *)out + at, value, count);
            if (out_dtype == TAUT_FLOAT16) vi_store_uint16((uint16_t *)out + at, vf_to_f16(value), count);
            if (out_dtype == TAUT_BFLOAT16) vi_store_uint16((uint16_t *)out + at, vf_to_bf16(value), count);
        }
    }
}

TAUT_INLINE void taut_finish(bool integers, const taut_matmul_options *options, const taut_result *result) {
    const taut_dtype dtype = options->out.dtype;
    if (integers && dtype == TAUT_INT32)
        taut_finish_as(TAUT_INT32, integers, options, result);
    else if (dtype == TAUT_FLOAT32)
        taut_finish_as(TAUT_FLOAT32, integers, options, result);
    else if (dtype == TAUT_FLOAT16)
        taut_finish_as(TAUT_FLOAT16, integers, options, result);
    else
        taut_finish_as(TAUT_BFLOAT16, integers, options, result);
}

#endif
