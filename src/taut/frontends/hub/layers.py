"""What the decoders share. Activations are float32, with a row for each token."""

from collections.abc import Callable
from functools import partial

import numpy as np

from taut import ir
from taut.frontends.hub.checkpoint import Weights
from taut.frontends.hub.frequencies import Rotary
from taut.ir import Value
from taut.ir.dtypes import F32, F64, I32
from taut.nn import activations

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "silu": activations.silu,
    "swish": activations.silu,
    "relu": activations.relu,
    "gelu": activations.gelu,
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), partial(activations.gelu, approximate=True)),
}


class Cache:
    """A decoder's state: how many tokens it has seen, and each layer's keys and values for them."""

    def __init__(self, context: int, length: ir.Dim) -> None:
        counter = ir.parameter(I32, (1,))
        self.context = context
        self.position = ir.measure(counter, 0, context - 1)
        self.end = self.position + length
        ir.require_at_most(self.end, context, f"the tokens do not fit in what is left of a context of {context}")
        self._counter = counter
        self._layers: dict[str, tuple[Value, Value]] = {}

    def close(self) -> dict[str, tuple[Value, Value]]:
        """The state, before and after. The position moves on last, so a call that fails can be made again."""
        return {"position": (self._counter, ir.sizes([self.end], I32)), **self._layers}

    def attend(self, name: str, q: Value, k: Value, v: Value, scale: float, window: int = 0) -> Value:
        """Appends `k` and `v`, and attends over all that is cached. Takes split heads, and gives them joined."""
        keys, values = self._append(f"{name}.keys", k), self._append(f"{name}.values", v)
        mixed = ir.attention(q, keys, values, scale, causal=self.position, window=window)
        _, heads, length, depth = mixed.shape
        return mixed.transpose((0, 2, 1, 3)).reshape((length, heads * depth))

    def _append(self, name: str, new: Value) -> Value:
        before = ir.parameter(F32, (1, new.shape[1], self.context, new.shape[3]))
        after = ir.update(before, new, (0, 0, self.position, 0))
        self._layers[name] = (before, after)
        return ir.narrow(after, 2, 0, self.end)


def split_heads(x: Value, depth: int, *counts: int) -> list[Value]:
    """Views of shape (1, count, length, depth), one for each run of heads that lie side by side in `x`."""
    heads = x.reshape((1, x.shape[0], sum(counts), depth)).transpose((0, 2, 1, 3))
    return [ir.narrow(heads, 1, sum(counts[:index]), count) for index, count in enumerate(counts)]


def rotation(rotary: Rotary, position: ir.Dim, length: ir.Dim) -> Callable[[Value], Value]:
    """The rotary embedding for one call's tokens. Every layer shares its sines and cosines."""
    positions = (ir.iota(length) + position).cast(F32).reshape((length, 1, 1))
    # Angles run to many thousands of radians, and there are few of them.
    angles = (positions * ir.constant(rotary.frequencies, F32)).cast(F64)
    cos = (ir.apply("cos", angles) * rotary.amplitude).cast(F32)
    sin = (ir.apply("sin", angles) * np.array([[-rotary.amplitude], [rotary.amplitude]])).cast(F32)

    def rotate(x: Value) -> Value:
        # Swapping the halves is a view, so this is one element-wise step where `nn.rotary` needs a join.
        halves = x.reshape((*x.shape[:-1], 2, x.shape[-1] // 2))
        return (halves * cos + ir.flip(halves, -2) * sin).reshape(x.shape)

    return rotate


def project(x: Value, matrix: np.ndarray, bias: np.ndarray | None = None) -> Value:
    """`matrix` has a row for each input. It keeps its type, and is not copied."""
    product = x @ ir.constant(matrix)
    return product if bias is None else product + ir.constant(bias, F32)


def in_one_type(tensors: list[np.ndarray]) -> list[np.ndarray]:
    """Tensors that are about to be joined. float32 holds the values of both half types."""
    return tensors if len({tensor.dtype for tensor in tensors}) == 1 else [tensor.astype(F32) for tensor in tensors]


def embed(table: np.ndarray, tokens: Value) -> Value:
    return ir.take(ir.constant(table), tokens, 0).cast(F32)


def last_row(x: Value) -> Value:
    return ir.narrow(x, 0, x.shape[0] - 1, 1)


def embedding_and_head(weights: Weights, name: str, tied: bool, *shape: int) -> tuple[np.ndarray, np.ndarray]:
    """Tied ones are the same array, so that the back end stores it once."""
    names = [name, "lm_head.weight"]
    if tied:
        names = [stored for stored in names if stored in weights] or [name]
    tables = [weights.take(stored, *shape) for stored in names]
    # A checkpoint may store a tied table twice. If the two differ, `transformers` leaves them untied.
    if tied and len(tables) == 2 and all(map(np.array_equal, *(np.array_split(table, 64) for table in tables))):
        tables.pop()
    return tables[0], tables[-1]
