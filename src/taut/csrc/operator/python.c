// SPDX-License-Identifier: 0BSD
// Both phases in one call, since each call from Python costs a microsecond.
#include "matmul.h"

typedef struct {
    void *memory;
    size_t bytes, needed;
    const char *problem;
} taut_workspace;

taut_status taut_matmul(const void *packed_options, taut_workspace *workspace) {
    taut_matmul_options options;
    memcpy(&options, packed_options, sizeof options);
    taut_matmul_executor executor;
    const taut_status status = taut_matmul_plan(&options, &workspace->needed, &executor);
    workspace->problem = executor.problem;
    return status == TAUT_OK ? taut_matmul_run(&executor, workspace->memory, workspace->bytes) : status;
}
