// SPDX-License-Identifier: 0BSD
// The part of neon.h for which ARMv7 has no single instruction.
#ifndef TAUT_SIMD_NEON_ARMV7_H
#define TAUT_SIMD_NEON_ARMV7_H

// Rounded twice, since the fused instruction cannot take one lane of an operand.
TAUT_INLINE vf vf_fma(vf a, vf b, vf c) { return vmlaq_f32(c, a, b); }

// Lane by lane, since NEON's own estimates are not correctly rounded.
TAUT_INLINE vf vf_div(vf a, vf b) { return (vf){a[0] / b[0], a[1] / b[1], a[2] / b[2], a[3] / b[3]}; }
TAUT_INLINE vf vf_sqrt(vf x) { return (vf){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])}; }

TAUT_INLINE vf taut_with_sign_of(vf size, vf x) { return vbslq_f32(vdupq_n_u32(0x80000000), x, size); }

// From 2^23 on every float is whole, so adding that rounds a smaller one.
TAUT_INLINE vf vf_round(vf x) {
    const vf size = vabsq_f32(x), whole = vf_splat(0x1p23f);
    return vf_select(vf_lt(size, whole), taut_with_sign_of(vf_sub(vf_add(size, whole), whole), x), x);
}
TAUT_INLINE vf vf_floor(vf x) {
    const vf nearest = vf_round(x);
    return vf_select(vf_lt(x, nearest), vf_sub(nearest, vf_splat(1.0f)), nearest);
}
TAUT_INLINE vf vf_ceil(vf x) { return vnegq_f32(vf_floor(vnegq_f32(x))); }

// gcc offers the intrinsics only under a flag that clang refuses.
TAUT_INLINE vf taut_widen_f16(uint16x4_t halves) {
    vf x;
    __asm__("vcvt.f32.f16 %q0, %P1" : "=w"(x) : "w"(halves));
    return x;
}
TAUT_INLINE uint16x4_t taut_narrow_f16(vf x) {
    uint16x4_t halves;
    __asm__("vcvt.f16.f32 %P0, %q1" : "=w"(halves) : "w"(x));
    return halves;
}

TAUT_INLINE int8x16_t taut_part_pairs(vi x) {
    __asm__("vuzp.16 %e0, %f0" : "+w"(x));
    return (int8x16_t)x;
}

#define TAUT_LOW_PRODUCTS "vmull.s8 %q0, %e1, %e2"
#define TAUT_HIGH_PRODUCTS "vmull.s8 %q0, %f1, %f2"
#define TAUT_ADD_PAIRS "vpadal.s16 %q0, %q1"

// Only the first eight registers can give a lane.
#define TAUT_LANE_ASM(lane, sum, w, x) __asm__ volatile("vmla.f32 %q0, %q1, " lane : "+w"(sum) : "w"(w), "t"(x))
TAUT_INLINE vf vf_fma_lane(vf x, int lane, vf w, vf sum) {
    if (lane == 0) TAUT_LANE_ASM("%e2[0]", sum, w, x);
    if (lane == 1) TAUT_LANE_ASM("%e2[1]", sum, w, x);
    if (lane == 2) TAUT_LANE_ASM("%f2[0]", sum, w, x);
    if (lane == 3) TAUT_LANE_ASM("%f2[1]", sum, w, x);
    return sum;
}

#endif
