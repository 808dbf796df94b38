// SPDX-License-Identifier: 0BSD
// Decodes the lossless format of codec/format.h in registers.
//
// 256 threads take a block of the format together. Four threads share a line, 16 places each, and each takes a piece
// of four lines. A piece stays in byte planes, so that every instruction works on four weights or eight: the table is
// a byte permute, and so is putting escapes in their places. Where a piece's escapes start is a prefix sum of counts.
#ifndef TAUT_CUDA_CODED_CUH
#define TAUT_CUDA_CODED_CUH

#include "walk.cuh"

namespace taut {

constexpr int STRIP = 64, BLOCK_LINES = 256;  // as the format has them
constexpr int LINE_THREADS = 256, PIECES = 4, PIECE = 16;

// A thread's lines, counted from the start of the block, and which quarter of each it takes.
TAUT_DEVICE int own_line(int piece) { return threadIdx.x / WARP * 32 + piece * 8 + threadIdx.x % WARP / 4; }
TAUT_DEVICE int own_quarter() { return threadIdx.x % 4; }

// The 16 weights of a piece, in the order of their places.
template <class B>
using Piece = Words<PIECE * sizeof(B) / 4>;

// The places of a piece of floats come as four quads of neighbouring columns. Bytes are one quad of groups.
TAUT_DEVICE int place_in_quad(int quad, int column) { return quad / 2 * 8 + quad % 2 + 2 * column; }

template <class B>
TAUT_DEVICE int quad_column(int quad) {
    return (GROUP<B> == 1 ? quad : own_line(0) % 4) * PANEL + own_quarter() * 4;
}

// N words from any bit. It reads a few bytes more, for which the format leaves slack.
template <int N>
TAUT_DEVICE Words<N> load_from_bit(const uint8_t *data, uint32_t byte, uint32_t bit = 0) {
    const Words<N + 1> around = load_constant<N + 1, 1>(data + (byte & ~3u));
    Words<N> words;
    TAUT_FOR(i, N) words.at[i] = __funnelshift_r(around.at[i], around.at[i + 1], byte * 8 + bit);
    return words;
}

// `flags` has the low bit of a nibble for each place, and at most four are set. Gives selectors for pick_bytes that
// keep the other places of its first operand, and fill these from the second, in order. The product counts the flags
// below each nibble.
TAUT_DEVICE uint32_t filling(uint32_t flags) {
    return pick_bits(flags * 15, flags * 0x11111110u + 0x44444444u, 0x32103210u);
}

// Moves eight fields of `Bits` each apart, into nibbles.
template <int Bits>
TAUT_DEVICE uint32_t to_nibbles(uint32_t x) {
    if constexpr (Bits < 4) {
        x = pick_bits(0x0000ffffu, x, x << 4 * (4 - Bits));
        x = pick_bits(0x00ff00ffu, x, x << 2 * (4 - Bits));
        x = pick_bits(0x0f0f0f0fu, x, x << (4 - Bits));
        x &= 0x11111111u * ((1 << Bits) - 1);
    }
    return x;
}

// Moves the first bytes of a plane out to the places that are `present`, and leaves zeros between them.
TAUT_DEVICE Words<4> expand(Words<4> plane, uint32_t present) {
    Words<4> placed;
    TAUT_FOR(quad, 4) {
        const uint32_t flags = to_nibbles<1>(present >> 4 * quad & 15);
        placed.at[quad] = pick_bytes(0, plane.at[0], filling(flags));
        const uint32_t onwards = 0x3210 + 0x1111 * __popc(flags);
        TAUT_FOR(i, 3 - quad) plane.at[i] = pick_bytes(plane.at[i], plane.at[i + 1], onwards);
    }
    return placed;
}

// The coded plane of a piece. Up to 4 bits, it is kept as nibbles.
template <int Bits>
struct Codes {
    static constexpr int WORDS = (Bits + 1) / 2;
    using Table = Words<Bits == 4 ? 4 : 2>;
    Words<most(WORDS, 2)> codes;
    Words<2> escaped;  // flags, as `filling` takes them

