// SPDX-License-Identifier: 0BSD
// The functions that networks use, over vectors, since compilers do not vectorise libm's. The coefficients are
// minimax fits of the relative error, by Lawson's reweighted least squares. Every one passes NaN through.
//
// Each is one long chain, and a processor looks too few instructions ahead to overlap two of them. So each takes a
// bundle of `n` vectors, in place, and goes through it a step at a time. The results do not depend on `n`.
#ifndef TAUT_FUNCTIONS_H
#define TAUT_FUNCTIONS_H

#include "vector.h"

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
#define TAUT_LN2_HIGH 0x1.62e4p-1f
#define TAUT_LN2_LOW 0x1.7f7d1cp-20f
// Adding this to a small float rounds it to an integer, which is left in the low bits.
#define TAUT_ROUNDER 0x1.8p23f

#define TAUT_LARGEST_BUNDLE 6
#define TAUT_LARGEST_ANGLE 8192.0f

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

// For a result that has the sign of `x` anyway, unless it is zero, or one that has no sign yet.
TAUT_INLINE vf vf_with_sign_of(vf result, vf x) {
    return vf_from_bits(vi_or(vf_bits(result), vi_and(vf_bits(x), vi_splat(INT32_MIN))));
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

// x = n ln(2) + r, with |r| <= ln(2) / 2. It leaves r in `x`, and n + TAUT_ROUNDER in `rounded`.
TAUT_INLINE void vf_split_off_ln2(vf *x, vf *rounded, int n) {
    vf whole[TAUT_LARGEST_BUNDLE];
    TAUT_ABREAST(rounded, vf_fma(x[i], vf_splat(1.442695f), vf_splat(TAUT_ROUNDER)));
    TAUT_ABREAST(whole, vf_sub(rounded[i], vf_splat(TAUT_ROUNDER)));
    TAUT_ABREAST(x, vf_fma(whole[i], vf_splat(-TAUT_LN2_HIGH), x[i]));
    TAUT_ABREAST(x, vf_fma(whole[i], vf_splat(-TAUT_LN2_LOW), x[i]));
}

// For -105 <= x <= 105. With `normal` it is for -87 <= x <= 89, and may overflow from 88 on.
TAUT_INLINE void vf_exp_in_range(vf *x, int n, bool normal) {
    static const float series[] = {0.0013814559f, 0.008368735f, 0.04166839f, 0.16666521f, 0.49999994f, 1.0f, 1.0f};
    vf rounded[TAUT_LARGEST_BUNDLE], sums[TAUT_LARGEST_BUNDLE];
    vf_split_off_ln2(x, rounded, n);
    TAUT_POLYNOMIALS(sums, x, series);
    TAUT_ABREAST(x, vf_times_power_of_two(sums[i], rounded[i], normal));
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

// Within 3 ULP. exp(x) - 1 = 2 (h (exp(r) - 1) + h - 1/2), where h = 2^(n - 1), which unlike 2^n cannot overflow.
TAUT_INLINE void vf_expm1_bundle(vf *x, int n) {
    static const float series[] = {0.0013882518f, 0.008366538f, 0.0416672f, 0.16666543f, 0.49999997f};
    vf r[TAUT_LARGEST_BUNDLE], h[TAUT_LARGEST_BUNDLE], sums[TAUT_LARGEST_BUNDLE];
    TAUT_ABREAST(r, vf_clamp(x[i], -20.0f, 89.0f));
    vf_split_off_ln2(r, h, n);
    TAUT_POLYNOMIALS(sums, r, series);
    TAUT_ABREAST(sums, vf_fma(vf_mul(r[i], r[i]), sums[i], r[i]));
    TAUT_ABREAST(h, vf_times_power_of_two(vf_splat(0.5f), h[i], false));
    TAUT_ABREAST(sums, vf_fma(h[i], sums[i], vf_sub(h[i], vf_splat(0.5f))));
    TAUT_ABREAST(x, vf_with_sign_of(vf_add(sums[i], sums[i]), x[i]));
}

// Within 4 ULP. Results under 2^-126 may be zero.
TAUT_INLINE void vf_sigmoid_bundle(vf *x, int n) {
    TAUT_ABREAST(x, vf_clamp(vf_neg(x[i]), -87.0f, 89.0f));
    vf_exp_in_range(x, n, true);
    TAUT_ABREAST(x, vf_div(vf_splat(1.0f), vf_add(vf_splat(1.0f), x[i])));
}

// x = 2^k m, with m between sqrt(1/2) and sqrt(2). It gives log(x) + offset * ln(2), for a positive and normal x.
TAUT_INLINE void vf_log_of_normal(vf *x, const vf *offset, int n) {
    static const float series[] = {-0.076196924f, 0.12903738f,  -0.13243437f, 0.14181954f, -0.16609049f,
                                   0.20001967f,   -0.25001583f, 0.33333325f,  -0.49999988f};
    vf k[TAUT_LARGEST_BUNDLE], sums[TAUT_LARGEST_BUNDLE];
    TAUT_EACH(i, n) {
        const vi exponent = vi_shr(vi_sub(vf_bits(x[i]), vf_bits(vf_splat(0.70710677f))), vi_splat(23));
        x[i] = vf_sub(vf_from_bits(vi_sub(vf_bits(x[i]), vi_shl(exponent, vi_splat(23)))), vf_splat(1.0f));
        k[i] = offset ? vf_add(vf_from_int(exponent), offset[i]) : vf_from_int(exponent);
    }
    TAUT_POLYNOMIALS(sums, x, series);
    TAUT_ABREAST(sums, vf_fma(vf_mul(x[i], x[i]), sums[i], vf_mul(k[i], vf_splat(TAUT_LN2_LOW))));
    TAUT_ABREAST(x, vf_fma(k[i], vf_splat(TAUT_LN2_HIGH), vf_add(x[i], sums[i])));
}

// `usual`, unless `x` is not a positive and finite number.
TAUT_INLINE vf vf_log_or_edge(vf usual, vf x) {
    const vf at_most_zero = vf_select(vf_eq(x, vf_splat(0.0f)), vf_splat(-INFINITY), vf_splat(NAN));
    return vf_select(vf_le(x, vf_splat(0.0f)), at_most_zero, vf_select(vf_lt(x, vf_splat(INFINITY)), usual, x));
}

// Within 2 ULP.
TAUT_INLINE void vf_log_bundle(vf *x, int n) {
    vf logs[TAUT_LARGEST_BUNDLE], offset[TAUT_LARGEST_BUNDLE];
    TAUT_EACH(i, n) {
        const vm subnormal = vf_lt(x[i], vf_splat(0x1p-126f));
        logs[i] = vf_select(subnormal, vf_mul(x[i], vf_splat(0x1p24f)), x[i]);
        offset[i] = vf_select(subnormal, vf_splat(-24.0f), vf_splat(0.0f));
    }
    vf_log_of_normal(logs, offset, n);
    TAUT_ABREAST(x, vf_log_or_edge(logs[i], x[i]));
}

// Within 3 ULP. What rounding took from 1 + x is put back through the slope of log.
TAUT_INLINE void vf_log1p_bundle(vf *x, int n) {
    vf logs[TAUT_LARGEST_BUNDLE];
    TAUT_ABREAST(logs, vf_add(x[i], vf_splat(1.0f)));
    vf_log_of_normal(logs, NULL, n);
    TAUT_EACH(i, n) {
        const vf sum = vf_add(x[i], vf_splat(1.0f)), lost = vf_sub(x[i], vf_sub(sum, vf_splat(1.0f)));
        x[i] = vf_with_sign_of(vf_log_or_edge(vf_add(logs[i], vf_div(lost, sum)), sum), x[i]);
    }
}

// Puts libm's result in each lane whose angle is past TAUT_LARGEST_ANGLE.
TAUT_SHARED void taut_mend_large_angles(const float *angles, float *sines, int count, int quarter_turns) {
    for (int i = 0; i < count; i++) {
        if (fabsf(angles[i]) > TAUT_LARGEST_ANGLE) sines[i] = quarter_turns ? cosf(angles[i]) : sinf(angles[i]);
    }
}

// The sine of x and 0 or 1 `quarter_turns` more. x = k pi/2 + r, and k says whether that is sin(r) or cos(r), and its
// sign. All but the last part of pi/2 have 11 bits, so that their products with k are exact.
TAUT_INLINE void vf_turned_sines(vf *x, int n, int quarter_turns) {
    static const float minus_half_pi[] = {-0x1.92p0f, -0x1.fb4p-12f, -0x1.444p-24f, -0x1.68cp-39f, -0x1.1a6264p-54f};
    static const float odd[] = {-0.00019503052f, 0.008332071f, -0.16666654f};
    static const float even[] = {2.4367688e-05f, -0.001388651f, 0.041666616f, -0.5f, 1.0f};
    vf rounded[TAUT_LARGEST_BUNDLE], r[TAUT_LARGEST_BUNDLE], square[TAUT_LARGEST_BUNDLE], sums[TAUT_LARGEST_BUNDLE];
    vf largest = vf_splat(0.0f);
    TAUT_ABREAST(r, vf_abs(x[i]));
    TAUT_EACH(i, n) largest = vf_max(largest, r[i]);
    TAUT_ABREAST(rounded, vf_fma(r[i], vf_splat(0.63661975f), vf_splat(TAUT_ROUNDER)));
    TAUT_ABREAST(sums, vf_sub(rounded[i], vf_splat(TAUT_ROUNDER)));
    TAUT_EACH(part, 5) TAUT_ABREAST(r, vf_fma(sums[i], vf_splat(minus_half_pi[part]), r[i]));
    TAUT_ABREAST(square, vf_mul(r[i], r[i]));
    TAUT_POLYNOMIALS(sums, square, odd);
    TAUT_ABREAST(r, vf_fma(vf_mul(r[i], square[i]), sums[i], r[i]));
    TAUT_POLYNOMIALS(sums, square, even);
    TAUT_EACH(i, n) {
        const vi k = vi_add(vf_bits(rounded[i]), vi_splat(quarter_turns));
        const vi sign = vi_xor(vi_shl(k, vi_splat(30)), quarter_turns ? vi_splat(0) : vf_bits(x[i]));
        const vf size = vf_select(vi_eq(vi_and(k, vi_splat(1)), vi_splat(0)), r[i], sums[i]);
        r[i] = vf_from_bits(vi_xor(vf_bits(size), vi_and(sign, vi_splat(INT32_MIN))));
    }
    if (!(vf_max_lanes(largest) <= TAUT_LARGEST_ANGLE)) {
        float angles[TAUT_LARGEST_BUNDLE * TAUT_LANES], sines[TAUT_LARGEST_BUNDLE * TAUT_LANES];
        TAUT_EACH(i, n) vf_store(angles + i * TAUT_LANES, x[i], TAUT_LANES);
        TAUT_EACH(i, n) vf_store(sines + i * TAUT_LANES, r[i], TAUT_LANES);
        taut_mend_large_angles(angles, sines, n * TAUT_LANES, quarter_turns);
        TAUT_EACH(i, n) r[i] = vf_load(sines + i * TAUT_LANES, TAUT_LANES);
    }
    TAUT_EACH(i, n) x[i] = r[i];
}

// Both within 3 ULP.
TAUT_INLINE void vf_sin_bundle(vf *x, int n) { vf_turned_sines(x, n, 0); }
TAUT_INLINE void vf_cos_bundle(vf *x, int n) { vf_turned_sines(x, n, 1); }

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
    TAUT_ABREAST(x, vf_with_sign_of(excess[i], x[i]));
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
TAUT_UNBUNDLED(vf_expm1)
TAUT_UNBUNDLED(vf_log)
TAUT_UNBUNDLED(vf_log1p)
TAUT_UNBUNDLED(vf_sin)
TAUT_UNBUNDLED(vf_cos)
TAUT_UNBUNDLED(vf_sigmoid)
TAUT_UNBUNDLED(vf_tanh)
TAUT_UNBUNDLED(vf_erf)

TAUT_INLINE vf vf_exp_of_negative(vf x) { return vf_exp_of_negative_bundle(&x, 1), x; }

#endif
