// SPDX-License-Identifier: 0BSD
// Attention in one pass over the keys, with the online softmax of FlashAttention, so that scores never reach memory.
// Many queries go through the tile. A few cannot fill it, and there blocks divide the keys among them instead.
// A step derives from Attention and adds `bool begin()`, which may lower `keys` to what the device knows.
#ifndef TAUT_CUDA_ATTENTION_CUH
#define TAUT_CUDA_ATTENTION_CUH

#include "tile.cuh"

namespace taut {

// Which queries get zeros in place of NaN: none, those that see no key, or all.
enum class Guard { none, blind, nan };

// In elements.
struct Strides {
    ptrdiff_t batch, head, row;
    TAUT_DEVICE ptrdiff_t to(int b, int h, int r) const { return b * batch + h * head + r * row; }
};

template <class T, class Mask = float, class Out = T>
struct Attention {
    using Element = T;
    using Result = Out;
    const T *q, *k, *v;
    const Mask *mask;  // or null
    Out *out;
    int batches, heads, heads_per_key, queries, keys, depth, value_depth;
    Strides q_strides, k_strides, v_strides, mask_strides, out_strides;
    ptrdiff_t mask_key_stride;
    float scale;
    bool causal;
    int causal_offset, window;  // query i sees keys up to i + causal_offset, and at most `window` unless that is 0
    Guard guard;
};

constexpr int ATTENTION_THREADS = 128, FEW_QUERIES = 4;
constexpr int TILE_QUERIES = 32, TILE_VALUES = 64;  // what a block makes, of many queries
constexpr int QUERY_VALUES = ATTENTION_THREADS;     // and of one
constexpr int SPLIT_KEYS = 128;                     // the fewest that are worth a block

// What a block works on: some queries of one head, and some columns of their results.
template <class Step>
struct Head {
    using T = typename Step::Element;
    const Step &s;
    int batch, head, first_query, first_column;
    const T *q, *k, *v;

    TAUT_DEVICE Head(const Step &step, int queries, int columns) : s(step) {
        const unsigned across = ceil_div(s.value_depth, columns), down = most(ceil_div(s.queries, queries), 1);
        const unsigned number = blockIdx.x / across / down;
        first_column = blockIdx.x % across * columns, first_query = blockIdx.x / across % down * queries;
        batch = number / s.heads, head = number % s.heads;
        q = s.q + s.q_strides.to(batch, head, first_query);
        k = s.k + s.k_strides.to(batch, head / s.heads_per_key, 0);
        v = s.v + s.v_strides.to(batch, head / s.heads_per_key, 0) + first_column;
    }

    TAUT_DEVICE int first_key(int query) const {
        return s.causal && s.window ? most(query + s.causal_offset + 1 - s.window, 0) : 0;
    }
    TAUT_DEVICE int end_key(int query) const { return s.causal ? least(query + s.causal_offset + 1, s.keys) : s.keys; }

    TAUT_DEVICE float score(int query, int key, float dot) const {
        const bool seen = key >= first_key(query) && key < end_key(query);
        const float bias =
            seen && s.mask ? to_float(s.mask[s.mask_strides.to(batch, head, query) + key * s.mask_key_stride]) : 0.0f;
        return seen ? fmaf(dot, s.scale, bias) : -infinity();
    }