    TAUT_DEVICE uint32_t code(int rank) const {
        const int word = rank * Bits / 32;
        return __funnelshift_r(codes.at[word], codes.at[least(word + 1, WORDS - 1)], rank * Bits) & ((1 << Bits) - 1);
    }

    // Only the first `count` codes are this piece's.
    TAUT_DEVICE void set(const Words<WORDS> &packed, int count) {
        TAUT_FOR(i, WORDS) codes.at[i] = packed.at[i];
        TAUT_FOR(half, 2) {
            uint32_t flags = 0;
            if constexpr (Bits <= 4) {
                const uint32_t first = packed.at[0], last = packed.at[WORDS - 1];
                const uint32_t eight = !half ? first : Bits == 4 ? last : __funnelshift_r(first, last, 8 * Bits);
                const uint32_t nibbles = codes.at[half] = to_nibbles<Bits>(eight);
                const uint32_t nonzero =
                    Bits == 4 ? ((nibbles & 0x77777777u) + 0x77777777u) | nibbles : nibbles + 0x77777777u;
                flags = ~(nonzero >> 3) & 0x11111111u;
            } else if constexpr (Bits < 8) {
                TAUT_FOR(i, 8) flags |= uint32_t(code(8 * half + i) == 0) << 4 * i;
            }
            escaped.at[half] = count >= 8 * half + 8 ? flags : flags & ((1u << 4 * most(count - 8 * half, 0)) - 1);
        }
    }

    TAUT_DEVICE uint32_t escapes() const { return __popc(escaped.at[0] + 2 * escaped.at[1]); }

    TAUT_DEVICE Words<4> look_up(const Table &small, const uint8_t *table) const {
        Words<4> plane = {};
        TAUT_FOR(quad, 4) {
            if constexpr (Bits < 4) {
                plane.at[quad] = pick_bytes(small.at[0], small.at[1], codes.at[quad / 2] >> quad % 2 * 16);
            } else if constexpr (Bits == 4) {
                // A permute reaches eight bytes. The top bit of each code then picks between two of them.
                const uint32_t eight = codes.at[quad / 2], low = (eight & 0x77777777u) >> quad % 2 * 16;
                const uint32_t is_high = pick_bytes(eight << 4, eight, quad % 2 ? 0xfbea : 0xd9c8);
                plane.at[quad] = pick_bits(is_high, pick_bytes(small.at[2], small.at[3], low),
                                           pick_bytes(small.at[0], small.at[1], low));
            } else if constexpr (Bits < 8) {
                TAUT_FOR(i, 4) plane.at[quad] |= uint32_t(__ldg(table + code(4 * quad + i))) << 8 * i;
            } else {
                plane.at[quad] = codes.at[quad];
            }
        }
        return plane;
    }

    // `next` is the four bytes at `start` in `data`, which are nearly always enough.
    TAUT_DEVICE void patch(Words<4> &plane, uint32_t next, const uint8_t *data, uint32_t start) const {
        if (Bits >= 4 && !escapes()) return;
        if (escapes() <= 4) {
            TAUT_FOR(half, 2) {
                const uint32_t selectors = filling(escaped.at[half]);
                TAUT_FOR(i, 2) plane.at[2 * half + i] = pick_bytes(plane.at[2 * half + i], next, selectors >> 16 * i);
                next = __funnelshift_r(next, 0, 8 * __popc(escaped.at[half]));
            }
            return;
        }
        TAUT_FOR(quad, 4) {
            const uint32_t flags = escaped.at[quad / 2] >> quad % 2 * 16 & 0x1111;
            plane.at[quad] = pick_bytes(plane.at[quad], load_from_bit<1>(data, start).at[0], filling(flags));
            start += __popc(flags);
        }
    }
};

// From planes, the most significant first, to weights.
template <class B>
TAUT_DEVICE Piece<B> interleave(const Words<4> *planes) {
    Piece<B> piece;
    TAUT_FOR(quad, 4) {
        if constexpr (sizeof(B) == 1) {
            piece.at[quad] = planes[0].at[quad];
        } else {
            TAUT_FOR(pair, 2) {
                const uint32_t selectors = pair ? 0x7362 : 0x5140;
                const uint32_t high = pick_bytes(planes[1].at[quad], planes[0].at[quad], selectors);
                if constexpr (sizeof(B) == 2) {
                    piece.at[2 * quad + pair] = high;
                } else {
                    const uint32_t low = pick_bytes(planes[3].at[quad], planes[2].at[quad], selectors);
                    TAUT_FOR(i, 2) piece.at[4 * quad + 2 * pair + i] = pick_bytes(low, high, i ? 0x7632 : 0x5410);
                }
            }
        }
    }
    return piece;
}

// A sum over the pieces that come before each of a thread's own in the stream.
struct PrefixSum {
    static constexpr int WARPS = LINE_THREADS / WARP;
    // Two sets take turns, so that one barrier a call is enough.
    struct Totals {
        Words<WARPS> of_warps[2];
    };
    int turn = 0;

