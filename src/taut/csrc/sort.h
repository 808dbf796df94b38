// SPDX-License-Identifier: 0BSD
// A stable argsort that needs no memory of its own: heapsort on the indices, with ties broken by index.
#ifndef TAUT_SORT_H
#define TAUT_SORT_H

#include "base.h"

// Whether element `a` of `keys` is below element `b`.
typedef bool (*taut_is_below)(const void *keys, ptrdiff_t a, ptrdiff_t b);

// NaN counts as the largest.
#define TAUT_IS_BELOW(Key)                                                                       \
    static inline bool taut_is_below_##Key(const void *keys, ptrdiff_t a, ptrdiff_t b) {         \
        const Key left = ((const Key *)keys)[a], right = ((const Key *)keys)[b];                 \
        return left < right || ((double)right != (double)right && (double)left == (double)left); \
    }

TAUT_IS_BELOW(float)
TAUT_IS_BELOW(double)
TAUT_IS_BELOW(int8_t)
TAUT_IS_BELOW(int16_t)
TAUT_IS_BELOW(int32_t)
TAUT_IS_BELOW(int64_t)
TAUT_IS_BELOW(uint8_t)
TAUT_IS_BELOW(uint16_t)
TAUT_IS_BELOW(uint32_t)
TAUT_IS_BELOW(uint64_t)

typedef struct {
    taut_is_below is_below;
    const void *keys;
    int64_t *indices;
    ptrdiff_t key_stride, index_stride, count;
    bool descending;
} taut_sort;

TAUT_INLINE bool taut_comes_before(const taut_sort *sort, int64_t a, int64_t b) {
    const ptrdiff_t left = (ptrdiff_t)a * sort->key_stride, right = (ptrdiff_t)b * sort->key_stride;
    if (sort->is_below(sort->keys, left, right)) return !sort->descending;
    return sort->is_below(sort->keys, right, left) ? sort->descending : a < b;
}

// Lets `index` sink from `hole` to its place in a heap of `count`.
TAUT_INLINE void taut_sift(const taut_sort *sort, int64_t index, ptrdiff_t hole, ptrdiff_t count) {
    int64_t *const heap = sort->indices;
    const ptrdiff_t step = sort->index_stride;
    for (ptrdiff_t child; (child = 2 * hole + 1) < count; hole = child) {
        child += child + 1 < count && taut_comes_before(sort, heap[child * step], heap[(child + 1) * step]);
        if (!taut_comes_before(sort, index, heap[child * step])) break;
        heap[hole * step] = heap[child * step];
    }
    heap[hole * step] = index;
}

TAUT_INLINE void taut_argsort(const taut_sort *sort) {
    for (ptrdiff_t i = sort->count; i-- > 0;) taut_sift(sort, i, i, sort->count);
    for (ptrdiff_t end = sort->count; --end > 0;) {
        const int64_t displaced = sort->indices[end * sort->index_stride];
        sort->indices[end * sort->index_stride] = sort->indices[0];
        taut_sift(sort, displaced, 0, end);
    }
}

#endif
