"""Embedding tables that are stored as the columns of a matrix, and so are read by a step of their own."""

from taut.ir import Node, dims
from taut.ir.dtypes import F32, FLOATS
from taut.plan.access import Access, dense, regroup
from taut.plan.machine import Machine
from taut.plan.matrices import Matrices
from taut.plan.steps import Lookup, spell_shape

_CYCLES_A_WEIGHT = 6


def plan_lookup(machine: Machine, matrices: Matrices, gather: Node, indices: Access) -> tuple[Lookup, Access] | None:
    """The step, and where its rows are. Halves come out widened."""
    table = gather.inputs[0].data
    assert table is not None
    matrix = matrices.for_table(table.reshape(-1, table.shape[-1]))
    if not matrix:
        return None
    rows = dense(F32 if table.dtype in FLOATS else table.dtype, gather.output.shape)
    (out, indices), _ = regroup([rows.narrow(table.ndim - 1, 0, 1), indices], range(table.ndim))
    cycles = _CYCLES_A_WEIGHT * dims.upper(gather.output.size)
    step = Lookup(
        summary=f"look up {spell_shape(gather.output.shape)} in {spell_shape(table.shape)}",
        out=out,
        sources=[matrix.access, indices],
        matrix=matrix,
        table_shape=(table.size // table.shape[-1], table.shape[-1]),
        cycles=cycles,
        parallel=machine.worth_sharing(cycles) and bool(out.shape),
        stack_bytes=machine.frame_bytes((), 3, machine.decoder_vectors),
    )
    return step, rows
