"""How the kernels in csrc/cuda are launched: their tiles, how k is split, and the scratch that this takes.

It goes by shape alone, never by the device or by whether weights are compressed, so neither changes a result.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

from taut.errors import LimitError
from taut.ir import Dim, dims
from taut.plan.access import Access
from taut.plan.matrices import FEW_ROWS
from taut.plan.steps import Tiled
from taut.weights.format import BLOCK, STRIP

# Blocks that keep a large GPU busy. Splitting stops there, which also keeps within taut::COUNTERS.
_BUSY_TILES = 256
_BUSY_STRIPS = 1024  # these wait on memory, and so need more
_BUSY_QUERIES = 512

_TILES = ((128, 64), (64, 64), (64, 32), (32, 64), (32, 32))  # the larger, the less is read for each sum
_USUAL_ROWS = 128  # of a product whose rows are known only at run time
_STAGE_BYTES = 128  # of a row of `a`, in tile.cuh
_FEWEST_STAGES = 3  # that are worth a block of their own
_MOST_SPLITS = 16  # one block adds all the parts
_MOST_UNPACKED_BYTES = 16 << 20
_MOST_COUNT = 2**31 - 2**16  # the kernels count in int, a tile past the end

# As in attention.cuh.
_FEW_QUERIES = 4
_QUERY_VALUES = 128
_SPLIT_KEYS = 128
_PART_BYTES = 4 * (_QUERY_VALUES + 2)


@dataclass(frozen=True)
class Launch:
    arguments: str  # of the template that starts the kernel
    scratch_bytes: int


@dataclass(frozen=True)
class Tiling:
    """A taut::Tiling. A kernel that the rows can never call for is left out."""

    one: bool  # there is a kernel for a single row
    few: int  # and one for up to this many
    few_splits: int
    height: int = 0  # of the tile for more rows than that
    width: int = 0
    most_splits: int = 1
    busy_blocks: int = _BUSY_TILES  # at run time, k is split only until there are this many
    unpacked_strips: int = 0  # at a time, of compressed weights


def product_launch(step: Tiled) -> Launch:
    """For taut::multiply."""
    *batch, y, x, n = step.out.shape
    outer, rows, group = dims.product(batch), y * x, step.encoding.group
    terms = dims.product(count for count, _ in step.runs[:-1]) * dims.ceil_div(step.runs[-1][0], group)
    _check(step.layers, rows, n, terms * group, outer * dims.ceil_div(rows, 32) * dims.ceil_div(n, 32))
    fewest, most, depth = max(dims.lower(rows), 1), max(dims.upper(rows), 1), dims.upper(terms) * group

    few = min(most, FEW_ROWS) if step.packed and fewest <= FEW_ROWS else 0
    strips = max(dims.upper(outer) * _ceil_div(dims.upper(n), STRIP), 1)
    few_splits = (
        _even_splits(_ceil_div(depth, BLOCK), min(_ceil_div(_BUSY_STRIPS, strips), 2 * _MOST_SPLITS)) if few else 1
    )
    for_few = (bool(few) and fewest == 1, few if few > 1 else 0, few_splits)
    few_bytes = 4 * few * STRIP * strips * few_splits * (few_splits > 1)
    if most <= few:
        return _spelled(Tiling(*for_few), few_bytes)

    stages = _ceil_div(depth * step.sources[0].dtype.itemsize, _STAGE_BYTES)
    most_splits = min(max(stages // _FEWEST_STAGES, 1), _MOST_SPLITS)
    usual_rows = min(max(fewest, _USUAL_ROWS), most)
    height, width = _choose_tile(dims.upper(outer), usual_rows, dims.upper(n), most_splits)
    tiles = outer * dims.ceil_div(rows, height) * dims.ceil_div(n, width)
    most_splits = min(most_splits, max(_BUSY_TILES // max(dims.lower(tiles), 1), 1))
    many_bytes = 4 * height * width * min(dims.upper(tiles) * most_splits, _BUSY_TILES) * (most_splits > 1)
    unpacked = 0
    if step.code:
        strip_bytes = max(STRIP * depth * step.code.stored.itemsize, 1)
        unpacked = min(strips, max(_MOST_UNPACKED_BYTES // strip_bytes, 1))
        many_bytes += unpacked * strip_bytes
    tiling = Tiling(*for_few, height, width, most_splits, unpacked_strips=unpacked)
    return _spelled(tiling, max(few_bytes, many_bytes))


def attention_launch(sources: Sequence[Access]) -> Launch:
    """For taut::attend. The sources are q, k and v."""
    (batch, heads, queries, _), (keys, value_depth) = sources[0].shape, sources[2].shape[2:]
    _check((), keys, batch * heads * queries * dims.ceil_div(value_depth, 32))
    few, many = dims.lower(queries) <= _FEW_QUERIES, dims.upper(queries) > _FEW_QUERIES
    blocks = dims.upper(batch * heads * dims.ceil_div(value_depth, _QUERY_VALUES))
    wanted = min(_ceil_div(dims.upper(keys), _SPLIT_KEYS), _BUSY_QUERIES // max(blocks, 1), 2 * _MOST_SPLITS)
    splits = max(wanted, 1) if few else 1
    scratch_bytes = _PART_BYTES * blocks * min(dims.upper(queries), _FEW_QUERIES) * splits * (splits > 1)
    return Launch(_arguments(splits, few, many), scratch_bytes)


def _choose_tile(outer: int, rows: int, columns: int, splits: int) -> tuple[int, int]:
    """The largest that is not half empty and gives enough blocks. Splitting k costs, and so counts for less."""
    for height, width in _TILES:
        fits = all(side == 32 or size > side // 2 for size, side in ((rows, height), (columns, width)))
        tiles = outer * _ceil_div(rows, height) * _ceil_div(columns, width)
        if fits and tiles * (min(splits, 2) if height < 128 else 0.5) >= _BUSY_TILES * 3 // 4:
            return height, width
    return _TILES[-1]


def _even_splits(parts: int, wanted: int) -> int:
    """At most `wanted`, and no more than it takes to make the longest that short."""
    return _ceil_div(parts, _ceil_div(parts, wanted)) if parts else 1


def _check(layers: Sequence[str], *counts: Dim) -> None:
    if max(map(dims.upper, counts)) > _MOST_COUNT:
        which = f"layer {layers[0]!r}" if layers else "a product or an attention"
        raise LimitError(f"{which} counts past {_MOST_COUNT:,} at its largest dimensions. Bound them lower.")


def _spelled(tiling: Tiling, scratch_bytes: int) -> Launch:
    return Launch(f"taut::Tiling<{_arguments(*astuple(tiling))}>", scratch_bytes)


def _arguments(*values: int) -> str:
    return ", ".join(str(value).lower() for value in values)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
