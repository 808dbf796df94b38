"""What every frontend offers: a model that has been read, and can be built for any shapes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from taut.errors import UnsupportedError
from taut.ir import Module, Quantization, Shape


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
    def listing(cls, found: Iterable[tuple[str, str]], message: str) -> "ObstaclesError":
        """`found` has each occurrence and its place."""
        places = defaultdict(list)
        for what, place in found:
            places[what].append(place)
        error = cls(message)
        obstacles = (Obstacle(what, len(where), where[0]) for what, where in places.items())
        error.obstacles = tuple(sorted(obstacles, key=lambda obstacle: -obstacle.count))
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
