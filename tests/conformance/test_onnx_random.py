"""Seeded random nodes against ONNX Runtime: old opsets, scalars, empty tensors, negative axes and open dimensions."""

import numpy as np
import pytest
from support.onnx_models import assert_same, one_node, open_shapes, run_interpreter, run_onnxruntime

SEEDS = 60
MAKERS = []


def maker(function):
    MAKERS.append(function)
    return function


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def shape(self, least_rank=0, least_size=0):
        sizes = [size for size in (0, 1, 1, 2, 2, 3, 3, 4, 5, 5) if size >= least_size]
        return tuple(self.choice(*sizes) for _ in range(self.integer(least_rank, 4)))

    def array(self, shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.normal(0, 2, shape), dtype)
        return np.asarray(self.rng.integers(0 if np.dtype(dtype).kind in "ub" else -4, 5, shape)).astype(dtype)

    def narrower(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.choice(size, size, 1) for size in shape[self.integer(0, len(shape)) :])

    def axis(self, rank, opset=11):
        return self.integer(-rank if opset >= 11 else 0, rank - 1)

    def axes(self, rank, opset=11):
        chosen = self.rng.permutation(rank)[: self.integer(1, rank)].tolist()
        return [axis - rank * self.integer(0, opset >= 11) for axis in chosen]


def ints(values):
    return np.array(values, np.int64)


@maker
def binary(draw):
    name = draw.choice("Add", "Sub", "Mul", "Div", "Less", "Greater", "Min", "Max", "Mod", "Equal", "LessOrEqual")
    dtype, shape = draw.choice("float32", "float64", "int32", "int64"), draw.shape()
    a, b = (draw.array(draw.narrower(shape), dtype) for _ in range(2))
    attributes = {"fmod": int(a.dtype.kind == "f" or draw.integer(0, 1))} if name == "Mod" else {}
    return one_node(name, [a, np.where(b == 0, 3, b)], opset=draw.choice(12, 14, 21), **attributes)


@maker
def half_precision_rounds_once(draw):
    shape = draw.shape(least_size=1)
    operands = [draw.array(shape, "float16") for _ in range(2)]
    name = draw.choice("Add", "Mul", "Div", "Max", "HardSigmoid", "LeakyRelu")
    return one_node(name, operands[: 2 if len(name) == 3 else 1], opset=draw.choice(13, 21))


@maker
def power(draw):
    base = np.abs(draw.array(draw.shape())) + np.float32(0.1)
    exponent = np.full((1,) * draw.integer(0, 2), draw.choice(0, 1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, 1.5), np.float32)
    return one_node("Pow", [base], [exponent], opset=draw.choice(7, 12, 15))


@maker
def activation(draw):
    alpha = draw.choice(0.1, 0.5, 2.0)
    name, attributes = draw.choice(
        *((name, {}) for name in ("Relu", "Softplus", "Softsign", "Sign", "Selu", "HardSigmoid", "Elu", "Shrink")),
        *((name, {"alpha": alpha}) for name in ("LeakyRelu", "Elu", "Selu", "HardSigmoid", "ThresholdedRelu")),
        ("Clip", {"min": -alpha}),
        ("Clip", {"min": -1.0, "max": alpha}),
        ("Shrink", {"bias": alpha, "lambd": 1.0}),
    )
    return one_node(name, [draw.array(draw.shape())], opset=10, **attributes)


@maker
def reduction(draw):
    kind = draw.choice("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSumExp")
    opset, x = draw.choice(7, 11, 13, 18), draw.array(draw.shape(least_size=int(kind not in ("Sum", "L1", "L2"))))
    axes = draw.axes(x.ndim, opset) if x.ndim and draw.integer(0, 3) else None
    attributes = {"opset": opset, "keepdims": draw.integer(0, 1)}
    if axes and x.size == 0:
        axes = [axis % x.ndim for axis in axes]  # ONNX Runtime ignores a negative axis of an empty tensor
    if opset >= (13 if kind == "Sum" else 18):
        return one_node(f"Reduce{kind}", [x], [axes and ints(axes)], **attributes)
    return one_node(f"Reduce{kind}", [x], axes=axes, **attributes)


@maker
def arg_extreme(draw):
    opset, x = draw.choice(7, 11, 13), draw.array(draw.shape(1, 1), "int32").astype("float32")
    last = draw.integer(0, 1) if opset >= 12 else None
    attributes = {"axis": draw.axis(x.ndim, opset), "keepdims": draw.integer(0, 1), "select_last_index": last}
    return one_node(draw.choice("ArgMax", "ArgMin"), [x], opset=opset, **attributes)


@maker
def cumulative_sum(draw):
    x = draw.array(draw.shape(1), draw.choice("float32", "int64"))
    return one_node("CumSum", [x], [ints(draw.axis(x.ndim))], exclusive=draw.integer(0, 1), reverse=draw.integer(0, 1))


