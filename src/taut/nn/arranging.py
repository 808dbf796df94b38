"""Repeating, stacking and cutting whole tensors."""

from collections.abc import Sequence

from taut import ir
from taut.errors import ModelError
from taut.ir import Dim, Value


def tile(x: Value, counts: Sequence[Dim]) -> Value:
    if len(counts) != x.rank:
        raise ModelError(f"{x} needs {x.rank} repeats, not {counts}")
    spread: list[Dim] = []
    repeated: list[Dim] = []
    for count, dim in zip(counts, x.shape, strict=True):
        spread += [dim] if count == 1 or dim == 1 else [1, dim]
        repeated += [count * dim] if count == 1 or dim == 1 else [count, dim]
    copies = ir.broadcast(x.reshape(spread), repeated)
    return copies.reshape([count * dim for count, dim in zip(counts, x.shape, strict=True)])


def stack(parts: Sequence[Value], axis: int) -> Value:
    return ir.concat([ir.unsqueeze(part, axis) for part in parts], axis)


def split(x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    what = f"cannot split axis {axis} of {x} into {list(lengths[:16])}"
    ir.same_size(sum(lengths), x.shape[ir.normal_axis(axis, x.rank)], what)
    parts = []
    start: Dim = 0
    for length in lengths:
        ir.require_at_most(0, length, what)
        parts.append(ir.narrow(x, axis, start, length))
        start += length
    return parts


def crop(x: Value, pads: Sequence[tuple[Dim, Dim]]) -> Value:
    """Removes elements where the padding is negative."""
    for axis, (before, after) in enumerate(positive([(-before, -after) for before, after in pads])):
        ir.require_at_most(before + after, x.shape[axis], f"its pads remove more than the {x.shape[axis]} elements")
        x = ir.narrow(x, axis, before, x.shape[axis] - before - after)
    return x


def positive(pads: Sequence[tuple[Dim, Dim]]) -> list[tuple[Dim, Dim]]:
    return [(ir.dims.maximum(before, 0), ir.dims.maximum(after, 0)) for before, after in pads]


def diagonals(rows: Dim, columns: Dim) -> Value:
    """How far above the main diagonal each element is."""
    return ir.iota(columns) - ir.unsqueeze(ir.iota(rows), 1)