    // Turns sizes, of at most 256, into offsets from `start`.
    TAUT_DEVICE void run(uint32_t *sizes, uint32_t start) {
        const unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
        uint32_t total = 0;
        TAUT_FOR(pair, PIECES / 2) {
            const uint32_t own = sizes[2 * pair] + (sizes[2 * pair + 1] << 16);
            uint32_t through = own;
            TAUT_FOR(step, 5) {
                const uint32_t below = __shfl_up_sync(ALL_LANES, through, 1 << step);
                if (lane >= 1u << step) through += below;
            }
            const uint32_t all = __shfl_sync(ALL_LANES, through, WARP - 1);
            TAUT_FOR(i, 2) {
                sizes[2 * pair + i] = total + ((through - own) >> 16 * i & 0xffff);
                total += all >> 16 * i & 0xffff;
            }
        }
        Words<WARPS> &totals = shared<Totals>().of_warps[turn ^= 1];
        if (lane == 0) totals.at[warp] = total;
        __syncthreads();
        const Words<WARPS> seen = totals;
        TAUT_FOR(other, WARPS - 1)
            if (unsigned(other) < warp) start += seen.at[other];
        TAUT_FOR(piece, PIECES) sizes[piece] += start;
    }
};

template <class B, class Layout>
struct Decoder;

// Reads one strip. The blob is aligned to 64, and its lines start at a multiple of 16, as weights/encoder.py has it.
template <class B, int Bits, int Masks>
struct Decoder<B, Coded<Bits, Masks>> {
    static constexpr int PLANES = sizeof(B), LINE_BYTES = 8 * Bits + STRIP * (PLANES - 1), HEADER_BYTES = 64;
    static constexpr bool SWAPS_SIGN = (is_same<B, float> || is_same<B, bf16>)&&Bits != 4;
    enum { LINES, ESCAPES, MASKS, TABLE };  // an entry of the index

    const uint8_t *index, *data;
    int rows, columns;  // of the strip
    bool whole;         // every line has all 64 weights
    Words<4> next_entry;
    PrefixSum prefix_sum;

    // `block` is the first that will be read.
    TAUT_DEVICE Decoder(const void *blob, int k, int n, int strip, int block) : rows(k) {
        const int blocks = ceil_div(k, BLOCK_LINES), entries = ceil_div(n, STRIP) * blocks;
        index = static_cast<const uint8_t *>(blob) + HEADER_BYTES;
        data = index + 64 * most(ceil_div(entries, 4), 1);
        index += 16 * strip * blocks;
        columns = n % STRIP ? least(n - strip * STRIP, STRIP) : STRIP;
        whole = !Masks && columns == STRIP && k % GROUP<B> == 0;
        next_entry = load_constant<4>(index + 16 * block);
    }

    // Every thread calls this, for one block after another. It calls `take(piece, weights)` for each line there is.
    template <class Take>
    TAUT_DEVICE void read(int block, Take take) {
        const Words<4> entry = next_entry;
        // After the last entry there is padding, or data.
        next_entry = load_constant<4>(index + 16 * (block + 1));
        if (whole)
            read_as<true>(entry, block * BLOCK_LINES, take);
        else
            read_as<false>(entry, block * BLOCK_LINES, take);
    }

