// SPDX-License-Identifier: 0BSD
// POSIX's or Windows' own threads, for a compiler that has no OpenMP. The library keeps nothing between calls,
// so each call starts its threads and waits for their end.
#ifndef TAUT_SYSTEM_THREADS_H
#define TAUT_SYSTEM_THREADS_H

#include <stdatomic.h>

#include "base.h"

static inline void taut_be_member(void *branch);

#ifdef _WIN32
#include <process.h>
// Declared here, since <windows.h> defines macros that may be the names of a model's inputs.
__declspec(dllimport) unsigned long __stdcall WaitForSingleObject(void *, unsigned long);
__declspec(dllimport) unsigned long __stdcall GetActiveProcessorCount(unsigned short);
__declspec(dllimport) int __stdcall CloseHandle(void *);
__declspec(dllimport) int __stdcall SwitchToThread(void);

typedef void *taut_handle;
static inline unsigned __stdcall taut_thread_main(void *branch) { return taut_be_member(branch), 0; }
TAUT_INLINE bool taut_spawn(taut_handle *handle, void *branch) {
    return (*handle = (void *)_beginthreadex(NULL, 0, taut_thread_main, branch, 0, NULL)) != NULL;
}
TAUT_INLINE void taut_await(taut_handle handle) { WaitForSingleObject(handle, 0xffffffff), CloseHandle(handle); }
TAUT_INLINE void taut_yield(void) { SwitchToThread(); }
TAUT_INLINE int taut_processors(void) { return (int)taut_max(GetActiveProcessorCount(0xffff), 1); }
#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

typedef pthread_t taut_handle;
static inline void *taut_thread_main(void *branch) { return taut_be_member(branch), NULL; }
TAUT_INLINE bool taut_spawn(taut_handle *handle, void *branch) {
    return pthread_create(handle, NULL, taut_thread_main, branch) == 0;
}
TAUT_INLINE void taut_await(taut_handle handle) { pthread_join(handle, NULL); }
TAUT_INLINE void taut_yield(void) { sched_yield(); }
TAUT_INLINE int taut_processors(void) { return (int)taut_max(sysconf(_SC_NPROCESSORS_ONLN), 1); }
#endif

typedef struct {
    void (*work)(int index, int count, void *job);
    void *job;
    atomic_int joined, undecided;  // threads that run, and those that may yet
} taut_crew;

// A thread, and those that it has yet to start.
typedef struct {
    taut_crew *crew;
    int threads;
} taut_branch;

// Each thread starts at most two others, so no stack holds a list of them. If one cannot start, the crew is smaller.
static inline void taut_be_member(void *argument) {
    const taut_branch *branch = argument;
    taut_crew *crew = branch->crew;
    const int index = atomic_fetch_add(&crew->joined, 1);
    taut_branch halves[2] = {{crew, branch->threads / 2}, {crew, (branch->threads - 1) / 2}};
    taut_handle handles[2] = {0};
    bool started[2];
    int decided = 1;
    for (int i = 0; i < 2; i++) {
        started[i] = halves[i].threads && taut_spawn(&handles[i], &halves[i]);
        if (!started[i]) decided += halves[i].threads;
    }
    atomic_fetch_sub(&crew->undecided, decided);
    while (atomic_load(&crew->undecided)) taut_yield();
    crew->work(index, atomic_load(&crew->joined), crew->job);
    for (int i = 0; i < 2; i++)
        if (started[i]) taut_await(handles[i]);
}

// Has at most `threads` threads call `work`. The caller is the first.
TAUT_INLINE void taut_run_crew(int threads, void (*work)(int, int, void *), void *job) {
    taut_crew crew = {.work = work, .job = job, .undecided = threads};
    taut_be_member(&(taut_branch){&crew, threads});
}

#endif
