// SPDX-License-Identifier: 0BSD
// Maps a weights file and checks it. Only the optional loader uses this: the library itself does no I/O.
#ifndef TAUT_WEIGHTS_FILE_H
#define TAUT_WEIGHTS_FILE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#else
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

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

// Gives NULL unless the file can be read and has exactly `bytes` bytes.
static inline const void *taut_map_file(const char *path, size_t bytes) {
#ifdef _WIN32
    HANDLE file = CreateFileA(path, GENERIC_READ, FILE_SHARE_READ, NULL, OPEN_EXISTING, FILE_ATTRIBUTE_NORMAL, NULL);
    if (file == INVALID_HANDLE_VALUE) return NULL;
    LARGE_INTEGER size;
    HANDLE mapping = NULL;
    if (GetFileSizeEx(file, &size) && (uint64_t)size.QuadPart == bytes) {
        mapping = CreateFileMappingA(file, NULL, PAGE_READONLY, 0, 0, NULL);
    }
    CloseHandle(file);
    if (!mapping) return NULL;
    const void *data = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
    CloseHandle(mapping);
    return data;
#else
    const int file = open(path, O_RDONLY);
    if (file < 0) return NULL;
    struct stat facts;
    void *data = MAP_FAILED;
    if (fstat(file, &facts) == 0 && (uint64_t)facts.st_size == bytes) {
        data = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE, file, 0);
    }
    close(file);
    return data == MAP_FAILED ? NULL : data;
#endif
}

static inline void taut_unmap_file(const void *data, size_t bytes) {
#ifdef _WIN32
    (void)bytes;
    UnmapViewOfFile(data);
#else
    munmap((void *)data, bytes);
#endif
}

#endif
