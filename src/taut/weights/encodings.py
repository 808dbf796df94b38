"""The encodings of csrc/codec/panels.h, as the planner sees them."""

from dataclasses import dataclass

import numpy as np

from taut.ir.dtypes import BF16, F16, F32, I8, U8, DType
from taut.weights.panels import to_grouped_panels, to_panels


@dataclass(frozen=True)
class Encoding:
    name: str  # after TAUT_ in C
    group: int = 1  # values of k that a lane takes in one step
    instruction: str = ""  # the feature that does that step, which is otherwise emulated in more registers

    def pack(self, matrices: np.ndarray, run: int) -> np.ndarray:
        return to_panels(matrices) if self.group == 1 else to_grouped_panels(matrices, run)


_BY_TYPES = {
    (F32, F32): Encoding("F32"),
    (F32, BF16): Encoding("BF16"),
    (F32, F16): Encoding("F16"),
    (U8, I8): Encoding("U8_I8", 4, "avx512vnni"),
    (BF16, BF16): Encoding("BF16_PAIRS", 2, "avx512bf16"),
}


def encoding_for(activations: DType, weights: DType, depthwise: bool = False) -> Encoding:
    return Encoding("I8") if depthwise and weights == I8 else _BY_TYPES[activations, weights]
