// Usage: operator_call BLOB ROWS. Reads x from standard input, and writes x @ w to standard output.
#include <stdio.h>
#include <stdlib.h>

#include "operator/matmul.h"

_Alignas(64) static unsigned char blob[1 << 20], x[1 << 16], out[1 << 16], workspace[1 << 20];

int main(int count, char **arguments) {
    FILE *file = count == 3 ? fopen(arguments[1], "rb") : NULL;
    if (!file || !fread(blob, 1, sizeof blob, file) || !fread(x, 1, sizeof x, stdin)) return 100;
    const taut_matrix_info *info = (const void *)blob;
    const unsigned char *index = blob + sizeof *info;
    const ptrdiff_t rows = atoi(arguments[2]);
    const taut_matmul_options options = {
        .size = sizeof options,
        .w = {info, index, index + info->index_bytes, info->index_bytes, info->data_bytes},
        .x = {x, rows, info->k, TAUT_INTEGERS ? TAUT_INT8 : TAUT_FLOAT32},
        .out = {out, rows, info->n, TAUT_INTEGERS ? TAUT_INT32 : TAUT_FLOAT32},
    };
    taut_matmul_executor executor;
    size_t bytes;
    taut_status status = taut_matmul_plan(&options, &bytes, &executor);
    if (status == TAUT_OK) status = taut_matmul_run(&executor, workspace, sizeof workspace);
    fwrite(out, 4, (size_t)rows * info->n, stdout);
    return status;
}
