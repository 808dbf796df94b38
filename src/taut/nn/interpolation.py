"""Weights for reading a tensor between its elements. Coordinates are floats, and element `i` lies at `i`."""

from collections.abc import Callable
from dataclasses import dataclass

from taut import ir
from taut.ir import Dim, Value
from taut.ir.dtypes import I64


@dataclass(frozen=True)
class Kernel:
    radius: int
    weight: Callable[[Value], Value]  # of an element at a distance from 0 to `radius`

    def taps(self, coordinates: Value) -> list[tuple[Value, Value]]:
        """The index and the weight of each element that contributes. Indices may lie outside the tensor."""
        below = ir.apply("floor", coordinates)
        fraction = coordinates - below
        return [
            ((below + offset).cast(I64), self.weight(offset - fraction if offset > 0 else fraction - offset))
            for offset in range(1 - self.radius, self.radius + 1)
        ]


LINEAR = Kernel(1, lambda distance: 1 - distance)


def cubic(slope: float = -0.75) -> Kernel:
    """Keys, "Cubic convolution interpolation for digital image processing", 1981. `slope` is his `a`."""

    def weight(distance: Value) -> Value:
        near = (distance * (slope + 2) - (slope + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * slope
        return ir.where(distance <= 1, near, far)

    return Kernel(2, weight)


def is_inside(indices: Value, length: Dim) -> Value:
    return (indices >= 0) & (indices < length)