@maker
def top_k(draw):
    x = draw.array(draw.shape(1, 1), "int32").astype("float32")
    axis = draw.axis(x.ndim)
    k = draw.integer(1, x.shape[axis])
    if draw.integer(0, 1):
        return one_node("TopK", [x], opset=9, outputs=2, axis=axis, k=k)
    return one_node("TopK", [x], [ints([k])], outputs=2, axis=axis, largest=draw.integer(0, 1))


@maker
def slicing(draw):
    x = draw.array(draw.shape(1))
    axes = draw.axes(x.ndim)
    starts, ends = ([draw.choice(*range(-6, 7), 2**62, -(2**63)) for _ in axes] for _ in range(2))
    steps = [draw.choice(1, 1, 2, 3, -1, -2, 2**40) for _ in axes]
    match draw.integer(0, 2):
        case 0:
            return one_node("Slice", [x], opset=9, starts=starts, ends=ends, axes=[axis % x.ndim for axis in axes])
        case 1:
            return one_node("Slice", [x], [ints(starts), ints(ends), ints(axes), ints(steps)])
    return one_node("Slice", [x, ints(starts), ints(ends)], [ints(axes), ints(steps)])


@maker
def padding(draw):
    x, mode = draw.array(draw.shape(1, 2)), draw.choice("constant", "edge", "reflect", "wrap")
    least = -1 if mode in ("constant", "edge") else 0
    before = [draw.integer(least, size - 1 if mode == "reflect" else 6) for size in x.shape]
    after = [draw.integer(0, size - 1 if mode == "reflect" else 6) for size in x.shape]
    pads = draw.choice(before + after, after + before)
    if mode != "wrap" and draw.integer(0, 1):
        return one_node("Pad", [x], opset=draw.choice(7, 10), mode=mode, pads=pads, value=1.5)
    return one_node("Pad", [x], [ints(pads), np.float32(-2)], mode=mode)


@maker
def splitting(draw):
    x = draw.array(draw.shape(1, 2))
    axis = draw.axis(x.ndim)
    cut = draw.integer(0, x.shape[axis])
    lengths = [cut, x.shape[axis] - cut]
    return draw.choice(
        one_node("Split", [x], opset=11, outputs=2, axis=axis, split=lengths),
        one_node("Split", [x], [ints(lengths)], opset=13, outputs=2, axis=axis),
        one_node("Split", [x], opset=7, outputs=x.shape[axis], axis=axis % x.ndim),
        one_node("Split", [x], opset=18, outputs=2, axis=axis, num_outputs=2),
    )


@maker
def rearranging(draw):
    x = draw.array(draw.shape(1, 1))
    return draw.choice(
        one_node("Flatten", [x], opset=11, axis=draw.integer(-x.ndim, x.ndim)),
        one_node("Reshape", [x], [ints([0, -1, 1])], opset=7),
        one_node("Squeeze", [x], opset=draw.choice(7, 13)),
        one_node("Unsqueeze", [x], opset=11, axes=draw.axes(x.ndim + 1)[:1]),
        one_node("Transpose", [x], perm=draw.rng.permutation(x.ndim).tolist()),
        one_node("Tile", [x], [ints([draw.integer(0, 3) for _ in x.shape])], opset=7),
        one_node("Expand", [x], [ints([2, *(size if size > 1 else 3 for size in x.shape[:-1]), 1])], opset=8),
        one_node("Concat", [x, x[..., :0], x[..., :1]], axis=-1),
    )


@maker
def gathering(draw):
    x = draw.array(draw.shape(1, 1))
    axis = draw.axis(x.ndim)
    size = x.shape[axis]
    if draw.integer(0, 1):
        indices = np.asarray(draw.rng.integers(-size, size, draw.shape()[:2]))
        return one_node("Gather", *draw.choice(([x, indices], []), ([x], [indices])), opset=11, axis=axis)
    shape = [draw.integer(1, 6 if other == axis % x.ndim else dim) for other, dim in enumerate(x.shape)]
    indices = draw.rng.integers(-size, size, shape)
    if draw.integer(0, 1):
        return one_node("GatherElements", [x, indices], axis=axis)
    reduction = draw.choice("add", "mul", "min", "max")
    return one_node("ScatterElements", [x, indices, draw.array(shape)], axis=axis, reduction=reduction)


@maker
def indexing_by_coordinates(draw):
    x, gathers = draw.array(draw.shape(1, 1)), draw.integer(0, 1)
    batch = draw.integer(0, x.ndim - 1) * gathers
    depth, picks = draw.integer(1, x.ndim - batch), (*x.shape[:batch], *draw.shape(least_size=1)[:2])
    indices = np.stack([draw.rng.integers(-size, size, picks) for size in x.shape[batch : batch + depth]], -1)
    if gathers:
        return one_node("GatherND", [x], [indices], batch_dims=batch)
    return one_node("ScatterND", [x], [indices, draw.array(picks + x.shape[depth:])], reduction="add")


