// SPDX-License-Identifier: 0BSD
// taut_dot of uint8 by int8 with Helium, for one or two rows by four columns. Its instruction sums 16 terms of one
// column into a general register, so the weights have a layout of their own. Four columns lie together: each run is
// cut into pieces of at most 16 terms, and the columns take turns piece by piece.
// The instruction wants both sides signed, so 128 comes off each activation. Four int32 after the weights put it back.
#ifndef TAUT_CORTEX_M_HELIUM_DOT_H
#define TAUT_CORTEX_M_HELIUM_DOT_H

#ifndef __OPTIMIZE__
#error "compile this file with -O2: without optimisation, the int8 kernels cannot have all the registers"
#endif

#include "../tile.h"

// The predicate zeroes the lanes past a short piece, so the weights that are loaded there count for nothing.
// clang-format off
#define TAUT_HELIUM_ROW(x, a)                 \
    ".if %c[terms] == 16\n"                   \
    "vldrb.8 " x ", [" a "], #16\n"           \
    "veor " x ", " x ", %q[signs]\n"          \
    ".else\n"                                 \
    "mov r7, %[terms]\n"                      \
    "vctp.8 r7\n"                             \
    "vpstt\n"                                 \
    "vldrbt.8 " x ", [" a "]\n"               \
    "veort " x ", " x ", %q[signs]\n"         \
    ".endif\n"
#define TAUT_HELIUM_COLUMN(total) "vldrb.8 q2, [r5], %[terms]\n vmladava.s8 " total ", q0, q2\n"
#define TAUT_HELIUM_COLUMNS(first, second) TAUT_HELIUM_COLUMN(first) "vmladava.s8 " second ", q1, q2\n"
#define TAUT_HELIUM_ONE_ROW \
    TAUT_HELIUM_ROW("q0", "r1") \
    TAUT_HELIUM_COLUMN("r0") TAUT_HELIUM_COLUMN("r2") TAUT_HELIUM_COLUMN("r4") TAUT_HELIUM_COLUMN("r6")
#define TAUT_HELIUM_TWO_ROWS                                          \
    TAUT_HELIUM_ROW("q0", "r1") TAUT_HELIUM_ROW("q1", "r3")           \
    TAUT_HELIUM_COLUMNS("r0", "r8") TAUT_HELIUM_COLUMNS("r2", "r10")  \
    TAUT_HELIUM_COLUMNS("r4", "r12") TAUT_HELIUM_COLUMNS("r6", "lr")
#define TAUT_HELIUM_PIECES(text, ...)                                                    \
    TAUT_EACH(piece, pieces)                                                             \
        __asm__ volatile(text                                                            \
                         : "+r"(r5), "+r"(r0), "+r"(r2), "+r"(r4), "+r"(r6), __VA_ARGS__ \
                         : [terms] "i"(terms), [signs] "w"(signs)                        \
                         : "q0", "q1", "q2", "r7", "p0", "memory")
// clang-format on

// Only the eight even registers can hold a total, so all are named here.
TAUT_INLINE void taut_helium_pieces(bool two_rows, int pieces, int terms, const char **rows, const char **b,
                                    int32_t *totals) {
    const uint8x16_t signs = vdupq_n_u8(128);
    register const char *r1 __asm__("r1") = rows[0], *r3 __asm__("r3") = rows[1], *r5 __asm__("r5") = *b;
    register int32_t r0 __asm__("r0") = totals[0], r2 __asm__("r2") = totals[1], r4 __asm__("r4") = totals[2];
    register int32_t r6 __asm__("r6") = totals[3], r8 __asm__("r8") = totals[4], r10 __asm__("r10") = totals[5];
    register int32_t r12 __asm__("r12") = totals[6], lr __asm__("lr") = totals[7];
    if (two_rows)
        TAUT_HELIUM_PIECES(TAUT_HELIUM_TWO_ROWS, "+r"(r1), "+r"(r3), "+r"(r8), "+r"(r10), "+r"(r12), "+r"(lr));
    else
        TAUT_HELIUM_PIECES(TAUT_HELIUM_ONE_ROW, "+r"(r1));
    totals[0] = r0, totals[1] = r2, totals[2] = r4, totals[3] = r6;
    totals[4] = r8, totals[5] = r10, totals[6] = r12, totals[7] = lr;
    rows[0] = r1, rows[1] = r3, *b = r5;
}

TAUT_INLINE void taut_helium_dot(const taut_kernel *kernel, const void *a, const void *b, taut_sum *sums) {
    const bool two_rows = kernel->high * kernel->wide == 2;
    const int pieces = (int)(kernel->depth.count / 16), rest = (int)(kernel->depth.count % 16);
    const char *weights = b;
    int32_t totals[8];
    TAUT_EACH(i, 8) totals[i] = 0;
    TAUT_EACH_TAP(*kernel, at) {
        const char *rows[] = {(const char *)a + at, (const char *)a + at + taut_row_offset(kernel, two_rows)};
        TAUT_NO_UNROLL for (int left = pieces / kernel->unroll; left; left--)
            taut_helium_pieces(two_rows, kernel->unroll, 16, rows, &weights, totals);
        if (rest) taut_helium_pieces(two_rows, 1, rest, rows, &weights, totals);
    }
    const vi offsets = vi_load_int32((const void *)weights, 4);
    TAUT_EACH(row, kernel->high * kernel->wide) {
        const int32_t *own = totals + 4 * row;
        vi sum;
        __asm__("vmov %q0[2], %q0[0], %1, %3\n vmov %q0[3], %q0[1], %2, %4"
                : "=w"(sum)
                : "r"(own[0]), "r"(own[1]), "r"(own[2]), "r"(own[3]));
        sums[row].i = vi_add(sum, offsets);
    }
}

#endif
