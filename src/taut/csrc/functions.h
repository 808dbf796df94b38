// SPDX-License-Identifier: 0BSD
// exp, log, tanh, sigmoid and erf over vectors, since compilers do not vectorise libm's. The coefficients are
// minimax fits of the relative error, by Lawson's reweighted least squares. Every one passes NaN through.
#ifndef TAUT_FUNCTIONS_H
#define TAUT_FUNCTIONS_H

#include "vector.h"

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
#define TAUT_LN2_HIGH 0x1.62e4p-1f
#define TAUT_LN2_LOW 0x1.7f7d1cp-20f
// Adding this to a small float rounds it to an integer, which is left in the low bits.
#define TAUT_ROUNDER 0x1.8p23f

// Horner's rule, from the highest power down.
#define TAUT_POLYNOMIAL(x, coefficients) vf_polynomial(x, coefficients, sizeof coefficients / sizeof(float))
TAUT_INLINE vf vf_polynomial(vf x, const float *coefficients, int count) {
    vf sum = vf_splat(coefficients[0]);
    TAUT_EACH(i, count - 1) sum = vf_fma(sum, x, vf_splat(coefficients[i + 1]));
    return sum;
}

TAUT_INLINE vf vf_clamp(vf x, float low, float high) {
    return vf_at_most(vf_at_least(x, vf_splat(low)), vf_splat(high));
}

// x * 2^n, where `rounded` is n + TAUT_ROUNDER.
TAUT_INLINE vf vf_times_power_of_two(vf x, vf rounded) {
#ifdef TAUT_HAS_SCALE
    return vf_scale(x, vf_sub(rounded, vf_splat(TAUT_ROUNDER)));
#else
    // In two steps, since 2^n itself may be no float.
    const vi n = vi_sub(vf_bits(rounded), vf_bits(vf_splat(TAUT_ROUNDER))), half = vi_shr(n, vi_splat(1));
    const vf first = vf_from_bits(vi_shl(vi_add(half, vi_splat(127)), vi_splat(23)));
    const vf second = vf_from_bits(vi_shl(vi_add(vi_sub(n, half), vi_splat(127)), vi_splat(23)));
    return vf_mul(vf_mul(x, first), second);
#endif
}

// For -105 <= x <= 105. exp(x) = 2^n exp(r), with |r| <= ln(2) / 2.
TAUT_INLINE vf vf_exp_in_range(vf x) {
    static const float series[] = {0.0013814559f, 0.008368735f, 0.04166839f, 0.16666521f, 0.49999994f, 1.0f, 1.0f};
    const vf rounded = vf_fma(x, vf_splat(1.442695f), vf_splat(TAUT_ROUNDER));
    const vf n = vf_sub(rounded, vf_splat(TAUT_ROUNDER));
    const vf r = vf_fma(n, vf_splat(-TAUT_LN2_LOW), vf_fma(n, vf_splat(-TAUT_LN2_HIGH), x));
    return vf_times_power_of_two(TAUT_POLYNOMIAL(r, series), rounded);
}

// Within 2 ULP.
TAUT_INLINE vf vf_exp(vf x) { return vf_exp_in_range(vf_clamp(x, -105.0f, 105.0f)); }

// For x <= 0, as in softmax. A result that would be subnormal, and slow to multiply by, is zero.
TAUT_INLINE vf vf_exp_of_negative(vf x) {
    const vf least = vf_splat(-80.0f);
    return vf_select(vf_lt(x, least), vf_splat(0.0f), vf_exp_in_range(vf_at_least(x, least)));
}

// Within 4 ULP. Results under 2^-126 may be zero.
TAUT_INLINE vf vf_sigmoid(vf x) { return vf_div(vf_splat(1.0f), vf_add(vf_splat(1.0f), vf_exp(vf_neg(x)))); }

// Within 2 ULP. x = 2^n m, with m between sqrt(1/2) and sqrt(2).
TAUT_INLINE vf vf_log(vf x) {
    static const float series[] = {-0.076196924f, 0.12903738f,  -0.13243437f, 0.14181954f, -0.16609049f,
                                   0.20001967f,   -0.25001583f, 0.33333325f,  -0.49999988f};
    const vm subnormal = vf_lt(x, vf_splat(0x1p-126f));
    const vi bits = vf_bits(vf_select(subnormal, vf_mul(x, vf_splat(0x1p24f)), x));
    const vi exponent = vi_shr(vi_sub(bits, vf_bits(vf_splat(0.70710677f))), vi_splat(23));
    const vf r = vf_sub(vf_from_bits(vi_sub(bits, vi_shl(exponent, vi_splat(23)))), vf_splat(1.0f));
    const vf n = vf_sub(vf_from_int(exponent), vf_select(subnormal, vf_splat(24.0f), vf_splat(0.0f)));
    const vf small = vf_fma(vf_mul(r, r), TAUT_POLYNOMIAL(r, series), vf_mul(n, vf_splat(TAUT_LN2_LOW)));
    const vf usual = vf_fma(n, vf_splat(TAUT_LN2_HIGH), vf_add(r, small));
    const vf at_most_zero = vf_select(vf_eq(x, vf_splat(0.0f)), vf_splat(-INFINITY), vf_splat(NAN));
    return vf_select(vf_le(x, vf_splat(0.0f)), at_most_zero, vf_select(vf_lt(x, vf_splat(INFINITY)), usual, x));
}

// Within 7 ULP. x P(x^2) / Q(x^2), which is exactly 1 from `limit` on and never above it.
TAUT_INLINE vf vf_tanh(vf x) {
    static const float above[] = {1.33191165e-08f, 2.0583517e-05f, 0.0034940368f, 0.1337972f, 1.0f};
    static const float below[] = {7.762039e-07f, 0.00032830966f, 0.025871081f, 0.46713036f, 1.0f};
    const float limit = 9.02f;
    const vf square = vf_mul(x, x);
    const vf ratio = vf_mul(x, vf_div(TAUT_POLYNOMIAL(square, above), TAUT_POLYNOMIAL(square, below)));
    return vf_clamp(vf_select(vf_le(vf_splat(limit * limit), square), x, ratio), -1.0f, 1.0f);
}

// Within 6 ULP, and 2 ULP beyond |x| = 2, where GELU takes 1 + erf(x) and little is left.
// erfc(x) = (1 + x P(x))^-8, after Abramowitz and Stegun 7.1.28. Squaring without the 1 keeps small results accurate.
TAUT_INLINE vf vf_erf(vf x) {
    static const float series[] = {4.669642e-06f, -3.26901e-06f, 3.165547e-05f, 0.00026286146f, 0.0013281492f,
                                   0.0033740147f, 0.0245422f,    0.08952441f,   0.1410474f};
    const vf size = vf_at_most(vf_abs(x), vf_splat(4.0f));
    vf excess = vf_mul(size, TAUT_POLYNOMIAL(size, series));
    TAUT_EACH(squaring, 3) excess = vf_fma(excess, excess, vf_add(excess, excess));
    const vf result = vf_div(excess, vf_add(excess, vf_splat(1.0f)));
    return vf_from_bits(vi_or(vf_bits(result), vi_and(vf_bits(x), vi_splat(INT32_MIN))));
}

#endif
