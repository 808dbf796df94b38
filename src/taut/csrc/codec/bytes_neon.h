// SPDX-License-Identifier: 0BSD
// Decoding bytes with NEON's table look-ups, 16 at a time. bytes_avx2.h says what each function does.
// An index past a table's end gives zero in a look-up, and keeps the old byte in its extending form.
#ifndef TAUT_CODEC_BYTES_H
#define TAUT_CODEC_BYTES_H

#include "format.h"

typedef uint8x16_t taut_bytes;

#ifdef __aarch64__
TAUT_INLINE taut_bytes taut_pick(taut_bytes table, taut_bytes index) { return vqtbl1q_u8(table, index); }
TAUT_INLINE taut_bytes taut_pick_over(taut_bytes old, taut_bytes table, taut_bytes index) {
    return vqtbx1q_u8(old, table, index);
}
TAUT_INLINE taut_bytes taut_pick_over_32(taut_bytes old, const uint8_t *table, taut_bytes index) {
    return vqtbx2q_u8(old, vld1q_u8_x2(table), index);
}
#else
TAUT_INLINE taut_bytes taut_pick(taut_bytes table, taut_bytes index) {
    const uint8x8x2_t halves = {{vget_low_u8(table), vget_high_u8(table)}};
    return vcombine_u8(vtbl2_u8(halves, vget_low_u8(index)), vtbl2_u8(halves, vget_high_u8(index)));
}
TAUT_INLINE taut_bytes taut_pick_over(taut_bytes old, taut_bytes table, taut_bytes index) {
    return vbslq_u8(vcltq_u8(index, vdupq_n_u8(16)), taut_pick(table, index), old);
}
TAUT_INLINE taut_bytes taut_pick_over_32(taut_bytes old, const uint8_t *table, taut_bytes index) {
    const uint8x8x4_t quarters = {{vld1_u8(table), vld1_u8(table + 8), vld1_u8(table + 16), vld1_u8(table + 24)}};
    return vcombine_u8(vtbx4_u8(vget_low_u8(old), quarters, vget_low_u8(index)),
                       vtbx4_u8(vget_high_u8(old), quarters, vget_high_u8(index)));
}
#endif

typedef struct {
    taut_bytes first_bytes, first_entries;  // where each code starts, and the start of the table
    int8x16_t shifts;
    const uint8_t *table;
} taut_lookup;

TAUT_INLINE taut_lookup taut_open_table(int bits, const uint8_t *table) {
    const taut_bytes starts = (taut_bytes){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * (uint8_t)bits;
    return (taut_lookup){starts >> 3, vld1q_u8(table), -(int8x16_t)(starts & 7), table};
}

// All ones at each place whose bit is set.
TAUT_INLINE taut_bytes taut_flags(uint64_t bits) {
    const taut_bytes spread = vcombine_u8(vdup_n_u8((uint8_t)bits), vdup_n_u8((uint8_t)(bits >> 8)));
    return vtstq_u8(spread, (taut_bytes){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128});
}

// Puts consecutive bytes at the flagged places, and moves `from` past them. There is no byte expand, so each place
// counts the flags up to itself: within four bytes by a product, then within eight, then sixteen.
TAUT_INLINE taut_bytes taut_fill_flagged(taut_bytes old, taut_bytes flags, const uint8_t **from) {
    enum { NO = 0xff };
    taut_bytes counts = (taut_bytes)vmulq_n_u32((uint32x4_t)(flags & 1), 0x01010101);
    counts += taut_pick(counts, (taut_bytes){NO, NO, NO, NO, 3, 3, 3, 3, NO, NO, NO, NO, 11, 11, 11, 11});
    counts += taut_pick(counts, (taut_bytes){NO, NO, NO, NO, NO, NO, NO, NO, 7, 7, 7, 7, 7, 7, 7, 7});
    const taut_bytes filled = taut_pick_over(old, vld1q_u8(*from), (counts + flags) | ~flags);
    *from += vgetq_lane_u8(counts, 15);
    return filled;
}

TAUT_INLINE vi taut_expand(uint64_t present, const uint8_t *from) {
    return (vi)taut_fill_flagged(vdupq_n_u8(0), taut_flags(present), &from);
}

TAUT_INLINE vi taut_look_up(const taut_code *code, const taut_lookup *lookup, const uint8_t *codes, uint64_t live,
                            const uint8_t **escapes) {
    const taut_bytes packed = vld1q_u8(codes);
    taut_bytes index = vshlq_u8(taut_pick(packed, lookup->first_bytes), lookup->shifts);
    if (code->bits & (code->bits - 1))
        index |= vshlq_u8(taut_pick(packed, lookup->first_bytes + 1), lookup->shifts + 8);
    index &= (uint8_t)((1 << code->bits) - 1);

    taut_bytes bytes = code->bits <= 4 ? taut_pick(lookup->first_entries, index) : index;
    TAUT_EACH(piece, 4) {
        if (32 * (piece + 1) <= 1 << code->bits)
            bytes = taut_pick_over_32(bytes, lookup->table + 32 * piece, index - (uint8_t)(32 * piece));
    }
    taut_bytes escaped = vceqq_u8(index, vdupq_n_u8(0));
    if ((uint16_t)live != 0xffff) escaped &= taut_flags(live);
    return (vi)taut_fill_flagged(bytes, escaped, escapes);
}

#define TAUT_HAS_NIBBLE_LINES 1
TAUT_INLINE void taut_look_up_nibbles(const taut_lookup *lookup, const uint8_t *codes, const uint8_t **escapes,
                                      vi *parts) {
    taut_bytes index[4], least[2];
    TAUT_EACH(half, 2) {
        const taut_bytes pairs = vld1q_u8(codes + 16 * half), even = pairs & 15, odd = pairs >> 4;
        const uint8x16x2_t zipped = vzipq_u8(even, odd);
        index[2 * half] = zipped.val[0], index[2 * half + 1] = zipped.val[1];
        least[half] = vminq_u8(even, odd);
    }
    TAUT_EACH(part, 4) parts[part] = (vi)taut_pick(lookup->first_entries, index[part]);
    const taut_bytes any = vceqq_u8(vminq_u8(least[0], least[1]), vdupq_n_u8(0));
    if (__builtin_expect(!vget_lane_u64((uint64x1_t)vshrn_n_u16((uint16x8_t)any, 4), 0), 1)) return;
    TAUT_EACH(part, 4) {
        parts[part] = (vi)taut_fill_flagged((taut_bytes)parts[part], vceqq_u8(index[part], vdupq_n_u8(0)), escapes);
    }
}

#endif