    // The weights of a query that sees no key come to 0, where any other's come to 1 or more.
    TAUT_DEVICE void store(int query, int column, float sum, float total) const {
        if (query >= s.queries || first_column + column >= s.value_depth) return;
        const bool zero = total == 0 ? s.guard != Guard::none || !s.keys : total != total && s.guard == Guard::nan;
        s.out[s.out_strides.to(batch, head, query) + first_column + column] =
            convert<typename Step::Result>(zero ? 0.0f : __fdividef(sum, total));
    }
};

// The weight of a score beside the highest. While that is -inf, all weights are 0.
TAUT_DEVICE float weigh(float score, float highest) {
    return __expf(score - (highest == -infinity() ? 0.0f : highest));
}

// A chunk of a row that ends after `columns`, or zeros if it is not among the first `rows`.
template <class T>
TAUT_DEVICE Words<4> load_chunk(const T *first, ptrdiff_t stride, int row, int rows, int column, int columns) {
    return load_some(first + row * stride + column, row < rows ? columns - column : 0, is_aligned(first, stride));
}

template <class Step>
__global__ void __launch_bounds__(ATTENTION_THREADS) attend_many(Step s) {
    if (!s.begin()) return;
    using T = typename Step::Element;
    constexpr int KEYS = STAGE_DEPTH<T>, THREADS = ATTENTION_THREADS, ACROSS = TILE_VALUES / CHUNK<T>;
    constexpr int OWN_KEYS = KEYS / 4, OWN_VALUES = TILE_VALUES / 4;  // four threads share a query
    struct Memory {
        Stage<T, TILE_QUERIES, KEYS> scores;
        Stage<T, TILE_QUERIES, TILE_VALUES> values;
        Sums<float, TILE_QUERIES, TILE_VALUES> sums;
    };
    Memory &memory = shared<Memory>();
    const Head<Step> head(s, TILE_QUERIES, TILE_VALUES);
    if (head.batch >= s.batches) return;
    const int row = threadIdx.x / 4, quarter = threadIdx.x % 4,
              queries = least(s.queries - head.first_query, TILE_QUERIES);
    const int query = head.first_query + least(row, queries - 1);
    const int begin = head.first_key(head.first_query), end = head.end_key(head.first_query + queries - 1);

    float highest = -infinity(), total = 0, results[OWN_VALUES] = {};
    for (int first = begin; first < end; first += KEYS) {
        Words<4> values[KEYS * ACROSS / THREADS];
        TAUT_FOR(i, KEYS * ACROSS / THREADS) {
            const unsigned at = threadIdx.x + i * THREADS;
            values[i] = load_chunk(head.v, s.v_strides.row, first + at / ACROSS, end, at % ACROSS * CHUNK<T>,
                                   s.value_depth - head.first_column);
        }
        Tile<T, TILE_QUERIES, KEYS> dots;
        for (int d = 0; d == 0 || d < s.depth; d += STAGE_DEPTH<T>) {
            Words<4> keys[KEYS * STAGE_CHUNKS / THREADS];
            TAUT_FOR(i, KEYS * STAGE_CHUNKS / THREADS) {
                const unsigned at = threadIdx.x + i * THREADS;
                keys[i] =
                    load_chunk(head.k, s.k_strides.row, first + at % KEYS, end, d + at / KEYS * CHUNK<T>, s.depth);
            }
            if (d) __syncthreads();
            if (first == begin || s.depth > STAGE_DEPTH<T>) {
                TAUT_FOR(i, 2) {
                    const int chunk = quarter + 4 * i;
                    memory.scores.a[row][chunk] =
                        load_chunk(head.q, s.q_strides.row, row, queries, d + chunk * CHUNK<T>, s.depth);
                }
            }
            // Keys become columns.
            TAUT_FOR(i, KEYS * STAGE_CHUNKS / THREADS)
                TAUT_FOR(j, CHUNK<T>) {
                    using Bits = Either<sizeof(T) == 2, uint16_t, uint32_t>;
                    const unsigned at = threadIdx.x + i * THREADS;
                    reinterpret_cast<Bits *>(memory.scores.b[at / KEYS * CHUNK<T> + j])[at % KEYS] =
                        Bits(bits_at<T>(keys[i], j));
                }
            __syncthreads();
            dots.add(memory.scores);
        }
        dots.store(memory.sums);
        TAUT_FOR(i, KEYS * ACROSS / THREADS) {
            const unsigned at = threadIdx.x + i * THREADS;
            memory.values.b[at / ACROSS][at % ACROSS] = values[i];
        }
        __syncthreads();

        float scores[OWN_KEYS];
        const float before = highest;
        TAUT_FOR(i, OWN_KEYS) {
            const int key = quarter * OWN_KEYS + i;
            scores[i] = head.score(query, first + key, memory.sums.at[row][key]);
            highest = fmaxf(highest, scores[i]);
        }
        TAUT_FOR(step, 2) highest = fmaxf(highest, __shfl_xor_sync(ALL_LANES, highest, 1 << step));
        const float shrink = weigh(before, highest);
        total *= shrink;
        TAUT_FOR(chunk, 2) {
            Words<4> weights = {};
            TAUT_FOR(i, CHUNK<T>) {
                const T weight = convert<T>(weigh(scores[chunk * CHUNK<T> + i], highest));
                put_bits<T>(weights, i, bits_of(weight));
                total += to_float(weight);
            }
            memory.values.a[row][2 * quarter + chunk] = weights;
        }
        __syncthreads();

        Tile<T, TILE_QUERIES, TILE_VALUES> weighed;
        weighed.add(memory.values);
        weighed.store(memory.sums);
        __syncthreads();
        TAUT_FOR(i, OWN_VALUES) results[i] = fmaf(results[i], shrink, memory.sums.at[row][4 * i + quarter]);
    }
    TAUT_FOR(step, 2) total += __shfl_xor_sync(ALL_LANES, total, 1 << step);
    TAUT_FOR(i, OWN_VALUES) head.store(head.first_query + row, 4 * i + quarter, results[i], total);
}

// One query's softmax over some of the keys.
struct Part {
    float highest, total, sums[QUERY_VALUES];
};

// Joins parts, for this thread's column.
struct Joined {
    float highest = -infinity(), total = 0, sum = 0;

