"""Between rows of features and the (batch, heads, length, depth) that attention takes."""

from taut.errors import ModelError
from taut.ir import Dim, Value


def split_heads(x: Value, heads: Dim) -> Value:
    """`x` is (batch, length, heads * depth)."""
    if x.rank != 3 or heads == 0 or x.shape[2] % heads != 0:
        raise ModelError(f"cannot split {x} into {heads} heads")
    return x.reshape((*x.shape[:2], heads, x.shape[2] // heads)).transpose((0, 2, 1, 3))


def join_heads(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return x.transpose((0, 2, 1, 3)).reshape((batch, length, heads * depth))
