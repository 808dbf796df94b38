// Each kind of wrong call to an exported int8 operator named `w` gets its own status.
#include <assert.h>
#include <stdio.h>

#include "w.h"

static _Alignas(64) char info[64], index_file[4096], data[1 << 16], workspace[1 << 16];
static int8_t x[8][W_K];
static int32_t out[8][W_N];

static size_t read_file(const char *path, char *to, size_t room) {
    FILE *file = fopen(path, "rb");
    const size_t bytes = fread(to, 1, room, file);
    fclose(file);
    return bytes;
}

#define EXPECT(status, change)                                            \
    do {                                                                  \
        taut_matmul_options wrong = good;                                 \
        wrong.change;                                                     \
        assert(w_plan(&wrong, &bytes, &executor) == status);              \
        assert(executor.problem);                                         \
        assert(w_run(&executor, workspace, bytes) == TAUT_ERROR_OPTIONS); \
    } while (0)

int main(void) {
    read_file("w_info.bin", info, sizeof info);
    const taut_matmul_options good = {
        .size = sizeof good,
        .w = {(const void *)info, index_file, data, read_file("w_index.bin", index_file, sizeof index_file),
              read_file("w_data.bin", data, sizeof data)},
        .x = {x, 8, W_K, TAUT_INT8},
        .out = {out, 8, W_N, TAUT_INT32},
    };
    taut_matmul_executor executor;
    size_t bytes = 0;
    assert(w_check(&good.w) == TAUT_OK && w_check(NULL) == TAUT_ERROR_NULL);
    assert(w_plan(NULL, &bytes, &executor) == TAUT_ERROR_NULL);
    assert(w_plan(&good, NULL, &executor) == TAUT_ERROR_NULL && w_plan(&good, &bytes, NULL) == TAUT_ERROR_NULL);
    EXPECT(TAUT_ERROR_NULL, x.data = NULL);
    EXPECT(TAUT_ERROR_NULL, w.index = NULL);
    EXPECT(TAUT_ERROR_OPTIONS, size = 0);
    EXPECT(TAUT_ERROR_TYPE, x.dtype = TAUT_FLOAT32);
    EXPECT(TAUT_ERROR_SHAPE, x.columns++);
    EXPECT(TAUT_ERROR_SHAPE, out.rows--);
    EXPECT(TAUT_ERROR_ALIGNMENT, out.data = (char *)out + 1);
    EXPECT(TAUT_ERROR_WEIGHTS, w.data_bytes--);

    assert(w_plan(&good, &bytes, &executor) == TAUT_OK && bytes < sizeof workspace);
    assert(w_run(&executor, NULL, bytes) == TAUT_ERROR_NULL);
    assert(w_run(&executor, workspace, bytes - 1) == TAUT_ERROR_WORKSPACE);
    assert(w_run(&executor, workspace + 1, bytes) == TAUT_ERROR_ALIGNMENT);
    assert(w_run(&executor, workspace, bytes) == TAUT_OK);
    return 0;
}
