// Runs the cases that cuda_cases.py wrote into the current folder, on a GPU or on the stand-in.
#include <stdio.h>
#include <stdlib.h>

#include "cuda_steps.cuh"

static void *buffers[8];
static size_t sizes[8];
static taut::Queue queue;

static void check(bool fine, const char *what) {
    if (!fine) fprintf(stderr, "%s failed: %s\n", what, cudaGetErrorString(cudaGetLastError())), exit(1);
}
#define CUDA(call) check((call) == cudaSuccess, #call)

// Stands for a buffer as whatever pointer is wanted.
struct Buffer {
    int number;
    template <class T>
    operator T *() const {
        return static_cast<T *>(buffers[number]);
    }
};

static FILE *open_file(int number, const char *suffix, const char *mode) {
    char name[32];
    snprintf(name, sizeof name, "%d.%s", number, suffix);
    FILE *file = fopen(name, mode);
    check(file, name);
    return file;
}

// The file holds each buffer's size and then its bytes. The first is the result, and the last is scratch.
static void run(int number, int count, cudaError_t (*start)()) {
    fprintf(stderr, "case %d\n", number);
    FILE *file = open_file(number, "in", "rb");
    for (int i = 0; i < count; i++) {
        check(fread(&sizes[i], sizeof(size_t), 1, file), "reading");
        void *bytes = malloc(sizes[i] + 1);
        check(fread(bytes, 1, sizes[i], file) == sizes[i], "reading");
        CUDA(cudaMalloc(&buffers[i], sizes[i] ? sizes[i] : 1));
        CUDA(cudaMemcpy(buffers[i], bytes, sizes[i], cudaMemcpyHostToDevice));
        free(bytes);
    }
    fclose(file);
    queue.scratch = buffers[count - 1];
    CUDA(start());
    void *result = malloc(sizes[0] + 1);
    CUDA(cudaMemcpy(result, buffers[0], sizes[0], cudaMemcpyDeviceToHost));
    file = open_file(number, "out", "wb");
    fwrite(result, 1, sizes[0], file), fclose(file), free(result);
    for (int i = 0; i < count; i++) CUDA(cudaFree(buffers[i]));
}

int main() {
    // They are zeroed once, so a kernel that left one set would spoil a later case.
    CUDA(cudaMalloc(&queue.counters, taut::COUNTERS * sizeof(unsigned)));
    CUDA(cudaMemset(queue.counters, 0, taut::COUNTERS * sizeof(unsigned)));
#include "cases.inc"
}
