// SPDX-License-Identifier: 0BSD
// Evening out a long step. Cores differ in speed, by design or because of their neighbours, so a thread that has done
// its own items takes some from the end of another's. Who computes an item never changes it.
#ifndef TAUT_STEALING_H
#define TAUT_STEALING_H

#include "team.h"

// A thread's list is one word: the number of the step, then the first and the end of the chunks that are left.
#define TAUT_MOST_CHUNKS 0xffffff
#define TAUT_MOST_VICTIMS 3

// Each thread's list takes the last 64 bytes of its scratch, which starts at `scratch + index * scratch_bytes`.
TAUT_INLINE void taut_open_lists(taut_thread *thread, unsigned char *scratch, ptrdiff_t scratch_bytes) {
    thread->lists = scratch + scratch_bytes - 64;
    thread->list_stride = scratch_bytes;
    memset(thread->lists + thread->index * scratch_bytes, 0, 8);
    taut_barrier(thread);
}

#if TAUT_THREADS
TAUT_INLINE _Atomic uint64_t *taut_list_of(const taut_thread *thread, int index) {
    return (void *)(thread->lists + index * thread->list_stride);
}

// Every thread calls this once in the step, with the number of its own chunks.
TAUT_INLINE void taut_offer(taut_thread *thread, ptrdiff_t chunks) {
    const uint64_t list = (uint64_t)++thread->step << 48 | (uint64_t)chunks;
    atomic_store_explicit(taut_list_of(thread, thread->index), list, memory_order_relaxed);
}

// The next of its own chunks, or half of what `owner` has left. Empty when there are none.
TAUT_INLINE taut_range taut_take(const taut_thread *thread, int owner) {
    _Atomic uint64_t *const list = taut_list_of(thread, owner);
    uint64_t now = atomic_load_explicit(list, memory_order_relaxed);
    for (;;) {
        const ptrdiff_t begin = now >> 24 & TAUT_MOST_CHUNKS, end = now & TAUT_MOST_CHUNKS,
                        half = (end - begin + 1) / 2;
        if (now >> 48 != thread->step || begin == end) return (taut_range){0, 0};
        const bool own = owner == thread->index;
        const uint64_t rest = own ? now + TAUT_MOST_CHUNKS + 1 : now - (uint64_t)half;
        if (atomic_compare_exchange_weak_explicit(list, &now, rest, memory_order_relaxed, memory_order_relaxed))
            return own ? (taut_range){begin, begin + 1} : (taut_range){end - half, end};
    }
}
#else
TAUT_INLINE void taut_offer(taut_thread *thread, ptrdiff_t chunks) { (void)thread, (void)chunks; }
TAUT_INLINE taut_range taut_take(const taut_thread *thread, int owner) {
    return (void)thread, (void)owner, (taut_range){0, 0};
}
#endif

#endif