@maker
def masks(draw):
    x = draw.array(draw.shape(2, 1))
    indices, values = draw.array(x.shape[1:], "int64"), np.float32([-1, 7])
    lengths = draw.rng.integers(1, x.shape[0] + 1, x.shape[1])
    return draw.choice(
        one_node("Trilu", [x, ints(draw.integer(-3, 3))], upper=draw.integer(0, 1)),
        one_node("OneHot", [indices], [ints(3), values], axis=draw.axis(x.ndim)),
        one_node("EyeLike", [x.reshape(len(x), -1)], k=draw.integer(-2, 2), dtype=7),
        one_node("Where", [draw.array(draw.narrower(x.shape), "bool"), x, np.float32(3)], opset=9),
        one_node("ReverseSequence", [x, lengths]),
    )


@maker
def matrix_products(draw):
    rows, depth, columns = (draw.integer(1, 5) for _ in range(3))
    if draw.integer(0, 1):
        batch = draw.shape(least_size=1)[:2]
        a = draw.choice((depth,), (*draw.narrower(batch), rows, depth))
        b = draw.choice((depth,), (*draw.narrower(batch), depth, columns))
        return one_node("MatMul", [draw.array(a), draw.array(b)], opset=draw.choice(7, 13))
    flips = {"transA": draw.integer(0, 1), "transB": draw.integer(0, 1)}
    a = draw.array((depth, rows) if flips["transA"] else (rows, depth))
    b = draw.array((columns, depth) if flips["transB"] else (depth, columns))
    scales = {"alpha": draw.choice(1.0, -0.5), "beta": draw.choice(0.0, 1.0, 2.0)}
    return one_node("Gemm", [a, b, draw.array(draw.narrower((rows, columns)))], opset=7, **flips, **scales)


@maker
def einsum(draw):
    sizes = {label: draw.integer(1, 4) for label in "abcd"}
    terms = ["".join(draw.choice(*sizes) for _ in range(draw.integer(1, 3))) for _ in range(draw.integer(1, 3))]
    kept = "".join(label for label in draw.rng.permutation(sorted({*"".join(terms)})) if draw.integer(0, 1))
    dots, batch = draw.choice(("", ()), ("...", (2, 3)))
    operands = [draw.array((*batch, *(sizes[label] for label in term))) / np.float32(2) for term in terms]
    equation = ",".join(dots + term for term in terms) + draw.choice("", f"->{dots}{kept}")
    return one_node("Einsum", operands, equation=equation)


@maker
def data_dependent_sizes(draw):
    x = draw.array(draw.shape(1, 1), "int64") % draw.choice(1, 2, 5)
    axis = draw.choice(None, draw.axis(x.ndim))
    condition = draw.array(draw.integer(1, x.size if axis is None else x.shape[axis]), "int64") > 0
    return draw.choice(
        one_node("NonZero", [x], opset=9),
        one_node("Compress", [x, condition], axis=axis),
        one_node("Unique", [x], outputs=4, axis=axis, sorted=draw.integer(0, 1)),
    )


@pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)
def test_agrees_with_onnxruntime_for_pinned_and_open_shapes(make):
    for seed in range(SEEDS):
        model, feeds = make(Draw(seed))
        expected = run_onnxruntime(model, feeds)
        # The short vectors after the data of a Slice are its bounds, whose length is a number of axes.
        opened = {"x0": feeds["x0"]} if make is slicing else feeds
        for shapes in (None, open_shapes(opened)):
            try:
                assert_same(run_interpreter(model, feeds, shapes), expected, rtol=1e-5, atol=1e-5)
            except Exception as error:
                error.add_note(f"seed {seed}, shapes {shapes or [x.shape for x in feeds.values()]}: {model.graph.node}")
                raise


@pytest.mark.parametrize("mode", ["reflect", "wrap"])
@pytest.mark.parametrize("length", [1, 2, 3])
def test_padding_longer_than_the_axis_repeats_as_in_numpy(mode, length):
    x = np.arange(length, dtype=np.float32)
    assert_same(run_interpreter(*one_node("Pad", [x], [ints([7, 5])], mode=mode)), [np.pad(x, (7, 5), mode)])


@pytest.mark.parametrize("size", [1, 2, 5])
def test_determinants_pivot_and_survive_singular_matrices(size):
    x = Draw(size).array((3, size, size))
    x[0, 0, 0], x[1, :, 0] = 0, 0
    expected = np.linalg.det(x.astype(np.float64)).astype(np.float32)
    assert_same(run_interpreter(*one_node("Det", [x])), [expected], rtol=1e-4)


@pytest.mark.parametrize(
    ("op_type", "inputs", "constants", "attributes"),
    [
        *(("Cast", [np.array([300.7, -1.5, -200, 70_000], np.float32)], [], {"to": to}) for to in (2, 3, 4, 5)),
        ("ReduceL2", [np.array([-7, 2**30, 2**30], np.int32)], [], {}),
        ("AffineGrid", [np.arange(6, dtype=np.float32).reshape(1, 2, 3)], [[1, 1, 1, 4]], {"align_corners": 1}),
    ],
)
def test_what_the_specification_leaves_open_is_as_in_onnx_runtime(op_type, inputs, constants, attributes):
    model, feeds = one_node(op_type, inputs, constants, **attributes)
    assert_same(run_interpreter(model, feeds), run_onnxruntime(model, feeds))
