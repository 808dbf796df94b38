// SPDX-License-Identifier: 0BSD
// A product of many rows. The walk makes it a convolution too, with no im2col buffer.
// While one stage is multiplied, the next is on its way into registers. Where tiles are few, blocks also divide k.
#ifndef TAUT_CUDA_GEMM_CUH
#define TAUT_CUDA_GEMM_CUH

#include "tile.cuh"
#include "walk.cuh"

namespace taut {

// The columns that one launch takes. Compressed weights have been unpacked for just these.
struct Columns {
    int first, count;
    const void *unpacked;
};

// A thread's share of each stage.
template <class Step, int Height, int Width>
struct Fetcher {
    using A = typename Step::A;
    using B = typename Step::B;
    using T = Either<sizeof(A) == 1, uint32_t, A>;
    static constexpr int THREADS = tile_threads(Height), ACROSS = Width / CHUNK<T>;
    static constexpr int A_STEP = THREADS / STAGE_CHUNKS, A_CHUNKS = Height / A_STEP;
    static constexpr int B_STEP = THREADS / ACROSS, B_CHUNKS = STAGE_DEPTH<T> / B_STEP;
    static constexpr int B_WORDS = CHUNK<T> * GROUP<B> * sizeof(B) / 4;

    const A *a_rows[A_CHUNKS];
    const B *b;
    int b_columns;  // that exist, from this thread's first
    bool a_is_wide, b_is_wide;
    Words<4> a_chunks[A_CHUNKS];
    Words<B_WORDS> b_chunks[B_CHUNKS];

    TAUT_DEVICE Fetcher(const Step &step, const Walk &walk, int outer, int top, int left, const Columns &columns) {
        const A *a = step.a_at(outer);
        // Rows past the last repeat it, which spares the loop a test.
        TAUT_FOR(i, A_CHUNKS) {
            a_rows[i] = a + walk.row_offset(least(top + threadIdx.x / STAGE_CHUNKS + i * A_STEP, walk.rows() - 1));
        }
        a_is_wide = walk.comes_in(CHUNK<A>) && is_aligned(a);
        const int column = left + threadIdx.x % ACROSS * CHUNK<T>;
        b_columns = columns.count - column;
        b = static_cast<const B *>(is_coded<typename Step::Layout> ? columns.unpacked : step.b_at(outer));
        b_is_wide = is_aligned(b, walk.row_stride);
        b += is_same<typename Step::Layout, Rows> ? column : panel_offset(walk.terms(GROUP<A>), 0, column, GROUP<B>);
    }

    TAUT_DEVICE void fetch(const Walk &walk, int stage) {
        const int terms = walk.terms(GROUP<A>), first = stage * STAGE_DEPTH<T>;
        const int a_term = first + threadIdx.x % STAGE_CHUNKS * CHUNK<T>;
        TAUT_FOR(i, A_CHUNKS) a_chunks[i] = {};
        if (a_is_wide) {
            const ptrdiff_t offset = walk.term(a_term, GROUP<A>).offset;
            TAUT_FOR(i, A_CHUNKS)
                if (a_term < terms) a_chunks[i] = load_words<4>(a_rows[i] + offset);
        } else if (a_term < terms) {
            // With no branch, so that all the loads go out before any is waited for.
            TAUT_FOR(k, CHUNK<T>) {
                const Walk::Term term = walk.term(least(a_term + k, terms - 1), GROUP<A>);
                const uint32_t kept = a_term + k < terms ? 0xffffffffu : 0;
                TAUT_FOR(i, A_CHUNKS) put_bits<T>(a_chunks[i], k, walk.term_bits(a_rows[i], term) & kept);
            }
        }
        TAUT_FOR(i, B_CHUNKS) {
            const int term = first + threadIdx.x / ACROSS + i * B_STEP;
            b_chunks[i] = {};
            if (term >= terms || b_columns <= 0) continue;
            if constexpr (is_same<typename Step::Layout, Rows>)
                b_chunks[i] = load_some<B, CHUNK<T>>(b + term * walk.row_stride, b_columns, b_is_wide);
            else
                b_chunks[i] = load_words<B_WORDS>(b + ptrdiff_t(term) * (PANEL * GROUP<B>));
        }
    }