    template <class Load>
    TAUT_DEVICE Joined(const Part *parts, int count, Load load) {
        for (int i = 0; i < count; i++) highest = fmaxf(highest, load(&parts[i].highest));
        for (int i = 0; i < count; i++) {
            const float weight = weigh(load(&parts[i].highest), highest);
            total = fmaf(load(&parts[i].total), weight, total);
            sum = fmaf(load(&parts[i].sums[threadIdx.x]), weight, sum);
        }
    }
};

// Eight lanes are a team, which reads whole rows and keeps a softmax of its own. The grid is queries by splits.
template <class Step>
__global__ void __launch_bounds__(ATTENTION_THREADS) attend_few(Step s, Meeting meeting) {
    if (!s.begin()) return;
    using T = typename Step::Element;
    constexpr int LANES = 8, TEAMS = ATTENTION_THREADS / LANES, SPAN = LANES * CHUNK<T>, CHUNKS = QUERY_VALUES / SPAN;
    constexpr int AT_ONCE = 4;  // keys a team
    const Head<Step> head(s, 1, QUERY_VALUES);
    const int query = head.first_query, team = threadIdx.x / LANES, column = threadIdx.x % LANES * CHUNK<T>;
    const int seen = most(head.end_key(query) - head.first_key(query), 0);
    const int splits = least(gridDim.y, most(ceil_div(seen, SPLIT_KEYS), 1)), share = ceil_div(seen, splits);
    if (int(blockIdx.y) >= splits || head.batch >= s.batches) return;
    const int begin = head.first_key(query) + blockIdx.y * share, end = least(begin + share, head.end_key(query));

    float highest = -infinity(), total = 0, sums[CHUNKS][CHUNK<T>] = {};
    for (int first = begin; first < end; first += TEAMS * AT_ONCE) {
        Words<4> values[AT_ONCE][CHUNKS];
        TAUT_FOR(i, AT_ONCE)
            TAUT_FOR(chunk, CHUNKS) {
                values[i][chunk] = load_chunk(head.v, s.v_strides.row, first + i * TEAMS + team, end,
                                              chunk * SPAN + column, s.value_depth - head.first_column);
            }
        float scores[AT_ONCE] = {};
        for (int d = column; d < s.depth; d += SPAN) {
            Words<4> keys[AT_ONCE];
            TAUT_FOR(i, AT_ONCE)
                keys[i] = load_chunk(head.k, s.k_strides.row, first + i * TEAMS + team, end, d, s.depth);
            const Words<4> q = load_chunk(head.q, 0, 0, 1, d, s.depth);
            TAUT_FOR(i, AT_ONCE)
                TAUT_FOR(j, CHUNK<T>) scores[i] = fmaf(float_at<T>(q, j), float_at<T>(keys[i], j), scores[i]);
        }
        const float before = highest;
        TAUT_FOR(i, AT_ONCE) {
            const int key = first + i * TEAMS + team;
            TAUT_FOR(step, 3) scores[i] += __shfl_xor_sync(ALL_LANES, scores[i], 1 << step);
            scores[i] = key < end ? head.score(query, key, scores[i]) : -infinity();
            highest = fmaxf(highest, scores[i]);
        }
        const float shrink = weigh(before, highest);
        total *= shrink;
        TAUT_FOR(chunk, CHUNKS)
            TAUT_FOR(j, CHUNK<T>) sums[chunk][j] *= shrink;
        TAUT_FOR(i, AT_ONCE) {
            const float weight = weigh(scores[i], highest);
            total += weight;
            TAUT_FOR(chunk, CHUNKS)
                TAUT_FOR(j, CHUNK<T>) sums[chunk][j] = fmaf(weight, float_at<T>(values[i][chunk], j), sums[chunk][j]);
        }
    }

    Part *teams = shared<Part[TEAMS]>();
    if (column == 0) teams[team].highest = highest, teams[team].total = total;
    TAUT_FOR(chunk, CHUNKS)
        TAUT_FOR(j, CHUNK<T>) teams[team].sums[chunk * SPAN + column + j] = sums[chunk][j];
    __syncthreads();
    Joined joined(teams, TEAMS, [](const float *from) { return *from; });
    if (splits > 1) {
        Part *parts = static_cast<Part *>(meeting.scratch) + size_t(blockIdx.x) * gridDim.y, &own = parts[blockIdx.y];
        if (threadIdx.x == 0) own.highest = joined.highest, own.total = joined.total;
        own.sums[threadIdx.x] = joined.sum;
        if (!meeting.is_last(blockIdx.x, splits)) return;
        joined = Joined(parts, splits, [](const float *from) { return __ldcg(from); });
    }
    head.store(query, threadIdx.x, joined.sum, joined.total);
}

#ifndef __CUDACC_RTC__
// `Few` and `Many` say how many queries there can be, so that a kernel which could never run is not built.
template <int MostSplits, bool Few = true, bool Many = true, class Step>
cudaError_t attend(const Step &s, const Queue &queue) {
    const int heads = s.batches * s.heads;
    if constexpr (Few) {
        const dim3 grid(heads * s.queries * ceil_div(s.value_depth, QUERY_VALUES), MostSplits);
        if (s.queries <= FEW_QUERIES)
            return launch(attend_few<Step>, grid, ATTENTION_THREADS, queue.stream, s,
                          Meeting{queue.scratch, queue.counters});
    }
    cudaError_t error = cudaErrorInvalidValue;  // more queries than were planned for
    if constexpr (Many) {
        const dim3 grid(heads * ceil_div(s.queries, TILE_QUERIES) * ceil_div(s.value_depth, TILE_VALUES));
        error = launch(attend_many<Step>, grid, ATTENTION_THREADS, queue.stream, s);
    }
    return error;
}
#endif

}  // namespace taut

#endif
