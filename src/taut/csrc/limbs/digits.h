// SPDX-License-Identifier: 0BSD
// Numbers to balanced base-256 digits, and back. Every loop has a fixed length, so that compilers vectorise it.
#ifndef TAUT_LIMBS_DIGITS_H
#define TAUT_LIMBS_DIGITS_H

#include <math.h>

#include "../codec/panels.h"

#define TAUT_RUN 64  // numbers that are converted at once, and the columns of a strip
#define TAUT_ZERO_DIGIT (TAUT_SIGNED_ACTIVATIONS ? 0 : 0x80)  // in a row of the tile
#define TAUT_ALONG_RUN(index) for (int index = 0; index < TAUT_RUN; index++)

typedef enum { TAUT_LIMB_F32, TAUT_LIMB_F64, TAUT_LIMB_I64 } taut_limb_kind;

TAUT_INLINE ptrdiff_t taut_kind_bytes(taut_limb_kind kind) { return kind == TAUT_LIMB_F32 ? 4 : 8; }

// A whole run from element `at`, of which `count` exist. A short one is copied to `spare`, with zeros after it.
TAUT_INLINE const void *taut_whole_run(taut_limb_kind kind, const void *array, ptrdiff_t at, ptrdiff_t count,
                                       int64_t *spare) {
    const ptrdiff_t bytes = taut_kind_bytes(kind);
    if (count >= TAUT_RUN) return (const char *)array + at * bytes;
    memset(spare, 0, TAUT_RUN * sizeof *spare);
    if (count > 0) memcpy(spare, (const char *)array + at * bytes, (size_t)(count * bytes));
    return spare;
}

// Magnitudes are compared by their bits, in which order NaN and infinity come last.
TAUT_STEP void taut_raise_peaks(taut_limb_kind kind, const void *restrict run, int64_t *restrict peaks) {
    if (kind == TAUT_LIMB_F32) {
        TAUT_ALONG_RUN(i) {
            const int64_t size = ((const int32_t *)run)[i] & INT32_MAX;
            peaks[i] = size > peaks[i] ? size : peaks[i];
        }
    } else {
        TAUT_ALONG_RUN(i) {
            const int64_t size = ((const int64_t *)run)[i] & INT64_MAX;
            peaks[i] = size > peaks[i] ? size : peaks[i];
        }
    }
}

TAUT_INLINE double taut_peak_value(taut_limb_kind kind, int64_t peak) {
    if (kind != TAUT_LIMB_F32)
        return (union {
                   int64_t bits;
                   double value;
               }){peak}
            .value;
    return (union {
               int32_t bits;
               float value;
           }){(int32_t)peak}
        .value;
}

// The power of two that the last digit is worth. Balanced digits reach just over 0.99 of the signed range.
TAUT_INLINE int64_t taut_last_digit_exponent(double peak, int count) {
    int exponent;
    const double fraction = frexp(peak, &exponent);
    return exponent + (fraction > 0.99) - (8 * count - 1);
}

// `x * 2**exponent`, in two steps since the power itself may be no double.
TAUT_INLINE double taut_scale(double x, int64_t exponent) {
    const int64_t held = exponent < -2000 ? -2000 : exponent > 2000 ? 2000 : exponent, half = held >> 1;
    union {
        int64_t bits;
        double value;
    } first = {(half + 1023) << 52}, second = {(held - half + 1023) << 52};
    return x * first.value * second.value;
}

TAUT_INLINE uint64_t taut_nearest(double x) {
    const int64_t whole = (int64_t)x;
    return (uint64_t)(whole + (int64_t)(2 * (x - (double)whole)));
}

// Each byte of a word is a balanced digit plus 128.
TAUT_STEP void taut_to_words(taut_limb_kind kind, const void *restrict run, const int64_t *restrict exponents,
                             uint64_t *restrict words) {
    const uint64_t lift = UINT64_C(0x8080808080808080);
    if (kind == TAUT_LIMB_F32)
        TAUT_ALONG_RUN(i) words[i] = lift + taut_nearest(taut_scale(((const float *)run)[i], -exponents[i]));
    else if (kind == TAUT_LIMB_F64)
        TAUT_ALONG_RUN(i) words[i] = lift + taut_nearest(taut_scale(((const double *)run)[i], -exponents[i]));
    else
        TAUT_ALONG_RUN(i) words[i] = lift + ((const uint64_t *)run)[i];
}

// One digit of each word, as the tile takes its rows.
TAUT_STEP void taut_row_digits(const uint64_t *restrict words, uint64_t shift, uint8_t *restrict digits) {
    TAUT_ALONG_RUN(i) digits[i] = (uint8_t)(words[i] >> shift ^ 0x80 ^ TAUT_ZERO_DIGIT);
}

// One digit from each of four runs, signed and side by side, as the tile takes its columns.
TAUT_STEP void taut_column_digits(const uint64_t *restrict words, uint64_t shift, uint32_t *restrict groups) {
    TAUT_ALONG_RUN(i) {
        uint64_t group = 0;
        TAUT_EACH(term, 4) group |= (words[term * TAUT_RUN + i] >> shift & 0xff) << 8 * term;
        groups[i] = (uint32_t)group ^ 0x80808080u;
    }
}

#endif