    TAUT_DEVICE void put(Stage<T, Height, Width> &stage) const {
        const unsigned thread = threadIdx.x;
        TAUT_FOR(i, A_CHUNKS) stage.a[thread / STAGE_CHUNKS + i * A_STEP][thread % STAGE_CHUNKS] = a_chunks[i];
        TAUT_FOR(i, B_CHUNKS) {
            stage.b[thread / ACROSS + i * B_STEP][thread % ACROSS] =
                convert_chunk<T, Either<sizeof(B) == 1, T, B>>(b_chunks[i]);
        }
    }
};

// Adds the sums of the blocks that divided k. Gives false in all but the one that then holds the totals.
template <class Sum, int Height, int Width>
TAUT_DEVICE bool join_splits(Sums<Sum, Height, Width> &sums, const Meeting &meeting) {
    constexpr int THREADS = tile_threads(Height), OWN = Height * Width / THREADS, BATCH = least(OWN, 16);
    Sum *parts = static_cast<Sum *>(meeting.scratch) + size_t(blockIdx.x) * gridDim.y * (Height * Width) + threadIdx.x;
    const int row = threadIdx.x / Width, column = threadIdx.x % Width;
    TAUT_FOR(i, OWN) parts[(blockIdx.y * OWN + i) * THREADS] = sums.at[row + i * (THREADS / Width)][column];
    if (!meeting.is_last(blockIdx.x, gridDim.y)) return false;
    for (int first = 0; first < OWN; first += BATCH) {
        Sum totals[BATCH] = {};
#pragma unroll 2
        for (int split = 0; split < int(gridDim.y); split++)
            TAUT_FOR(i, BATCH) totals[i] = add_sums(totals[i], __ldcg(parts + (split * OWN + first + i) * THREADS));
        TAUT_FOR(i, BATCH) sums.at[row + (first + i) * (THREADS / Width)][column] = totals[i];
    }
    return true;
}

// The grid is tiles by splits of k. Neighbouring blocks share their weights.
template <class Step, int Height, int Width, bool Splits>
__global__ void __launch_bounds__(tile_threads(Height)) gemm(Step step, Columns columns, Meeting meeting) {
    if (!step.begin()) return;
    using T = typename Fetcher<Step, Height, Width>::T;
    using Sum = SumOf<typename Step::A>;
    union Memory {
        Stage<T, Height, Width> stage;
        Sums<Sum, Height, Width> sums;
    };
    Memory &memory = shared<Memory>();
    const Walk walk = step.walk();
    const unsigned down = most(ceil_div(walk.rows(), Height), 1), across = ceil_div(columns.count, Width);
    const int top = blockIdx.x % down * Height, left = blockIdx.x / down % across * Width;
    const int outer = walk.outer == 1 ? 0 : blockIdx.x / down / across;

    const int stages = ceil_div(walk.terms(GROUP<typename Step::A>), STAGE_DEPTH<T>);
    const int begin = Splits ? stages * blockIdx.y / gridDim.y : 0;
    const int end = Splits ? stages * (blockIdx.y + 1) / gridDim.y : stages;
    Fetcher<Step, Height, Width> fetcher(step, walk, outer, top, left, columns);
    Tile<T, Height, Width> tile;
    fetcher.fetch(walk, begin);
#pragma unroll 1
    for (int stage = begin; stage < end; stage++) {
        fetcher.put(memory.stage);
        __syncthreads();
        if (stage + 1 < end) fetcher.fetch(walk, stage + 1);
        tile.add(memory.stage);
        __syncthreads();
    }
    tile.store(memory.sums);
    __syncthreads();
    if (Splits && gridDim.y > 1 && !join_splits(memory.sums, meeting)) return;

    // A thread keeps to one column, so that a warp's loads and stores lie side by side.
    constexpr int STEP = tile_threads(Height) / Width, BATCH = 8;
    const int column = threadIdx.x % Width, n = columns.first + left + column, rows = least(walk.rows() - top, Height);
    if (left + column >= columns.count) return;
#pragma unroll 1
    for (int first = threadIdx.x / Width; first < rows; first += BATCH * STEP) {
        decltype(step.value(Place{}, Sum{})) values[BATCH];
        TAUT_FOR(i, BATCH) {
            const int row = first + i * STEP < rows ? first + i * STEP : first;
            values[i] = step.value(walk.place(outer, top + row, n), memory.sums.at[row][column]);
        }
        TAUT_FOR(i, BATCH) {
            if (first + i * STEP < rows) step.store(walk.place(outer, top + first + i * STEP, n), values[i]);
        }
    }
}

}  // namespace taut

#endif
