"""Operators that work along whole axes: reductions, running sums and ranking."""

from collections.abc import Callable, Sequence

from taut import ir
from taut.errors import ModelError
from taut.frontends.onnx.registry import Node, known_dims, known_ints, op
from taut.ir import Value, dims, dtypes
from taut.ir.dtypes import F64, FLOATS, I32, I64

Axes = Sequence[int]


def _real(x: Value) -> Value:
    return x if x.dtype in FLOATS else x.cast(F64)


def _mean(x: Value, axes: Axes) -> Value:
    return ir.reduce("add", x, axes) / dims.product(x.shape[axis] for axis in axes)


def _log_sum_exp(x: Value, axes: Axes) -> Value:
    x = _real(x)
    peak = ir.reduce("max", x, axes)
    shift = ir.where(ir.apply("abs", peak) < float("inf"), peak, 0)
    return ir.apply("log", ir.reduce("add", ir.apply("exp", x - shift), axes)) + shift


_REDUCTIONS: dict[str, Callable[[Value, Axes], Value]] = {
    "ReduceSum": lambda x, axes: ir.reduce("add", x, axes),
    "ReduceProd": lambda x, axes: ir.reduce("mul", x, axes),
    "ReduceMin": lambda x, axes: ir.reduce("min", x, axes),
    "ReduceMax": lambda x, axes: ir.reduce("max", x, axes),
    "ReduceMean": _mean,
    "ReduceSumSquare": lambda x, axes: ir.reduce("add", x * x, axes),
    "ReduceL1": lambda x, axes: ir.reduce("add", ir.apply("abs", x), axes),
    "ReduceL2": lambda x, axes: ir.apply("sqrt", _real(ir.reduce("add", x * x, axes))),
    "ReduceLogSum": lambda x, axes: ir.apply("log", _real(ir.reduce("add", x, axes))),
    "ReduceLogSumExp": _log_sum_exp,
}


@op(*_REDUCTIONS)
def reduction(node: Node, x: Value, axes: Value | None = None) -> Value:
    given = node.attr("axes", []) if axes is None else [] if axes.size == 0 else known_ints(axes, "axes")
    if not given and not node.attr("noop_with_empty_axes", 0):
        given = range(x.rank)
    chosen = sorted({ir.normal_axis(axis, x.rank) for axis in given})
    result = _REDUCTIONS[node.op_type](x, chosen).cast(x.dtype)
    return result if node.attr("keepdims", 1) else ir.squeeze(result, *chosen)


@op("ArgMax", "ArgMin")
def arg_extreme(node: Node, x: Value) -> Value:
    axis, x = ir.normal_axis(node.attr("axis", 0), x.rank), ir.widen(x)
    length = x.shape[axis]
    ir.require_at_most(1, length, f"axis {axis} of {x} is empty")
    is_best = x.eq(ir.reduce("max" if node.op_type == "ArgMax" else "min", x, [axis]))
    if x.dtype in FLOATS:
        is_best = is_best | ~x.eq(x)  # NaN wins the reduction, but equals nothing
    positions = ir.iota(length).cast(I32 if dims.upper(length) < 2**31 else I64)
    positions = positions.reshape((length, *(1,) * (x.rank - axis - 1)))
    function, loser = ("max", 0) if node.attr("select_last_index", 0) else ("min", dims.upper(length))
    result = ir.reduce(function, ir.where(is_best, positions, loser), [axis]).cast(I64)
    return result if node.attr("keepdims", 1) else ir.squeeze(result, axis)


@op("CumSum", "CumProd")
def cumulative(node: Node, x: Value, axis_input: Value) -> Value:
    function = "add" if node.op_type == "CumSum" else "mul"
    if axis_input.size != 1:
        raise ModelError(f"its axis must be one number, not {axis_input}")
    axis = ir.normal_axis(known_ints(axis_input, "axis")[0], x.rank)
    if node.attr("reverse", 0):
        x = ir.flip(x, axis)
    if node.attr("exclusive", 0):
        pads = [(int(other == axis), 0) for other in range(x.rank)]
        x = ir.narrow(ir.pad(x, pads, ir.constant(dtypes.identity(function, x.dtype), x.dtype)), axis, 0, x.shape[axis])
    result = ir.scan(function, x, axis)
    return ir.flip(result, axis) if node.attr("reverse", 0) else result


@op("TopK", keeps_halves=True)
def top_k(node: Node, x: Value, k: Value | None = None) -> list[Value]:
    axis = ir.normal_axis(node.attr("axis", -1), x.rank)
    if k is None:
        count = node.attr("k")
    elif k.known is None and dims.symbols(*x.shape):
        # Detectors ask for the smaller of a constant and the number of boxes that they found.
        count = ir.measure(k, 0, dims.upper(x.shape[axis]))
    else:
        (count,) = known_dims(k, "k")
    for a, b in ((0, count), (count, x.shape[axis])):
        ir.require_at_most(a, b, f"it cannot take {count} of {x.shape[axis]} elements")
    indices = ir.narrow(ir.argsort(x, axis, descending=bool(node.attr("largest", 1))), axis, 0, count)
    return [ir.gather(x, [indices], [axis]), indices]
