"""Lining vectors up with one axis of a tensor."""

from taut.errors import ModelError
from taut.ir import Value


def along(vector: Value, axis: int, rank: int) -> Value:
    """`vector` with the given rank, and size 1 on every other axis."""
    return vector.reshape([vector.size if other == axis else 1 for other in range(rank)])


def require_rank(x: Value, role: str, *ranks: int) -> None:
    if x.rank not in ranks:
        raise ModelError(f"{role} must have rank {' or '.join(map(str, ranks))}, but is {x}")
