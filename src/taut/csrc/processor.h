// SPDX-License-Identifier: 0BSD
// Asks an x86-64 processor what it can do, using only instructions that every one of them has.
// The bits are those of Intel's Software Developer's Manual, volume 2A, under CPUID.
#ifndef TAUT_PROCESSOR_H
#define TAUT_PROCESSOR_H

#include <stdbool.h>
#include <stdint.h>

// Keeps the file's own -m flags out of a function that runs before the processor is known.
#define TAUT_ANY_PROCESSOR __attribute__((noinline, target("no-sse3,no-popcnt,no-bmi,no-bmi2,no-lzcnt,no-movbe")))

enum {
    TAUT_HAS_POPCNT = 1 << 0,
    TAUT_HAS_BMI2 = 1 << 1,
    TAUT_HAS_FMA = 1 << 2,
    TAUT_HAS_F16C = 1 << 3,
    TAUT_HAS_AVX2 = 1 << 4,
    TAUT_HAS_AVX512F = 1 << 5,
    TAUT_HAS_AVX512DQ = 1 << 6,
    TAUT_HAS_AVX512BW = 1 << 7,
    TAUT_HAS_AVX512VL = 1 << 8,
    TAUT_HAS_AVX512VBMI = 1 << 9,
    TAUT_HAS_AVX512VBMI2 = 1 << 10,
    TAUT_HAS_AVX512VNNI = 1 << 11,
    TAUT_HAS_AVX512BF16 = 1 << 12,
};

typedef struct {
    uint32_t eax, ebx, ecx, edx;
} taut_cpuid_leaf;

TAUT_ANY_PROCESSOR static taut_cpuid_leaf taut_cpuid(uint32_t leaf, uint32_t subleaf) {
    taut_cpuid_leaf result;
    __asm__("cpuid" : "=a"(result.eax), "=b"(result.ebx), "=c"(result.ecx), "=d"(result.edx) : "a"(leaf), "c"(subleaf));
    return result;
}

TAUT_ANY_PROCESSOR static bool taut_processor_has(uint32_t wanted) {
    enum { OSXSAVE = 1 << 27, AVX = 1 << 28, SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
    if (taut_cpuid(0, 0).eax < 7) return false;
    const taut_cpuid_leaf basic = taut_cpuid(1, 0), extended = taut_cpuid(7, 0);
    // Wide registers are of use only if the operating system saves them.
    uint32_t saved = 0;
    if (basic.ecx & OSXSAVE) __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");

    uint32_t found = 0;
    if (basic.ecx >> 23 & 1) found |= TAUT_HAS_POPCNT;
    if (extended.ebx >> 8 & 1) found |= TAUT_HAS_BMI2;
    if ((basic.ecx & AVX) && (saved & SAVES_YMM) == SAVES_YMM) {
        if (basic.ecx >> 12 & 1) found |= TAUT_HAS_FMA;
        if (basic.ecx >> 29 & 1) found |= TAUT_HAS_F16C;
        if (extended.ebx >> 5 & 1) found |= TAUT_HAS_AVX2;
    }
    if ((saved & SAVES_ZMM) == SAVES_ZMM) {
        if (extended.ebx >> 16 & 1) found |= TAUT_HAS_AVX512F;
        if (extended.ebx >> 17 & 1) found |= TAUT_HAS_AVX512DQ;
        if (extended.ebx >> 30 & 1) found |= TAUT_HAS_AVX512BW;
        if (extended.ebx >> 31 & 1) found |= TAUT_HAS_AVX512VL;
        if (extended.ecx >> 1 & 1) found |= TAUT_HAS_AVX512VBMI;
        if (extended.ecx >> 6 & 1) found |= TAUT_HAS_AVX512VBMI2;
        if (extended.ecx >> 11 & 1) found |= TAUT_HAS_AVX512VNNI;
        if (extended.eax >= 1 && (taut_cpuid(7, 1).eax >> 5 & 1)) found |= TAUT_HAS_AVX512BF16;
    }
    return (found & wanted) == wanted;
}

#endif
