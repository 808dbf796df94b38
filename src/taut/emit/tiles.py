"""The C for a tiled step: a loop over csrc/grid.h, a tile of sums, and the element-wise work on each sum."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from taut.emit.function import Block, Function, braces, struct_lines, unravel
from taut.emit.terms import TermWriter
from taut.ir import Dim, dims
from taut.ir.dtypes import F32
from taut.plan.steps import Tile, Tiled
from taut.plan.terms import walk
from taut.plan.tiling import column_unit

# Instructions. Longer work is left as a loop over the rows, which keeps the code small.
_LONGEST_UNROLLED_FINISH = 12


def write_tiled(function: Function, step: Tiled) -> None:
    function.headers |= {"grid.h", "functions.h", "tile.h" if step.function == "dot" else "window.h"}
    if step.byte_dot:
        function.headers.add(f"cortex_m/{step.byte_dot}_dot.h")
    if step.code and function.target.core:
        function.headers.add("cortex_m/coded_dot.h")
        function.body.add(f"static const taut_code code = {step.code.c_code};")
    elif step.code:
        function.headers.add("codec/strips.h")
        scratch = "scratch" if step.scratch_bytes else "NULL"
        function.body.add(f"const taut_code code = {step.code.c_code};")
        function.body.add(f"taut_strip_reader weights = taut_read_strips(&code, b, {scratch});")
    *conditional, last = step.tiles
    for tile in conditional:
        fits = zip(_extents(function, step, tile), _spans(function, tile), strict=True)
        condition = " && ".join(
            f"{function.dim(extent)} >= {span}" for extent, span in fits if dims.lower(extent) < span
        )
        with function.body.open(f"if ({condition or 'true'})") as block:
            _write_grid(function, step, tile, block)
            block.add("return;")
    _write_grid(function, step, last, function.body)


def _spans(function: Function, tile: Tile) -> tuple[int, int, int]:
    return tile.high, tile.wide, tile.vectors * function.target.lanes


def _extents(function: Function, step: Tiled, tile: Tile) -> tuple[Dim, Dim, Dim]:
    height, width, columns = step.out.shape[-3:]
    unit = column_unit(step, tile, function.target.lanes)
    return height, width, dims.ceil_div(columns, unit) * unit


def _write_grid(function: Function, step: Tiled, tile: Tile, block: Block) -> None:
    outer = step.out.shape[:-3]
    cuts = zip("yxn", _extents(function, step, tile), _spans(function, tile), strict=True)
    grid = {"outer": function.dim(dims.product(outer))} | {n: braces(function.dim(e), span) for n, e, span in cuts}
    block.add(
        *struct_lines("taut_kernel kernel", _kernel_fields(function, step, tile)),
        *struct_lines(
            "taut_grid grid", grid | {"block": tile.block, "share_columns": step.share_columns, "steals": step.steals}
        ),
    )
    with _each_tile(function, step, block) as each:
        indices = [f"i{axis}" for axis in range(len(outer))]
        coordinates = unravel(function, "tile.outer", outer)
        each.add(*(f"const ptrdiff_t {index} = {value};" for index, value in zip(indices, coordinates, strict=True)))
        each.add(f"taut_sum sums[{tile.sums}];", _call(function, step, tile, indices))
        _write_finish(function, step, tile, indices, each)


@contextmanager
def _each_tile(function: Function, step: Tiled, block: Block) -> Iterator[Block]:
    if function.target.core:
        # plan/trailing.py relies on this order.
        block.add("taut_tile tile;")
        outer = (
            "grid.outer - 1; tile.outer >= 0; tile.outer--"
            if step.backwards
            else "0; tile.outer < grid.outer; tile.outer++"
        )
        rows = [f"TAUT_EACH_START{'_BACKWARDS' * step.backwards}(tile.{axis}, grid.{axis})" for axis in "yx"]
        headers = [f"for (tile.outer = {outer})", *rows, "TAUT_EACH_START(tile.n, grid.n)"]
    else:
        block.add(f"taut_walk walk = taut_start_walk(&grid, {function.thread});")
        headers = [f"for (taut_tile tile; taut_next_tile(&grid, {function.thread}, &walk, &tile);)"]
    with ExitStack() as loops:
        for header in headers[:-1]:
            block = loops.enter_context(block.open(header))
        yield loops.enter_context(block.open(headers[-1], *range(len(step.out.shape) - 3)))


def _kernel_fields(function: Function, step: Tiled, tile: Tile) -> dict[str, object]:
    a = step.sources[0]
    runs = [braces(function.dim(count), function.dim(stride * a.dtype.itemsize)) for count, stride in step.runs]
    return {
        "encoding": f"TAUT_{step.encoding.name}",
        "high": tile.high,
        "wide": tile.wide,
        "vectors": tile.vectors,
        "y_stride": function.dim(a.strides[-3] * a.dtype.itemsize),
        "x_stride": function.dim(a.strides[-2] * a.dtype.itemsize),
        "taps": braces(*[braces(1, 0)] * (4 - len(runs)), *runs[:-1]),
        "depth": runs[-1],
        "unroll": tile.unroll,
        "slides": tile.slides,
        "row_stride": function.dim(step.row_stride),
        "panel_stride": function.dim(step.panel_stride),
        "prefetch_stride": tile.prefetch_stride,
    }


def _call(function: Function, step: Tiled, tile: Tile, outer: list[str]) -> str:
    corner = [*outer, "tile.y.at", "tile.x.at", "tile.n.at"]
    a, *weights = (
        " + ".join([function.pointer(name, source), *function.offset(source.strides, corner)])
        for name, source in zip("ab", step.sources, strict=False)
    )
    if step.code and function.target.core:
        return f"taut_streaming_dot(&kernel, &code, {a}, b, tile.n.at, sums);"
    if step.byte_dot == "helium":
        return f"taut_helium_dot(&kernel, {a}, {weights[0]} + tile.n.at / 4 * kernel.panel_stride, sums);"
    if step.byte_dot == "dsp":
        return f"taut_dsp_dot(&kernel, {a}, taut_columns(&kernel, {weights[0]}, tile.n.at), sums);"
    if tile.decodes:
        return f"taut_decoding_dot(&kernel, &code, &weights, {a}, tile.n.at, sums);"
    if step.code:
        return f"taut_unpacking_dot(&kernel, &code, &weights, {a}, tile.n.at, tile.row_in_block, grid.block, sums);"
    b = f"taut_columns(&kernel, {weights[0]}, tile.n.at)" if weights else "NULL"
    lanes, columns = function.target.lanes, step.out.shape[-1]
    whole = columns % lanes == 0 or (step.packed and step.function == "dot")
    skipped = (tile.vectors - 1) * lanes
    count = "TAUT_LANES" if whole else f"{function.dim(columns - skipped)} - tile.n.at"
    if step.function != "dot":
        return f"taut_window(&kernel, TAUT_{step.function.upper()}, {a}, {b}, {count}, sums);"
    ahead = f"taut_next_weights(&kernel, {b}, tile.row_in_block)" if tile.prefetch_stride else "NULL"
    return f"taut_dot(&kernel, {a}, {b}, {count}, {ahead}, sums);"


def _write_finish(function: Function, step: Tiled, tile: Tile, outer: list[str], block: Block) -> None:
    rank, terms = len(step.out.shape), walk(step.result)
    columns, lanes = step.out.shape[-1], function.target.lanes
    extents, spans = _extents(function, step, tile), _spans(function, tile)
    within = {name: name * (span > unit) for name, span, unit in zip("yxn", spans, (1, 1, lanes), strict=True)}
    at = {name: " + ".join(filter(None, (f"tile.{name}.at", index))) for name, index in within.items()}
    indices = [*[""] * len(outer), *within.values()]
    writer = TermWriter(function, step.operands, [step.result], indices, rank - 1, frozenset(range(rank)))
    writer.origins = [*outer, "tile.y.at", "tile.x.at", "tile.n.at"]
    if columns % lanes != 0:
        writer.lanes = f"{function.dim(columns)} - ({at['n']})"
    overlaps = [f"{at[n]} < tile.{n}.own" * (e % span != 0) for n, e, span in zip("yxn", extents, spans, strict=True)]
    if function.target.core:
        # Only the first few rows of a tile can be its neighbour's, which spares the others the test.
        for axis, (name, extent, span) in enumerate(zip("yx", extents, spans, strict=False)):
            if overlaps[axis] and isinstance(extent, int):
                overlaps[axis] = f"({name} < {-extent % span} && {overlaps[axis]})"
    beyond = f"{at['n']} >= {function.dim(columns)}" * (extents[2] != dims.ceil_div(columns, lanes) * lanes)

    strided = sum(access.strides[-1] not in (0, 1) for access in (step.out, *step.operands))
    unrolled = sum(term.cost for term in terms) + strided * lanes <= _LONGEST_UNROLLED_FINISH or tile.rows == 1
    total = next(term for term in terms if term.kind == "sum")
    member = "f" if total.dtype == F32 else "i"

    in_memory = bool(function.target.core and step.code)

    @contextmanager
    def each_row(parent: Block, header: str) -> Iterator[Block]:
        with parent.open(header, rank - 3, rank - 2) as row:
            positions = {"y": f"row / {tile.wide}", "x": f"row % {tile.wide}"}
            row.add(*(f"const ptrdiff_t {name} = {value};" for name, value in positions.items() if within[name]))
            _skip_if(row, *overlaps[:2])
            yield row

    @contextmanager
    def each_vector(parent: Block) -> Iterator[Block]:
        header = (
            f"TAUT_NO_UNROLL for (int v = 0; v < {tile.vectors}; v++)" if in_memory else f"TAUT_EACH(v, {tile.vectors})"
        )
        with parent.open(header, rank - 1) as vector:
            vector.add(*["const ptrdiff_t n = v * TAUT_LANES;"] * bool(within["n"]))
            _skip_if(vector, overlaps[2], beyond)
            yield vector

    def finish(innermost: Block, sums: str) -> None:
        innermost.names[total] = f"{sums}[row * {tile.vectors} + v].{member}"
        writer.store(step.out, step.result, innermost, True)

    rows = f"TAUT_NO_UNROLL for (unsigned row = 0; row < {tile.rows}; row++)"
    if function.target.core:
        with (
            each_vector(block) as vector,
            each_row(vector, rows if in_memory else f"TAUT_EACH(row, {tile.rows})") as row,
        ):
            finish(row, "sums")
        return
    rows, sums = f"TAUT_EACH(row, {tile.rows})", "sums"
    if unrolled and total.dtype == F32:
        with each_row(block, rows) as row, each_vector(row) as vector:
            finish(vector, sums)
        return
    if not unrolled:
        rows, sums = f"TAUT_NO_UNROLL for (unsigned row = 0; row < {tile.rows}; row++)", "spilled"
        block.add(
            f"taut_sum spilled[{tile.sums}];", f"TAUT_EACH(i, {tile.sums}) spilled[i].{member} = sums[i].{member};"
        )
    # With the rows innermost, what depends on the column alone is worked out once.
    with each_vector(block) as vector, each_row(vector, rows) as row:
        finish(row, sums)


def _skip_if(block: Block, *conditions: str) -> None:
    if any(conditions):
        block.add(f"if ({' || '.join(filter(None, conditions))}) continue;")
