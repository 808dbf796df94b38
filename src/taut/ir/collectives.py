"""What ranks do together. Each is an effect, so every rank meets them in one order, whether or not it uses a result."""

from taut.ir.build import add_node
from taut.ir.dtypes import F32, I32
from taut.ir.graph import Value


def barrier(*values: Value) -> None:
    """Waits for every rank. All that was made before it is computed before it, `values` among them, and the rest after.

    It has no result, so a constant that a model passes through one stays a constant.
    """
    add_node("barrier", [value for value in values if value.data is None], (), {}, effect=True)


def all_gather(x: Value, rank: int, ranks: int) -> Value:
    """Every rank's `x`, along a new first axis. The graph is then for this one `rank` of so many `ranks`."""
    return add_node("all_gather", [x], [(x.dtype, (ranks, *x.shape))], {"place": (rank, ranks)}, effect=True).output


def require_same(x: Value) -> None:
    """Stops the run on every rank, unless all have the same `x`. Its size may be what differs."""
    add_node("require_same", [x], (), {}, effect=True)


def share_out(experts: int) -> Value:
    """Whether this rank holds each of so many experts. The ranks of each run decide that, so one graph serves any."""
    owners, rank = add_node("share_out", [], [(I32, (experts,)), (I32, (1,))], {"experts": experts}, True).outputs
    require_same(owners)  # an expert that no rank took would give zeros
    return owners.eq(rank)


def merge(x: Value) -> Value:
    """For a float32 `x` whose every element is +0 on all ranks but one: those ranks' elements, bit for bit."""
    assert x.dtype == F32
    return add_node("merge", [x], [(x.dtype, x.shape)], {}, effect=True).output
