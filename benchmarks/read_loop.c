// The memory limit: each thread reads its share of a buffer, and does nothing with it.
#include <omp.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t line __attribute__((vector_size(64)));

uint64_t read_all(const line *lines, size_t bytes, int threads, size_t ahead) {
    uint64_t seen = 0;
#pragma omp parallel num_threads(threads) reduction(| : seen)
    {
        const size_t share = bytes / sizeof(line) / (size_t)omp_get_num_threads();
        const line *at = lines + share * (size_t)omp_get_thread_num(), *end = at + share;
        line bits = {0};
        for (; at < end; at++) {
            __builtin_prefetch((const char *)at + ahead);
            bits |= *at;
        }
        for (int lane = 0; lane < 8; lane++) seen |= bits[lane];
    }
    return seen;
}
