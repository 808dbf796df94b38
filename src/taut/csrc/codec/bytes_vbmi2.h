// SPDX-License-Identifier: 0BSD
// Decoding bytes with AVX-512 VBMI2: a whole line at a time, with no branch. bytes_avx2.h says what each does.
#ifndef TAUT_CODEC_BYTES_H
#define TAUT_CODEC_BYTES_H

#include "format.h"

typedef struct {
    vi spread, shifts, mask, tables[2];
} taut_lookup;

TAUT_INLINE taut_lookup taut_open_table(int bits, const uint8_t *table) {
    // Each 64-bit lane gets the bytes of eight codes, and each of its bytes then picks its own code out of them.
    const int64_t places = INT64_C(0x0706050403020100), step = bits * INT64_C(0x0101010101010101);
    return (taut_lookup){
        .spread = _mm512_setr_epi64(places, places + step, places + 2 * step, places + 3 * step, places + 4 * step,
                                    places + 5 * step, places + 6 * step, places + 7 * step),
        .shifts = _mm512_set1_epi64(places * bits),
        .mask = _mm512_set1_epi8((char)((1 << bits) - 1)),
        .tables = {_mm512_loadu_si512(table), _mm512_loadu_si512(bits == 7 ? table + 64 : table)},
    };
}

TAUT_INLINE vi taut_expand(uint64_t present, const uint8_t *from) {
    vi bytes = _mm512_loadu_si512(from);
    TAUT_SETTLE(bytes);  // expanding straight from memory is slow on AMD
    return _mm512_maskz_expand_epi8(present, bytes);
}

TAUT_INLINE vi taut_look_up(const taut_code *code, const taut_lookup *lookup, const uint8_t *codes, uint64_t live,
                            const uint8_t **escapes) {
    const vi spread = _mm512_permutexvar_epi8(lookup->spread, _mm512_loadu_si512(codes));
    const vi index = _mm512_multishift_epi64_epi8(lookup->shifts, spread);
    const uint64_t escaped = _mm512_mask_testn_epi8_mask(live, index, lookup->mask);
    vi others = _mm512_loadu_si512(*escapes);
    TAUT_SETTLE(others);
    *escapes += taut_count_bits(escaped);
    const vi entry = vi_and(index, lookup->mask);
    const vi bytes = code->bits == 7 ? _mm512_permutex2var_epi8(lookup->tables[0], entry, lookup->tables[1])
                                     : _mm512_permutexvar_epi8(entry, lookup->tables[0]);
    return _mm512_mask_expand_epi8(bytes, escaped, others);
}

#endif
