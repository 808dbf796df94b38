// SPDX-License-Identifier: 0BSD
// What the vector and the plain decoder share: a place in the streams, and where the weights go.
#ifndef TAUT_CODEC_READER_H
#define TAUT_CODEC_READER_H

#include "format.h"

#define TAUT_STRIP_VECTORS (TAUT_STRIP / TAUT_LANES)
#define TAUT_MOST_CODED_ROWS 5

// How far ahead each stream is prefetched, in bytes.
#ifndef TAUT_LINES_AHEAD
#define TAUT_LINES_AHEAD 3072
#endif
#ifndef TAUT_ESCAPES_AHEAD
#define TAUT_ESCAPES_AHEAD 512
#endif

typedef struct {
    const uint8_t *lines, *escapes, *masks, *table;
    ptrdiff_t strip;
} taut_reader;

// A line's codes start at `codes`, and its raw planes, of `count` bytes each, at `raw`.
typedef struct {
    uint64_t present, negative;
    ptrdiff_t count;
    const uint8_t *codes, *raw;
} taut_line;

// A decoder gives words: a float32's bits for TAUT_F32 and TAUT_BF16, a half in the low bits for TAUT_F16, and four
// bytes for TAUT_U8_I8. Each is multiplied by `rows` activations into `sums`. With no rows, it is just left there.
typedef struct {
    int rows;
    vi x[TAUT_MOST_CODED_ROWS];
    taut_sum *sums;
} taut_sink;

TAUT_INLINE vf taut_word_value(taut_encoding encoding, vi word) {
    return encoding == TAUT_F16 ? vf_from_f16(word) : vf_from_bits(word);
}

TAUT_INLINE void taut_put(taut_encoding encoding, const taut_sink *sink, int vector, vi word) {
    if (!sink->rows) sink->sums[vector].i = word;
    TAUT_EACH(row, sink->rows) {
        taut_sum *sum = &sink->sums[row * TAUT_STRIP_VECTORS + vector];
        if (encoding == TAUT_U8_I8)
            sum->i = vi_dot_bytes(sink->x[row], word, sum->i);
        else
            sum->f = vf_fma(vf_from_bits(sink->x[row]), taut_word_value(encoding, word), sum->f);
    }
}

TAUT_INLINE taut_reader taut_open_block(const taut_code *code, taut_streams streams, ptrdiff_t strip, ptrdiff_t block) {
    const taut_block at = taut_block_at(code, streams.index, strip, block);
    const uint8_t *data = streams.data;
    return (taut_reader){data + at.lines, data + at.escapes, data + at.masks, data + at.table, strip};
}

// `whole` promises that all 64 weights are present.
TAUT_INLINE taut_line taut_next_line(const taut_code *code, taut_reader *reader, ptrdiff_t number, bool whole) {
    taut_line line = {.present = UINT64_MAX, .count = TAUT_STRIP, .codes = reader->lines};
    if (!whole) {
        line.present = code->masks ? taut_load_u64(reader->masks) : taut_inside(code, reader->strip, number);
        line.negative = code->masks == 2 ? taut_load_u64(reader->masks + 8) : 0;
        line.count = taut_count_bits(line.present);
        TAUT_PREFETCH(taut_ahead(reader->masks, TAUT_ESCAPES_AHEAD));
        reader->masks += 8 * code->masks;
    }
    line.raw = line.codes + taut_code_bytes(code, line.count);
    reader->lines += taut_line_bytes(code, line.count);
    TAUT_EACH(plane, 1 + taut_raw_planes(code->encoding)) {
        TAUT_PREFETCH(taut_ahead(line.codes, TAUT_LINES_AHEAD + 64 * plane));
    }
    TAUT_PREFETCH(taut_ahead(reader->escapes, TAUT_ESCAPES_AHEAD));
    return line;
}

#endif
