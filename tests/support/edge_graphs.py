"""Modules written by hand, each for one corner of the back end."""

import numpy as np
from support.compiled import module_of

from taut import ir
from taut.ir import dims
from taut.ir.dtypes import BOOL, F32, F64, I8, I32, I64, U8, U64
from taut.nn.softmax import softmax

EDGES = {}
_N, _MAYBE = dims.bounded("n", 1, 40), dims.bounded("maybe", 0, 20)
_WEIGHTS = np.random.default_rng(0).standard_normal((17, 40)).astype(F32)


def edge(*types, state=()):
    def register(body):
        EDGES[body.__name__] = lambda: module_of(body, *types, state=state)

    return register


def _count(x):
    return ir.reduce("add", (x > 0.0).cast(I64), range(x.rank))


@edge((F32, (6, 17)))
def other_types_after_a_reshaped_product(x):
    y = (x @ ir.constant(_WEIGHTS)).reshape((6, 5, 8)).transpose((1, 0, 2))
    return ir.where(y > 0.0, y, 1.0), (y * 4.0).cast(I8)


@edge((F32, (_N, 17)), (F32, (1, 1)), (F32, (_N, 1)))
def scalars_beside_rows_in_each_of_several_tiles(x, scale, rows):
    return (x @ ir.constant(_WEIGHTS)) * scale + rows


@edge((F32, (40,)), (F32, (_N,)))
def output_that_is_the_start_of_a_longer_tensor(x, sized):
    return ir.narrow(ir.scan("add", x, 0), 0, 0, _N)


@edge((F32, (17,)), (F32, (40,)))
def loop_whose_output_is_the_start_of_a_longer_tensor(x, longer):
    return ir.loop(2, [x], lambda *_: [ir.narrow(ir.scan("add", longer, 0), 0, 0, 17)])


@edge((F32, (1, 17, 5)), (F32, (3, 1, 17)))
def depthwise_weights_that_are_an_input(x, w):
    return ir.conv(x, w.transpose((2, 1, 0)), [1], [1], [(0, 0)], groups=17)


@edge((F32, (1, 1, 17)))
def products_with_one_result(x):
    return x @ x.transpose((0, 2, 1)), ir.pool("max", x, [17], [1], [1], [(0, 0)])


@edge((BOOL, (5, 19)))
def reductions_of_booleans(x):
    functions = ("add", "mul", "min", "max")
    results = [ir.reduce(function, x, [axis]) for function in functions for axis in (0, 1)]
    return [y.cast(I32) for y in (*results, ir.scan("add", x, 0), ir.scan("mul", x, 1))]


@edge((I8, (5, 19)), (U64, (5, 19)), (F64, (5, 19)), (F32, (2, 20_000)))
def reductions_of_other_types_and_long_rows(*tensors):
    return [ir.reduce(function, x, [1]) for x in tensors for function in ("add", "mul", "max")]


@edge((F32, (_MAYBE, 17)), (F32, (3, 0)))
def empty_tensors(x, none):
    sums = [ir.reduce("add", x, [0]), ir.reduce("max", none, [1]), ir.scan("add", x, 0), ir.argsort(x, 0)]
    products = [x @ ir.constant(_WEIGHTS), x.transpose((1, 0)) @ x, x @ x.transpose((1, 0))]
    return *sums, *products, none @ none.transpose((1, 0)), ir.flip(x, 0), ir.flip(none, 1), ir.concat([x, -x], 0)


@edge((F32, (1, 1, 6, 4)), (F32, (1, 1, _MAYBE, 4)))
def attention_to_no_keys(q, k):
    return ir.attention(q, k, k, 1.0), ir.attention(ir.narrow(q, 2, 0, 1), k, k, 1.0)


@edge((F32, (3, 17)), (U8, (4, 9)))
def sorting(x, ties):
    return ir.argsort(x, 0), ir.argsort(x, 1, descending=True), ir.argsort(ties & 3, 1, descending=True)


@edge((F32, (17,)))
def measured_output(x):
    return ir.narrow(x * 2.0, 0, 0, ir.measure(_count(x), 0, 17))


@edge((F32, (17,)))
def measured_start_of_minus_one(x):
    last = ir.measure(_count(x) * 0 - 1, -1, 16)
    return ir.narrow(x, 0, last, last + 1, -1), ir.sizes([last, 3])


