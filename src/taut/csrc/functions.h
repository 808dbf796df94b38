// SPDX-License-Identifier: 0BSD
// exp, log, tanh, sigmoid and erf over vectors, since compilers do not vectorise libm's. The coefficients are
// minimax fits of the relative error, by Lawson's reweighted least squares. Every one passes NaN through.
//
// Each is one long chain, and a processor looks too few instructions ahead to overlap two of them. So most take a
// bundle of `n` vectors, in place, and go through it a step at a time. The results do not depend on `n`.
#ifndef TAUT_FUNCTIONS_H
#define TAUT_FUNCTIONS_H

#include "vector.h"

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
#define TAUT_LN2_HIGH 0x1.62e4p-1f
#define TAUT_LN2_LOW 0x1.7f7d1cp-20f
// Adding this to a small float rounds it to an integer, which is left in the low bits.
#define TAUT_ROUNDER 0x1.8p23f

#define TAUT_LARGEST_BUNDLE 6

// One step: result[i] = expression, for each `i` of the bundle.
#define TAUT_ABREAST(result, expression)   \
    TAUT_EACH(i, n) {                      \
        vf taken = (expression);           \
        if (n > 1) TAUT_SETTLE_NOW(taken); \
        (result)[i] = taken;               \
    }

// Horner's rule, from the highest power down.
#define TAUT_POLYNOMIALS(sums, x, coefficients) \
    vf_polynomials(sums, x, n, coefficients, sizeof coefficients / sizeof(float))
TAUT_INLINE void vf_polynomials(vf *sums, const vf *x, int n, const float *coefficients, int count) {
    TAUT_EACH(i, n) sums[i] = vf_splat(coefficients[0]);
    TAUT_EACH(power, count - 1) TAUT_ABREAST(sums, vf_fma(sums[i], x[i], vf_splat(coefficients[power + 1])));
}

TAUT_INLINE vf vf_clamp(vf x, float low, float high) {
    return vf_at_most(vf_at_least(x, vf_splat(low)), vf_splat(high));
}

// x * 2^n, where `rounded` is n + TAUT_ROUNDER. It takes one step less if 2^n is surely a `normal` float.
TAUT_INLINE vf vf_times_power_of_two(vf x, vf rounded, bool normal) {
#ifdef TAUT_HAS_SCALE
    (void)normal;
    return vf_scale(x, vf_sub(rounded, vf_splat(TAUT_ROUNDER)));
#else
    const vi n = vi_sub(vf_bits(rounded), vf_bits(vf_splat(TAUT_ROUNDER))), half = vi_shr(n, vi_splat(1));
    if (normal) return vf_mul(x, vf_from_bits(vi_shl(vi_add(vf_bits(rounded), vi_splat(127)), vi_splat(23))));
    const vf first = vf_from_bits(vi_shl(vi_add(half, vi_splat(127)), vi_splat(23)));
    const vf second = vf_from_bits(vi_shl(vi_add(vi_sub(n, half), vi_splat(127)), vi_splat(23)));
    return vf_mul(vf_mul(x, first), second);
#endif
}

// For -105 <= x <= 105, or with `normal` -87 <= x <= 88. exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
TAUT_INLINE void vf_exp_in_range(vf *x, int n, bool normal) {
    static const float series[] = {0.0013814559f, 0.008368735f, 0.04166839f, 0.16666521f, 0.49999994f, 1.0f, 1.0f};
    vf rounded[TAUT_LARGEST_BUNDLE], other[TAUT_LARGEST_BUNDLE];
    TAUT_ABREAST(rounded, vf_fma(x[i], vf_splat(1.442695f), vf_splat(TAUT_ROUNDER)));
    TAUT_ABREAST(other, vf_sub(rounded[i], vf_splat(TAUT_ROUNDER)));
    TAUT_ABREAST(x, vf_fma(other[i], vf_splat(-TAUT_LN2_HIGH), x[i]));
    TAUT_ABREAST(x, vf_fma(other[i], vf_splat(-TAUT_LN2_LOW), x[i]));
    TAUT_POLYNOMIALS(other, x, series);
    TAUT_ABREAST(x, vf_times_power_of_two(other[i], rounded[i], normal));
}

// Within 2 ULP.
TAUT_INLINE void vf_exp_bundle(vf *x, int n) {
    TAUT_ABREAST(x, vf_clamp(x[i], -105.0f, 105.0f));
    vf_exp_in_range(x, n, false);
}

// For x <= 0, as in softmax. A result that would be subnormal, and slow to multiply by, is zero.
TAUT_INLINE void vf_exp_of_negative_bundle(vf *x, int n) {
    const float least = -80.0f, just_above_its_result = 1.81e-35f;
    TAUT_ABREAST(x, vf_at_least(x[i], vf_splat(least)));
    vf_exp_in_range(x, n, true);
    TAUT_ABREAST(x, vf_select(vf_lt(x[i], vf_splat(just_above_its_result)), vf_splat(0.0f), x[i]));
}

// Within 4 ULP. Results under 2^-126 may be zero.
TAUT_INLINE void vf_sigmoid_bundle(vf *x, int n) {
    TAUT_EACH(i, n) x[i] = vf_neg(x[i]);
    vf_exp_bundle(x, n);
    TAUT_ABREAST(x, vf_div(vf_splat(1.0f), vf_add(vf_splat(1.0f), x[i])));
}

