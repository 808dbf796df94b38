// Kernels and calls that are wrong on a GPU, each by name. The stand-in has to notice.
#include <mma.h>
#include <stdio.h>

#include "cuda/device.cuh"

#define IS(name) !strcmp(fault, name)

__global__ void kernel(const char *fault, float *out) {
    auto &staged = taut::shared<float[64]>();
    if (!(IS("unwritten") && threadIdx.x == 50)) staged[threadIdx.x] = float(threadIdx.x);
    if (IS("divergent barrier") && threadIdx.x > 40) return;
    if (!IS("missing barrier")) __syncthreads();
    float x = staged[63 - threadIdx.x];
    if (!(IS("divergent shuffle") && threadIdx.x == 3)) x = taut::warp_sum(x);
    if (IS("misaligned vector")) x = reinterpret_cast<float4 *>(out + 1)->x;
    if (IS("misaligned fragment")) nvcuda::wmma::store_matrix_sync(out + 4, {}, 16, nvcuda::wmma::mem_row_major);
    if (threadIdx.x == 0) out[IS("overrun") ? 3 : blockIdx.x] = x;
}

int main(int, char **arguments) {
    const char *fault = arguments[1];
    float *out, *seen;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    int error = cudaMalloc(&out, 12);
    if (!error) error = cudaMallocHost(&seen, 12);
    if (!error) error = cudaStreamCreate(&stream);
    if (!error) error = cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    if (!error) error = taut::launch(kernel, 3, IS("large block") ? 2048 : 64, stream, fault, out);
    if (!error) error = cudaMemcpyAsync(seen, out, 12, cudaMemcpyDeviceToHost, stream);
    if (!error && IS("captured malloc")) error = cudaMalloc(&out, 12);
    if (!error && IS("captured wait")) error = cudaStreamSynchronize(stream);
    if (!error) error = cudaStreamEndCapture(stream, &graph);
    if (!error) error = cudaGraphInstantiate(&replay, graph);
    if (!error) error = cudaGraphLaunch(replay, stream);
    if (!error && !IS("missing wait")) error = cudaStreamSynchronize(stream);
    if (error) return printf("error %d\n", error), 0;
    printf("sum %g\n", fabs(IS("host read") ? out[0] : seen[0] + seen[1] + seen[2]));
}
