// One of each kernel with the constant sizes of a real layer, for compilers to be tried on.
#include "cuda_steps.cuh"

// 3 by 3, over 56 by 56 pixels of 64 channels.
template <class A, class B, class Layout = Panels>
struct Convolution : Product<A, B, Layout> {
    TAUT_BOTH taut::Walk walk() const {
        return {1, 56, 56, 64, 58 * 64, 64, {{1, 0}, {1, 0}, {3, 58 * 64}, {192, 1}}, 0};
    }
};

template <class A, class B, class Layout, int Count = 1>
struct Linear : Product<A, B, Layout> {
    TAUT_BOTH taut::Walk walk() const { return {1, 1, Count, 14336, 0, 4096, {{1, 0}, {1, 0}, {1, 0}, {4096, 1}}, 0}; }
};

namespace taut {
template __global__ void gemm<Convolution<__half, __half>, 64, 64, true>(Convolution<__half, __half>, Columns, Meeting);
template __global__ void gemm<Convolution<float, bf16>, 128, 64, true>(Convolution<float, bf16>, Columns, Meeting);
template __global__ void gemm<Convolution<uint8_t, int8_t>, 32, 32, false>(Convolution<uint8_t, int8_t>, Columns,
                                                                           Meeting);
template __global__ void gemv<Linear<float, bf16, Coded<3, 0>>, 1, 4>(Linear<float, bf16, Coded<3, 0>>, Meeting);
template __global__ void gemv<Linear<float, float, Coded<4, 0>, 4>, 4, 4>(Linear<float, float, Coded<4, 0>, 4>,
                                                                          Meeting);
template __global__ void gemv<Linear<__half, __half, Panels>, 1, 4>(Linear<__half, __half, Panels>, Meeting);
template __global__ void unpack(Linear<uint8_t, int8_t, Coded<6, 1>>, int, void *);
template __global__ void lookup(LookUp<bf16, Panels>);
template __global__ void window<Window::depthwise>(Convolution<__half, __half>);
template __global__ void attend_many(Attend<__half>);
template __global__ void attend_few(Attend<float>, Meeting);
}  // namespace taut
