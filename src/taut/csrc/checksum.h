// SPDX-License-Identifier: 0BSD
// The checksum of stored weights.
#ifndef TAUT_CHECKSUM_H
#define TAUT_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define TAUT_PRIME_1 UINT64_C(0x9e3779b185ebca87)
#define TAUT_PRIME_2 UINT64_C(0xc2b2ae3d27d4eb4f)
#define TAUT_PRIME_3 UINT64_C(0x165667b19e3779f9)
#define TAUT_PRIME_4 UINT64_C(0x85ebca77c2b2ae63)

static inline uint64_t taut_rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static inline uint64_t taut_absorb(uint64_t sum, uint64_t word) {
    return taut_rotate(sum + word * TAUT_PRIME_2, 31) * TAUT_PRIME_1;
}

// XXH64 with seed 0, for the lengths that weights have: whole stripes of 32 bytes, and at least one.
static inline uint64_t taut_checksum(const unsigned char *data, size_t bytes) {
    uint64_t lanes[4] = {TAUT_PRIME_1 + TAUT_PRIME_2, TAUT_PRIME_2, 0, 0 - TAUT_PRIME_1};
    for (size_t stripe = 0; stripe < bytes; stripe += sizeof lanes) {
        for (int lane = 0; lane < 4; lane++) {
            uint64_t word;
            memcpy(&word, data + stripe + lane * sizeof word, sizeof word);
            lanes[lane] = taut_absorb(lanes[lane], word);
        }
    }
    uint64_t sum =
        taut_rotate(lanes[0], 1) + taut_rotate(lanes[1], 7) + taut_rotate(lanes[2], 12) + taut_rotate(lanes[3], 18);
    for (int lane = 0; lane < 4; lane++) sum = (sum ^ taut_absorb(0, lanes[lane])) * TAUT_PRIME_1 + TAUT_PRIME_4;
    sum += bytes;
    sum = (sum ^ sum >> 33) * TAUT_PRIME_2;
    sum = (sum ^ sum >> 29) * TAUT_PRIME_3;
    return sum ^ sum >> 32;
}

#endif