@edge((F32, (17,)))
def pads_measured_after_their_tensor_is_made(x):
    y = ir.scan("add", x, 0)
    before = ir.measure(_count(y), 0, 17)
    return ir.pad(y, [(before, 17 - before)], ir.constant(1, F32))


@edge((F32, (17, 64)), (F32, (1, 2)))
def part_too_large_for_its_concatenation(x, small):
    width = ir.measure(_count(small) * 0 + 64, 0, 64)
    return ir.concat([small, ir.scan("add", ir.narrow(x, 1, 0, width), 0)], 0)


@edge((F32, (17,)))
def measured_size_out_of_bounds(x):
    return ir.narrow(x, 0, 0, ir.measure(_count(x) + 18, 0, 17))


@edge((F32, (5, 17)), (I64, (9,)))
def gather_out_of_bounds(x, indices):
    return ir.take(x, indices + 5, 0)


@edge((F32, (5,)), (I32, (9,)))
def scatter_out_of_bounds(x, indices):
    return ir.scatter(x, indices.cast(F32), [-6 - indices], [0])


@edge((F32, (17,)))
def loop_with_no_useful_bound(x):
    def body(turn, _, y):
        return ir.sizes([turn + 1]) < _count(x), y + ir.sizes(turn).cast(F32)

    return ir.loop(2**62, [ir.constant([True]), x], body, conditional=True)[1]


@edge((I64, (4,)), (F32, (128, 128)))
def index_error_in_a_loop_that_would_never_end(x, work):
    def body(turn, _, y):
        return ir.take(x, ir.sizes([turn + 4]) + ir.narrow(x, 0, 0, 1), 0) >= -1, ir.apply("tanh", y @ y)

    return ir.loop(2**62, [ir.constant([True]), work], body, conditional=True)[1]


@edge((F32, (_N, 17)))
def loop_that_collects_rows(x):
    def body(turn, rows, total):
        total = total + ir.narrow(x, 0, turn, 1)
        return ir.update(rows, total, [turn, 0]), total

    return ir.loop(_N, [ir.full(x.shape, 0, F32), ir.full((1, 17), 0, F32)], body)


@edge((F32, (17,)), state=[(F32, (17,))] * 4)
def state_that_swaps_and_passes_through(x, a, b, c, d):
    return a, b, d, b + x, a, c, ir.flip(d, 0) + x


@edge((F32, (1, 17)), state=[(F32, (8, 17)), (I64, ())])
def cache_written_at_a_measured_position(x, cache, length):
    at = ir.measure(length, 0, 7)
    cache = ir.update(cache, x, [at, 0])
    return ir.reduce("add", ir.narrow(cache, 0, 0, at + 1), [0]), cache, length + 1


@edge((F32, (2, dims.bounded("queries", 2, 19), 8)), (F32, (2, 8, 17)), (F32, (2, 17, 5)), (F32, (17,)))
def attention_as_pytorch_exports_it(q, k, v, mask):
    """Every other query sees no key."""
    hidden = ir.apply("or", mask > 0.5, ir.apply("and", ir.iota(q.shape[1]), 1).eq(1).reshape((q.shape[1], 1)))
    weights = softmax(ir.where(hidden, -np.inf, (q * 0.6) @ (k * 0.6)))
    return ir.where(ir.apply("not", weights.eq(weights)), 0, weights) @ v


@edge((F32, (6, dims.bounded("queries", 2, 19), 8)), (F32, (6, 8, 17)), (F32, (6, 17, 5)), (F32, (2, 1, 1, 17)))
def attention_in_core_aten(q, k, v, mask):
    """Every other query sees no key, and the batch is regrouped for the mask."""
    odd = ir.apply("and", ir.iota(q.shape[1]), 1).eq(1).reshape((q.shape[1], 1))
    scores = (q @ k).reshape((2, 3, q.shape[1], 17)) + ir.where(odd, -np.inf, mask)
    blind = ~ir.reduce("max", (~scores.eq(-np.inf)).cast(I32), [3]).cast(BOOL)
    return ir.where(blind, 0, softmax(scores)).reshape((6, q.shape[1], 17)) @ v


@edge((F32, (2, 9, 8)), (F32, (2, 8, 17)), (F32, (2, 17, 5)), (F32, (17,)))
def attention_spelled_out(q, k, v, mask):
    scores = (q @ k + mask) / 3.0
    powers = ir.apply("exp", scores - ir.reduce("max", scores, [2]))
    return (powers / ir.reduce("add", powers, [2])) @ v
