"""What every frontend offers: a model that has been read, and can be built for any shapes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from taut.errors import OptionError, UnsupportedError
from taut.ir import Module, Port, Quantization, Shape, Value, same_size


@dataclass(frozen=True)
class Declared:
    """An input or an output as the file declares it. Each open dimension has a name, made up if need be."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...] | None  # None when even the rank is unknown
    quantization: Quantization | None = None


@dataclass(frozen=True)
class Obstacle:
    """An operator or a type that is not supported."""

    what: str
    count: int
    first: str  # where it first occurs


class ObstaclesError(UnsupportedError):
    """Everything unsupported that one look over a model finds. A reader adds the inputs and outputs, for reports."""

    obstacles: tuple[Obstacle, ...] = ()
    ports: tuple[tuple[Declared, ...], tuple[Declared, ...]] = ((), ())

    @classmethod
    def listing(cls, found: Iterable[tuple[str, str]], advice: str) -> "ObstaclesError":
        """`found` has each occurrence and its place."""
        places = defaultdict(list)
        for what, place in found:
            places[what].append(place)
        commonest_first = sorted(places.items(), key=lambda item: -len(item[1]))
        obstacles = tuple(Obstacle(what, len(where), where[0]) for what, where in commonest_first)
        lines = "".join(f"\n  {each.count} x {each.what}, first at {each.first}" for each in obstacles)
        error = cls(f"taut does not support:{lines}\n{advice}")
        error.obstacles = obstacles
        return error


class Source(Protocol):
    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    bounds: Mapping[str, tuple[int, int]]  # of the open dimensions that the file itself bounds
    files: tuple[Path, ...]  # every file that the model was read from

    def build(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, np.ndarray], state: Mapping[str, str]
    ) -> Module:
        """`shapes` covers each input that is not in `constants`. `state` maps outputs to the inputs that they feed."""
        ...


def ports_of(values: Mapping[str, Value]) -> tuple[Port, ...]:
    return tuple(Port(name, value.dtype, value.shape) for name, value in values.items())


def fed_back(state: Mapping[str, str], outputs: Mapping[str, Value], inputs: Mapping[str, Value]) -> list[Value]:
    """The next state, each part checked against the input that it feeds."""
    following = []
    for name, fed in state.items():
        output, held = outputs[name], inputs[fed]
        if not isinstance(held.size, int):
            raise OptionError(f"state {fed!r} needs a fixed shape, not {list(held.shape)}. Pin it with --shape.")
        what = f"output {name!r} is {output}, so it cannot feed input {fed!r}, which is {held}"
        pairs = list(zip(output.shape, held.shape, strict=False))
        if (output.dtype, output.rank) != (held.dtype, held.rank) or any(type(a) is int and a != b for a, b in pairs):
            raise OptionError(what)
        for a, b in pairs:
            same_size(a, b, what)
        following.append(output.reshape(held.shape))
    return following
