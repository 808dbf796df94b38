// Streams through small_models.accumulator, exported as `sum` with its gain frozen at 2.
#include <stdio.h>

#include "sum.h"

static _Alignas(SUM_ALIGNMENT) unsigned char state[SUM_STATE_BYTES], workspace[SUM_WORKSPACE_BYTES + 1];

int main(void) {
    sum_options options = SUM_OPTIONS_INIT;
    options.state = state;
    sum_executor executor;
    size_t workspace_bytes;
    if (sum_plan(&options, &workspace_bytes, &executor) != TAUT_OK) return 1;
    const float x[2] = {1, 10};
    float y[2];
    for (int call = 0; call < 5; call++) {
        if (call == 3 && sum_reset(&executor) != TAUT_OK) return 1;
        if (sum_run(&executor, workspace, &(sum_inputs){.x = x}, &(sum_outputs){.y = y}) != TAUT_OK) return 1;
        printf("%g,%g ", y[0], y[1]);
    }
    return 0;
}
