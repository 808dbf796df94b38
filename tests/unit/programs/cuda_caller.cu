// Calls the model `pick`, y = table[ids] + total with total fed back, as a CUDA program would. Exits with a line's
// number.
#include <cuda_runtime.h>

#include "pick.h"

#define EXPECT(condition) \
    if (!(condition)) return __LINE__

int main() {
    pick_options options = PICK_OPTIONS_INIT;
    pick_executor executor;
    size_t workspace_bytes;
    void *workspace;
    EXPECT(cudaStreamCreateWithFlags(&options.stream, cudaStreamNonBlocking) == cudaSuccess);
    EXPECT(pick_plan(&options, &workspace_bytes, &executor) == TAUT_ERROR_WEIGHTS);
    EXPECT(pick_open(&options, &workspace) == TAUT_OK);
    EXPECT(pick_open(&options, &workspace) == TAUT_ERROR_OPTIONS);
    options.dims.n = 9;
    EXPECT(pick_plan(&options, &workspace_bytes, &executor) == TAUT_ERROR_SHAPE);
    options.dims.n = 2;
    EXPECT(pick_plan(&options, &workspace_bytes, &executor) == TAUT_OK && workspace_bytes == PICK_WORKSPACE_BYTES);

    // Pageable memory: the run ends with its results and its status.
    int64_t ids[2] = {3, -1};
    float y[2];
    pick_inputs inputs = {ids};
    pick_outputs outputs = {y, {}};
    alignas(PICK_ALIGNMENT) static char on_the_host[PICK_WORKSPACE_BYTES];
    EXPECT(pick_run(&executor, on_the_host, &inputs, &outputs) == TAUT_ERROR_NOT_ON_DEVICE);
    EXPECT(pick_run(&executor, workspace, &inputs, &outputs) == TAUT_OK);
    EXPECT(y[0] == 30 && y[1] == 40 && outputs.shapes.y[0] == 2);

    // Device memory, with an output that is aligned only to its element, in a graph that is replayed.
    int64_t *device_ids;
    float *device_y;
    EXPECT(cudaMalloc(&device_ids, sizeof ids) == cudaSuccess &&
           cudaMalloc(&device_y, 3 * sizeof(float)) == cudaSuccess);
    inputs.ids = device_ids, outputs.y = device_y + 1;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    EXPECT(cudaStreamBeginCapture(options.stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    EXPECT(pick_run(&executor, workspace, &inputs, &outputs) == TAUT_OK);
    EXPECT(cudaStreamEndCapture(options.stream, &graph) == cudaSuccess);
    EXPECT(cudaGraphInstantiateWithFlags(&replay, graph, 0) == cudaSuccess);
    const auto again = [&](int64_t first) {
        ids[0] = first;
        if (cudaMemcpyAsync(device_ids, ids, sizeof ids, cudaMemcpyHostToDevice, options.stream)) return -1;
        if (cudaGraphLaunch(replay, options.stream)) return -1;
        const taut_status status = pick_wait(&executor, workspace, &outputs);
        return cudaMemcpy(y, device_y + 1, sizeof y, cudaMemcpyDeviceToHost) ? -1 : status;
    };
    EXPECT(again(1) == TAUT_OK && y[0] == 11 && y[1] == 41);
    EXPECT(again(2) == TAUT_OK && y[0] == 22 && y[1] == 42);
    EXPECT(again(5) == TAUT_ERROR_INDEX);
    EXPECT(pick_reset(&executor) == TAUT_OK);
    EXPECT(again(2) == TAUT_OK && y[0] == 20);

    // Memory of the caller's own must hold these very weights.
    pick_options own = options;
    own.device_weights = workspace;
    EXPECT(pick_plan(&own, &workspace_bytes, &executor) == TAUT_ERROR_WEIGHTS);

    EXPECT(!cudaGraphExecDestroy(replay) && !cudaGraphDestroy(graph) && !cudaFree(device_ids) && !cudaFree(device_y));
    EXPECT(pick_close(&options) == TAUT_OK && !options.device_weights && !cudaStreamDestroy(options.stream));
#ifdef TAUT_CUDA_HOST
    EXPECT(cuda_host_count("malloc") == 3 && cuda_host_count("live") == 0);
#endif
    return 0;
}
