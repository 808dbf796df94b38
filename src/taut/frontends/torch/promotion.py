"""PyTorch's rules for the type that operands meet in, and for converting to it."""

from typing import TypeAlias

import numpy as np

from taut import ir
from taut.ir import Value
from taut.ir.dims import Expr
from taut.ir.dtypes import BOOL, F32, F64, FLOATS, HALVES, I64, DType
from taut.nn.arithmetic import wrapping_cast

Scalar: TypeAlias = float | Expr
Argument: TypeAlias = Value | Scalar


def promote(*arguments: Argument) -> DType:
    """PyTorch's `result_type`: the highest kind wins. Within it, tensors outrank those of rank 0, and they numbers."""

    def standing(argument: Argument) -> tuple[int, int, DType]:
        if isinstance(argument, Value):
            dtype, priority = argument.dtype, 2 if argument.rank else 1
        else:
            dtype, priority = BOOL if isinstance(argument, bool) else F32 if isinstance(argument, float) else I64, 0
        return 2 if dtype in FLOATS else int(dtype != BOOL), priority, dtype

    ranked = [standing(argument) for argument in arguments]
    best = max(entry[:2] for entry in ranked)
    winners = {entry[2] for entry in ranked if entry[:2] == best}
    if len(winners) > 1 and winners & {*HALVES}:
        return F64 if F64 in winners else F32
    return np.result_type(*winners)


def convert(argument: Argument, dtype: DType) -> Value:
    if not isinstance(argument, Value):
        argument = ir.sizes(argument) if isinstance(argument, Expr) else ir.constant(np.asarray(argument))
    return wrapping_cast(argument, dtype)