    // As taut_inside in codec/format.h.
    TAUT_DEVICE uint64_t inside(int line) const {
        uint64_t places = 0;
        TAUT_FOR(place, STRIP) {
            const int column = GROUP<B> == 1
                                   ? (place >> 3 & 1) * 32 + (place & 1) * 16 + (place >> 4) * 4 + (place >> 1 & 3)
                                   : own_line(0) % 4 * PANEL + place / 4;
            places |= uint64_t(column < columns) << place;
        }
        return GROUP<B> == 1 ? places : places & ((1u << least(rows - line / 4 * 4, 4)) - 1) * 0x1111111111111111u;
    }

    // Asks for the escapes along with the lines, since their exact addresses are known only much later.
    TAUT_DEVICE void prefetch_escapes(const Words<4> &entry) const {
#ifndef TAUT_CUDA_HOST
        const uint32_t at = entry.at[ESCAPES] + 32 * threadIdx.x;
        if (threadIdx.x < (Bits == 4 ? 2 : WARP) && at < entry.at[LINES])
            asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(data + at)));
#else
        (void)entry;
#endif
    }

    template <bool Whole, class Take>
    TAUT_DEVICE void read_as(const Words<4> &entry, int first_line, Take take) {
        constexpr int WORDS = Codes<Bits>::WORDS;
        const int lines = ceil_div(rows, GROUP<B>) * GROUP<B> - first_line, quarter = own_quarter();
        const bool full = rows % BLOCK_LINES == 0;
        Words<4> planes[PIECES][PLANES];
        Codes<Bits> codes[PIECES];
        uint32_t present[PIECES] = {}, negative[PIECES] = {}, starts[PIECES];
        if (Bits < 8) prefetch_escapes(entry);

        if constexpr (Whole) {
            Words<WORDS> packed[PIECES];
            TAUT_FOR(piece, PIECES) {
                const int line = full ? own_line(piece) : least(own_line(piece), lines - 1);
                const uint8_t *from = data + entry.at[LINES] + line * LINE_BYTES;
                packed[piece] = load_constant < WORDS, Bits % 4 ? 1 : WORDS > (from + (2 * Bits * quarter & ~3));
                TAUT_FOR(raw, PLANES - 1) {
                    planes[piece][raw + 1] = load_constant < 4,
                                        Bits % 2 ? 2 : 4 > (from + 8 * Bits + STRIP * raw + PIECE * quarter);
                }
            }
            // A line past the last repeats it. Its count of escapes then misleads only others past the last.
            TAUT_FOR(piece, PIECES) {
                uint32_t *words = packed[piece].at;
                if (Bits % 2)
                    TAUT_FOR(i, WORDS)
                        words[i] = __funnelshift_r(words[i], words[least(i + 1, WORDS - 1)], quarter % 2 * 16);
                codes[piece].set(packed[piece], PIECE);
            }
        } else {
            int counts[PIECES], ranks[PIECES];
            TAUT_FOR(piece, PIECES) {
                uint64_t places = 0;
                if (own_line(piece) < lines) {
                    const uint32_t masks = entry.at[MASKS] + own_line(piece) * 8 * Masks;
                    const Words<2> mask = Masks ? load_from_bit<2>(data, masks) : Words<2>{};
                    places = Masks ? uint64_t(mask.at[1]) << 32 | mask.at[0] : inside(first_line + own_line(piece));
                    if (Masks == 2) negative[piece] = load_from_bit<1>(data, masks + 8 + 2 * quarter).at[0];
                }
                present[piece] = places >> PIECE * quarter & 0xffff;
                counts[piece] = __popcll(places),
                ranks[piece] = __popcll(places & ((uint64_t(1) << PIECE * quarter) - 1));
                // The last of a line's four threads speaks for it, so all four get its start.
                starts[piece] = quarter == 3 ? (counts[piece] * Bits + 7) / 8 + counts[piece] * (PLANES - 1) : 0;
            }
            prefix_sum.run(starts, entry.at[LINES]);
            TAUT_FOR(piece, PIECES) {
                const int bit = ranks[piece] * Bits;
                codes[piece].set(load_from_bit<WORDS>(data, starts[piece] + bit / 8, bit % 8), __popc(present[piece]));
                const uint32_t first_raw = starts[piece] + (counts[piece] * Bits + 7) / 8 + ranks[piece];
                TAUT_FOR(raw, PLANES - 1)
                    planes[piece][raw + 1] = load_from_bit<4>(data, first_raw + raw * counts[piece]);
            }
        }

        // Tables come first in the data, so each is aligned to its size.
        typename Codes<Bits>::Table table = {};
        if constexpr (Bits <= 2) table.at[0] = load_from_bit<1>(data, entry.at[TABLE]).at[0];
        if constexpr (Bits == 3 || Bits == 4) table = load_constant < Bits == 4 ? 4 : 2 > (data + entry.at[TABLE]);
        uint32_t next_escapes[PIECES] = {};
        if constexpr (Bits < 8) {
            TAUT_FOR(piece, PIECES) starts[piece] = codes[piece].escapes();
            prefix_sum.run(starts, entry.at[ESCAPES]);
            TAUT_FOR(piece, PIECES) {
                const bool wanted = (full || own_line(piece) < lines) && (Bits < 4 || codes[piece].escapes());
                if (wanted) next_escapes[piece] = load_from_bit<1>(data, starts[piece]).at[0];
            }
        }

        TAUT_FOR(piece, PIECES) {
            if (!full && own_line(piece) >= lines) continue;
            Words<4> *own = planes[piece];
            own[0] = codes[piece].look_up(table, data + entry.at[TABLE]);
            if constexpr (Bits < 8) codes[piece].patch(own[0], next_escapes[piece], data, starts[piece]);
            if constexpr (SWAPS_SIGN) {
                TAUT_FOR(quad, 4) {
                    const uint32_t first = own[0].at[quad], second = own[1].at[quad];
                    own[0].at[quad] = pick_bits(0x80808080u, second, first);
                    own[1].at[quad] = pick_bits(0x80808080u, first, second);
                }
            }
            if constexpr (!Whole) {
                TAUT_FOR(plane, PLANES) own[plane] = expand(own[plane], present[piece]);
                // The product puts four bits at the tops of four bytes.
                TAUT_FOR(quad, 4) own[0].at[quad] |= (negative[piece] >> 4 * quad & 15) * 0x10204080u & 0x80808080u;
            }
            take(piece, interleave<B>(own));
        }
    }
};

