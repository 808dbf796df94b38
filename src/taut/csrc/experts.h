// SPDX-License-Identifier: 0BSD
// The collective steps of a mixture of experts that is spread over ranks. One program serves any number of them.
#ifndef TAUT_EXPERTS_H
#define TAUT_EXPERTS_H

#include "collectives.h"

// Gives each expert the rank that holds it. The old ranks start with equal runs of experts, and never give those up.
// Each expert of a removed rank goes to the survivor that has fewest, or the first of those that tie.
static inline void taut_place_experts(const taut_ranks *ranks, int32_t *owners, ptrdiff_t experts) {
    const taut_elastic *elastic = ranks->elastic;
    const int64_t old_size = elastic ? elastic->old_size : ranks->size;
    int64_t level = 0;  // each survivor before `next` has more experts than this, and each of the rest at least as many
    int next = 0;
    for (int64_t expert = 0; expert < experts; expert++) {
        const int home = (int)(expert * old_size / experts);
        owners[expert] = elastic ? elastic->old_to_new[home] : home;
        while (elastic && owners[expert] < 0) {
            const int64_t old = elastic->new_to_old[next];
            const int64_t first = (old * experts + old_size - 1) / old_size;
            const int64_t end = ((old + 1) * experts + old_size - 1) / old_size;
            if (end - first <= level) owners[expert] = next;
            next = (next + 1) % ranks->size;
            level += next == 0;
        }
    }
}

// It waits for no other rank.
TAUT_COLLECTIVE bool taut_ranks_share_out(const taut_thread *thread, taut_exchange *exchange, int32_t *owners,
                                          int32_t *rank, ptrdiff_t experts) {
    if (taut_enter_collective(thread, exchange)) {
        taut_place_experts(&exchange->ranks, owners, experts);
        *rank = exchange->ranks.rank;
    }
    return taut_leave_collective(thread, exchange);
}

// Each 4-byte word is zero on all ranks but one. Unlike a sum, an OR gives that rank's very bits, in any order.
TAUT_COLLECTIVE bool taut_ranks_merge(const taut_thread *thread, taut_exchange *exchange, const void *own, void *all,
                                      ptrdiff_t bytes) {
    if (taut_enter_collective(thread, exchange)) {
        memcpy(all, own, (size_t)bytes);
        MPI_Request request;
        const int error = MPI_Iallreduce(MPI_IN_PLACE, all, (int)(bytes / 4), MPI_UINT32_T, MPI_BOR,
                                         exchange->ranks.communicator, &request);
        exchange->status = taut_finish(&exchange->ranks, error, &request);
    }
    return taut_leave_collective(thread, exchange);
}

#endif
