"""A TFLite model as plain data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from taut.errors import ModelError, UnsupportedError


@dataclass(frozen=True)
class Parameters:
    """Of a quantised tensor: one scale and zero point, or one for each index of `axis`."""

    scales: np.ndarray
    zero_points: np.ndarray
    axis: int


@dataclass(frozen=True, eq=False)
class TensorDef:
    name: str
    type_name: str
    dtype: np.dtype | None  # None for a type that is not supported
    shape: tuple[int, ...]
    open_axes: tuple[int, ...]
    parameters: Parameters | None
    data: np.ndarray | None
    is_variable: bool

    @property
    def scale(self) -> float:
        if self.parameters is None:
            raise ModelError(f"tensor {self.name!r} has no scale")
        if self.parameters.scales.size > 1:
            raise UnsupportedError(f"tensor {self.name!r} has a scale for each channel, and only weights may")
        return float(self.parameters.scales[0])


@dataclass(frozen=True)
class OperatorDef:
    name: str
    inputs: tuple[TensorDef | None, ...]
    outputs: tuple[TensorDef, ...]
    options: dict[str, Any]  # by their names in the schema


@dataclass(frozen=True)
class Subgraph:
    inputs: tuple[TensorDef, ...]
    outputs: tuple[TensorDef, ...]
    operators: tuple[OperatorDef, ...]
