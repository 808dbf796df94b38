// SPDX-License-Identifier: 0BSD
// Starts a matrix product or a dense convolution, on the kernel that suits its rows. walk.cuh says what a step is.
#ifndef TAUT_CUDA_PRODUCT_CUH
#define TAUT_CUDA_PRODUCT_CUH

#include "gemm.cuh"
#include "gemv.cuh"

namespace taut {

// plan/gpu_tiling.py chooses these, and says what each is.
template <bool One, int Few, int FewSplits, int Height, int Width, int MostSplits, int BusyBlocks, int UnpackedStrips>
struct Tiling {
    static constexpr bool one = One;
    static constexpr int few = Few, few_splits = FewSplits, height = Height, width = Width, most_splits = MostSplits;
    static constexpr int busy_blocks = BusyBlocks, unpacked_strips = UnpackedStrips;
};

#ifndef __CUDACC_RTC__
template <class Plan, class Step>
cudaError_t multiply_many(const Step &step, const Walk &walk, const Queue &queue) {
    const int down = walk.outer * ceil_div(walk.rows(), Plan::height);
    const int splits =
        least(Plan::most_splits, most(Plan::busy_blocks / (down * ceil_div(walk.columns, Plan::width)), 1));
    const auto start = [&](Columns columns, void *scratch) {
        const dim3 grid(down * ceil_div(columns.count, Plan::width), splits);
        return launch(gemm<Step, Plan::height, Plan::width, (Plan::most_splits > 1)>, grid, tile_threads(Plan::height),
                      queue.stream, step, columns, Meeting{scratch, queue.counters});
    };
    if constexpr (is_coded<typename Step::Layout>) {
        // With many rows to share it, decoding once is cheaper than in every tile.
        constexpr int group = GROUP<typename Step::B>, at_once = Plan::unpacked_strips * STRIP;
        const size_t bytes = size_t(at_once) * walk.terms(group) * group * sizeof(typename Step::B);
        for (int first = 0; first < walk.columns; first += at_once) {
            const Columns columns = {first, least(at_once, walk.columns - first), queue.scratch};
            const int blocks = ceil_div(columns.count, STRIP) * ceil_div(walk.coded_rows(group), BLOCK_LINES);
            cudaError_t error =
                launch(unpack<Step>, blocks, LINE_THREADS, queue.stream, step, first / STRIP, queue.scratch);
            if (error == cudaSuccess) error = start(columns, static_cast<char *>(queue.scratch) + bytes);
            if (error != cudaSuccess) return error;
        }
        return cudaSuccess;
    } else {
        return start({0, walk.columns, nullptr}, queue.scratch);
    }
}

template <class Plan, int Height, class Step>
cudaError_t multiply_few(const Step &step, const Walk &walk, const Queue &queue) {
    const dim3 grid(walk.outer * ceil_div(walk.columns, STRIP), Plan::few_splits);
    return launch(gemv<Step, Height, Plan::few_splits>, grid, LINE_THREADS, queue.stream, step,
                  Meeting{queue.scratch, queue.counters});
}

template <class Plan, class Step>
cudaError_t multiply(const Step &step, const Queue &queue) {
    static_assert((sizeof(typename Step::A) == 1) == (sizeof(typename Step::B) == 1), "bytes go only with bytes");
    static_assert(sizeof(typename Step::B) > 1 || !is_same<typename Step::Layout, Rows>, "bytes must be in panels");
    const Walk walk = step.walk();
    if (!walk.outer || !walk.rows() || !walk.columns) return cudaSuccess;
    if constexpr (Plan::one)
        if (walk.rows() == 1) return multiply_few<Plan, 1>(step, walk, queue);
    if constexpr (Plan::few > 0)
        if (walk.rows() <= Plan::few) return multiply_few<Plan, Plan::few>(step, walk, queue);
    cudaError_t error = cudaErrorInvalidValue;  // more rows than were planned for
    if constexpr (Plan::height > 0) error = multiply_many<Plan>(step, walk, queue);
    return error;
}
#endif

}  // namespace taut

#endif