// Writes some strips out as plain panels, for a product of many rows. There is a block for each of the format's.
template <class Step>
__global__ void __launch_bounds__(LINE_THREADS) unpack(Step step, int first_strip, void *panels) {
    if (!step.begin()) return;
    using B = typename Step::B;
    const Walk walk = step.walk();
    const int k = walk.coded_rows(GROUP<B>), blocks = most(ceil_div(k, BLOCK_LINES), 1);
    const int strip = blockIdx.x / blocks, block = blockIdx.x % blocks;
    Decoder<B, typename Step::Layout> decoder(step.b_at(0), k, walk.columns, first_strip + strip, block);
    decoder.read(block, [&](int piece, const Piece<B> &weights) {
        const int term = (block * BLOCK_LINES + own_line(piece)) / GROUP<B>;
        TAUT_FOR(quad, 4 / GROUP<B>) {
            const int column = strip * STRIP + quad_column<B>(quad);
            B *to = static_cast<B *>(panels) + panel_offset(walk.terms(GROUP<B>), term, column, GROUP<B>);
            if constexpr (GROUP<B> == 1) {
                Words<sizeof(B)> four = {};
                TAUT_FOR(i, 4) put_bits<B>(four, i, bits_at<B>(weights, place_in_quad(quad, i)));
                store_words(to, four);
            } else {
                store_words(to, weights);
            }
        }
    });
}

}  // namespace taut

#endif
