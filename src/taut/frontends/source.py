"""What every frontend offers: a model that has been read, and can be built for any shapes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from taut.ir import Module, Quantization, Shape


@dataclass(frozen=True)
class Declared:
    """An input or an output as the file declares it. Each open dimension has a name, made up if need be."""

    name: str
    dtype: np.dtype
    shape: tuple[int | str, ...] | None  # None when even the rank is unknown
    quantization: Quantization | None = None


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
