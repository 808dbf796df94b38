// SPDX-License-Identifier: 0BSD
// What the files of a model share when it has code for several instruction sets.
#ifndef TAUT_VARIANTS_H
#define TAUT_VARIANTS_H

#include "team.h"

#if defined(_WIN32) || defined(__CYGWIN__)
#define TAUT_HIDDEN
#else
#define TAUT_HIDDEN __attribute__((visibility("hidden")))
#endif

typedef void taut_forward(taut_thread *thread, const ptrdiff_t *dims, const unsigned char *weights,
                          unsigned char *state, unsigned char *workspace, const void *const *inputs,
                          void *const *outputs, ptrdiff_t *measured);

#endif