// Within 2 ULP. x = 2^n m, with m between sqrt(1/2) and sqrt(2).
TAUT_INLINE vf vf_log(vf x) {
    static const float series[] = {-0.076196924f, 0.12903738f,  -0.13243437f, 0.14181954f, -0.16609049f,
                                   0.20001967f,   -0.25001583f, 0.33333325f,  -0.49999988f};
    const vm subnormal = vf_lt(x, vf_splat(0x1p-126f));
    const vi bits = vf_bits(vf_select(subnormal, vf_mul(x, vf_splat(0x1p24f)), x));
    const vi exponent = vi_shr(vi_sub(bits, vf_bits(vf_splat(0.70710677f))), vi_splat(23));
    const vf r = vf_sub(vf_from_bits(vi_sub(bits, vi_shl(exponent, vi_splat(23)))), vf_splat(1.0f));
    const vf n = vf_sub(vf_from_int(exponent), vf_select(subnormal, vf_splat(24.0f), vf_splat(0.0f)));
    vf polynomial;
    vf_polynomials(&polynomial, &r, 1, series, sizeof series / sizeof(float));
    const vf small = vf_fma(vf_mul(r, r), polynomial, vf_mul(n, vf_splat(TAUT_LN2_LOW)));
    const vf usual = vf_fma(n, vf_splat(TAUT_LN2_HIGH), vf_add(r, small));
    const vf at_most_zero = vf_select(vf_eq(x, vf_splat(0.0f)), vf_splat(-INFINITY), vf_splat(NAN));
    return vf_select(vf_le(x, vf_splat(0.0f)), at_most_zero, vf_select(vf_lt(x, vf_splat(INFINITY)), usual, x));
}

// Within 7 ULP. x P(x^2) / Q(x^2), which is exactly 1 from `limit` on and never above it.
TAUT_INLINE void vf_tanh_bundle(vf *x, int n) {
    static const float above[] = {1.33191165e-08f, 2.0583517e-05f, 0.0034940368f, 0.1337972f, 1.0f};
    static const float below[] = {7.762039e-07f, 0.00032830966f, 0.025871081f, 0.46713036f, 1.0f};
    const float limit = 9.02f;
    vf square[TAUT_LARGEST_BUNDLE], ratio[TAUT_LARGEST_BUNDLE], divisor[TAUT_LARGEST_BUNDLE];
    TAUT_ABREAST(square, vf_mul(x[i], x[i]));
    TAUT_POLYNOMIALS(ratio, square, above);
    TAUT_POLYNOMIALS(divisor, square, below);
    TAUT_ABREAST(ratio, vf_div(ratio[i], divisor[i]));
    TAUT_ABREAST(ratio, vf_select(vf_le(vf_splat(limit * limit), square[i]), x[i], vf_mul(x[i], ratio[i])));
    TAUT_ABREAST(x, vf_clamp(ratio[i], -1.0f, 1.0f));
}

// Within 6 ULP, and 2 ULP beyond |x| = 2, where GELU takes 1 + erf(x) and little is left.
// erfc(x) = (1 + x P(x))^-8, after Abramowitz and Stegun 7.1.28. Squaring without the 1 keeps small results accurate.
TAUT_INLINE void vf_erf_bundle(vf *x, int n) {
    static const float series[] = {4.669642e-06f, -3.26901e-06f, 3.165547e-05f, 0.00026286146f, 0.0013281492f,
                                   0.0033740147f, 0.0245422f,    0.08952441f,   0.1410474f};
    vf size[TAUT_LARGEST_BUNDLE], excess[TAUT_LARGEST_BUNDLE];
    TAUT_ABREAST(size, vf_at_most(vf_abs(x[i]), vf_splat(4.0f)));
    TAUT_POLYNOMIALS(excess, size, series);
    TAUT_ABREAST(excess, vf_mul(size[i], excess[i]));
    TAUT_EACH(squaring, 3) TAUT_ABREAST(excess, vf_fma(excess[i], excess[i], vf_add(excess[i], excess[i])));
    TAUT_ABREAST(excess, vf_div(excess[i], vf_add(excess[i], vf_splat(1.0f))));
    TAUT_ABREAST(x, vf_from_bits(vi_or(vf_bits(excess[i]), vi_and(vf_bits(x[i]), vi_splat(INT32_MIN)))));
}

#define TAUT_BUNDLES(name, n, condition)    \
    for (; condition; count -= n, x += n) { \
        vf bundle[TAUT_LARGEST_BUNDLE];     \
        TAUT_EACH(i, n) bundle[i] = x[i];   \
        name##_bundle(bundle, n);           \
        TAUT_EACH(i, n) x[i] = bundle[i];   \
    }

// Each function on one vector, and on `count` of them in memory. That is a true call: inlined, its need for registers
// would cost the tile before it some.
#define TAUT_UNBUNDLED(name)                                      \
    TAUT_INLINE vf name(vf x) { return name##_bundle(&x, 1), x; } \
    TAUT_SHARED void name##_all(vf *x, int count) {               \
        TAUT_BUNDLES(name, 6, count >= 6 && count != 8)           \
        TAUT_BUNDLES(name, 4, count >= 4)                         \
        TAUT_BUNDLES(name, 1, count >= 1)                         \
    }
TAUT_UNBUNDLED(vf_exp)
TAUT_UNBUNDLED(vf_sigmoid)
TAUT_UNBUNDLED(vf_tanh)
TAUT_UNBUNDLED(vf_erf)

TAUT_INLINE vf vf_exp_of_negative(vf x) { return vf_exp_of_negative_bundle(&x, 1), x; }

#endif
