// SPDX-License-Identifier: 0BSD
// The part of neon.h that needs AArch64.
#ifndef TAUT_SIMD_NEON_AARCH64_H
#define TAUT_SIMD_NEON_AARCH64_H

TAUT_INLINE vf vf_div(vf a, vf b) { return vdivq_f32(a, b); }
TAUT_INLINE vf vf_sqrt(vf x) { return vsqrtq_f32(x); }
TAUT_INLINE vf vf_floor(vf x) { return vrndmq_f32(x); }
TAUT_INLINE vf vf_ceil(vf x) { return vrndpq_f32(x); }
TAUT_INLINE vf vf_round(vf x) { return vrndnq_f32(x); }

TAUT_INLINE vf taut_widen_f16(uint16x4_t halves) { return vcvt_f32_f16(vreinterpret_f16_u16(halves)); }
TAUT_INLINE uint16x4_t taut_narrow_f16(vf x) { return vreinterpret_u16_f16(vcvt_f16_f32(x)); }

TAUT_INLINE int8x16_t taut_part_pairs(vi x) {
    return vqtbl1q_s8((int8x16_t)x, (uint8x16_t){0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

// A product can take one lane of an operand for all four. See tile_by_lane.h.
#define TAUT_MULTIPLIES_BY_LANE 1

// The intrinsics want a literal.
#define TAUT_BY_LANE(intrinsic, sum, w, x, lane) \
    ((lane) == 0   ? intrinsic(sum, w, x, 0)     \
     : (lane) == 1 ? intrinsic(sum, w, x, 1)     \
     : (lane) == 2 ? intrinsic(sum, w, x, 2)     \
                   : intrinsic(sum, w, x, 3))

TAUT_INLINE vf vf_fma_lane(vf x, int lane, vf w, vf sum) { return TAUT_BY_LANE(vfmaq_laneq_f32, sum, w, x, lane); }

#ifdef __ARM_FEATURE_DOTPROD
#define TAUT_DOTS_BYTES_BY_LANE 1
TAUT_INLINE vi vi_dot_bytes_lane(vi x, int lane, vi w, vi sum) {
    return TAUT_BY_LANE(vdotq_laneq_s32, sum, (int8x16_t)w, (int8x16_t)x, lane);
}
#endif

// The instruction rounds to odd, and flushes subnormals to zero.
#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define TAUT_HAS_BF16_DOT 1
TAUT_INLINE vf vf_dot_bf16(vi x, vi w, vf sum) {
    return vbfdotq_f32(sum, vreinterpretq_bf16_s32(w), vreinterpretq_bf16_s32(x));
}
TAUT_INLINE vf vf_dot_bf16_lane(vi x, int lane, vi w, vf sum) {
    return TAUT_BY_LANE(vbfdotq_laneq_f32, sum, vreinterpretq_bf16_s32(w), vreinterpretq_bf16_s32(x), lane);
}
#endif

#endif
