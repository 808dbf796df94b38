"""The encodings of csrc/codec/panels.h, as the planner sees them."""

from dataclasses import dataclass

import numpy as np

from taut.ir.dtypes import BF16, F16, F32, I8, U8, DType
from taut.weights.panels import pad_runs, to_grouped_panels, to_helium_quads, to_panels


@dataclass(frozen=True)
class Encoding:
    name: str  # after TAUT_ in C
    column_bytes: int  # in a row of a panel
    group: int = 1  # values of k that a lane takes in one step
    instructions: tuple[str, ...] = ()  # the features that do that step, which is otherwise emulated in more registers

    def pad_runs(self, matrix: np.ndarray, run: int) -> np.ndarray:
        """For the compressed format, which itself pads the end of k."""
        return matrix if run == len(matrix) else pad_runs(matrix, run, self.group)

    def pack(self, matrices: np.ndarray, run: int) -> np.ndarray:
        return to_panels(matrices) if self.group == 1 else to_grouped_panels(matrices, run)


class HeliumBytes(Encoding):
    """uint8 by int8, for csrc/cortex_m/helium_dot.h. A panel is four columns."""

    def pack(self, matrices: np.ndarray, run: int) -> np.ndarray:
        return to_helium_quads(matrices, run)


HELIUM_BYTES = HeliumBytes("U8_I8", 4, 4)
_BYTES = Encoding("U8_I8", 4, 4, ("avx512vnni", "dotprod"))
_BY_TYPES = {
    (F32, F32): Encoding("F32", 4),
    (F32, BF16): Encoding("BF16", 2),
    (F32, F16): Encoding("F16", 2),
    (U8, I8): _BYTES,
    (I8, I8): _BYTES,  # on a target with signed activations
    (BF16, BF16): Encoding("BF16_PAIRS", 4, 2, ("avx512bf16", "bf16")),
}


def encoding_for(activations: DType, weights: DType, depthwise: bool = False) -> Encoding:
    return Encoding("I8", 1) if depthwise and weights == I8 else _BY_TYPES[activations, weights]
