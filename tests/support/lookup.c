#include "taut/team.h"

// A model written by hand, to test what surrounds the compiler's output. lookup.py says what it computes.
static void forward(taut_thread *thread, const ptrdiff_t *dims, const unsigned char *weights, unsigned char *state,
                    unsigned char *workspace, const void *const *inputs, void *const *outputs, ptrdiff_t *measured) {
    enum { ROWS = 10, ARENA_BYTES = 128, SCRATCH_BYTES = 64 };
    const float *table = (const float *)weights, *gain = inputs[1];
    const int64_t *ids = inputs[0];
    float *staged = (float *)workspace, *values = outputs[0], *positive = outputs[1];
    int8_t *facts = outputs[2];
    memset(workspace + ARENA_BYTES + thread->index * SCRATCH_BYTES, 0xff, SCRATCH_BYTES);

    const taut_range mine = taut_share(thread, dims[0]);
    for (ptrdiff_t i = mine.begin; i < mine.end; i++) {
        const bool inside = ids[i] >= 0 && ids[i] < ROWS;
        if (!inside) taut_fail(thread, TAUT_ERROR_INDEX);
        staged[i] = inside ? table[ids[i]] * *gain : 0;
    }
    taut_barrier(thread);
    if (thread->index) return;
    measured[0] = 0;
    for (ptrdiff_t i = 0; i < dims[0]; i++) {
        values[i] = staged[i];
        if (staged[i] > 0) positive[measured[0]++] = staged[i];
    }
    facts[0] = (int8_t)(state ? ++*state : 0);
    facts[1] = (int8_t)thread->count;
}
