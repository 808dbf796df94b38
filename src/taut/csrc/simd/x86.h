// SPDX-License-Identifier: 0BSD
// What AVX2 and AVX-512 share.
#ifndef TAUT_SIMD_X86_H
#define TAUT_SIMD_X86_H

#include <immintrin.h>

#include "../scalar.h"

// Has a vector computed whole, in a register; _NOW also pins when. Compilers otherwise put off and regroup sums
// until a tile spills.
#if defined(__GNUC__)
#define TAUT_SETTLE(x) __asm__("" : "+v"(x))
#define TAUT_SETTLE_NOW(x) __asm__ volatile("" : "+v"(x))
#else
#define TAUT_SETTLE(x) ((void)0)
#define TAUT_SETTLE_NOW(x) ((void)0)
#endif

#endif
