// SPDX-License-Identifier: 0BSD
// The decoder in plain C, one weight at a time.
#ifndef TAUT_CODEC_DECODE_H
#define TAUT_CODEC_DECODE_H

#include "reader.h"

typedef const uint8_t *taut_lookup;

TAUT_INLINE taut_lookup taut_open_table(int bits, const uint8_t *table) { return (void)bits, table; }

// The weight that is `rank`th of those present, in the top bits.
TAUT_INLINE uint32_t taut_decode_weight(const taut_code *code, taut_reader *reader, taut_lookup table,
                                        const taut_line *line, ptrdiff_t rank) {
    const size_t bit = (size_t)(rank * code->bits);
    const uint32_t around = line->codes[bit / 8] | (uint32_t)line->codes[bit / 8 + 1] << 8;
    uint32_t byte = around >> bit % 8 & ((1u << code->bits) - 1);
    if (code->bits != 8) byte = byte ? table[byte] : *reader->escapes++;
    uint32_t word = byte << 24;
    TAUT_EACH(plane, taut_raw_planes(code->encoding)) {
        word |= (uint32_t)line->raw[plane * line->count + rank] << (16 - 8 * plane);
    }
    return taut_swaps_sign(code) ? taut_swap_sign(word) : word;
}

// With vectors, the words wait in `staged` until the term is whole.
TAUT_INLINE void taut_put_word(const taut_code *code, const taut_sink *sink, int32_t *staged, int column,
                               uint32_t word) {
    if (TAUT_LANES == 1)
        taut_put(code->encoding, sink, column, vi_splat((int32_t)word));
    else
        staged[column] = (int32_t)word;
}

TAUT_INLINE void taut_decode_term(const taut_code *code, taut_reader *reader, const taut_lookup *lookup, ptrdiff_t term,
                                  bool whole, const taut_sink *sink) {
    const int group = taut_group(code->encoding);
    int32_t staged[TAUT_LANES == 1 ? 1 : TAUT_STRIP];
    TAUT_NO_UNROLL for (int panel = 0; panel < group; panel++) {
        const taut_line line = taut_next_line(code, reader, term * group + panel, whole);
        ptrdiff_t rank = 0;
        uint32_t bytes = 0;
        TAUT_NO_UNROLL for (int place = 0; place < TAUT_STRIP; place++) {
            uint32_t word = (uint32_t)(line.negative >> place) << 31;
            if (whole || line.present >> place & 1) word = taut_decode_weight(code, reader, *lookup, &line, rank++);
            if (group == 1) {
                if (code->encoding == TAUT_F16) word >>= 16;
                taut_put_word(code, sink, staged, taut_float_column(place), word);
            } else {
                bytes = bytes >> 8 | word;
                if (place % 4 == 3) taut_put_word(code, sink, staged, panel * TAUT_PANEL + place / 4, bytes);
            }
        }
    }
    TAUT_NO_UNROLL for (int v = 0; TAUT_LANES > 1 && v < TAUT_STRIP_VECTORS; v++)
        taut_put(code->encoding, sink, v, vi_load_int32(staged + v * TAUT_LANES, TAUT_LANES));
}

#endif
