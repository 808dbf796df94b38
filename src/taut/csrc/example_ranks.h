// SPDX-License-Identifier: 0BSD
// The chores of an example.c that is one of several ranks. The library does not use this.
#ifndef TAUT_EXAMPLE_RANKS_H
#define TAUT_EXAMPLE_RANKS_H

#include "example_io.h"
#include "ranks.h"

// Gives this process's rank. A model's other threads never call MPI.
static inline int taut_start_ranks(void) {
    int granted, rank;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &granted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    return rank;
}

// `path` with each "%r" as the rank, so that ranks which share a command can have files of their own. Free it
// afterwards.
static inline char *taut_path_of_rank(const char *path, int rank) {
    char *const own = taut_allocate(6 * strlen(path) + 1), *end = own;
    for (; *path; path++) {
        if (path[0] == '%' && path[1] == 'r') {
            end += sprintf(end, "%d", rank);
            path++;
        } else {
            *end++ = *path;
        }
    }
    *end = 0;
    return own;
}

#endif
