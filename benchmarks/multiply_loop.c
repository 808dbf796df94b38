// The arithmetic limit: each thread keeps enough independent multiply-adds in flight to fill its units.
#include <stddef.h>

#define CHAINS 12

typedef float vector __attribute__((vector_size(4 * LANES)));

// Does about `count` multiply-adds in all. The caller gives the factor, so that the compiler can fold nothing.
float multiply_all(size_t count, int threads, float factor) {
    float total = 0;
#pragma omp parallel num_threads(threads) reduction(+ : total)
    {
        const vector factors = factor - (vector){0};
        vector sums[CHAINS];
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = factors + (float)chain;
        for (size_t left = count / CHAINS / LANES / (size_t)threads; left; left--) {
#pragma GCC unroll 12
            for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factors + factors;
        }
        for (int chain = 1; chain < CHAINS; chain++) sums[0] += sums[chain];
        for (int lane = 0; lane < LANES; lane++) total += sums[0][lane];
    }
    return total;
}
