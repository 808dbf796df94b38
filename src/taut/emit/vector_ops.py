"""Element-wise functions, loads and stores on vectors, over csrc/vector.h and functions.h."""

from collections.abc import Sequence

from taut.emit.scalar_ops import libm_name
from taut.emit.text import c_type, literal
from taut.ir import dtypes
from taut.ir.dtypes import BF16, BOOL, F32, HALVES, DType
from taut.plan.terms import LANE_BY_LANE

_MAY_OVERFLOW = ("add", "sub", "mul", "div", "pow", "neg", "abs", "not", "shl")


def kind(dtype: DType) -> str:
    return "vf" if dtype == F32 else "vm" if dtype == BOOL else "vi"


def splat(dtype: DType, scalar: str) -> str:
    return f"{kind(dtype)}_splat({scalar})"


def load(dtype: DType, pointer: str, stride: str | None, count: str) -> str:
    call = f"{_move('load', dtype, stride)}({', '.join(filter(None, (pointer, stride, count)))})"
    return f"vm_from_int({call})" if dtype == BOOL else call


def store(dtype: DType, pointer: str, stride: str | None, value: str, count: str) -> str:
    value = f"vi_from_mask({value})" if dtype == BOOL else value
    return f"{_move('store', dtype, stride)}({', '.join(filter(None, (pointer, stride, value, count)))});"


def apply(function: str, source: DType, result: DType, operands: Sequence[str], constant: Sequence[bool] = ()) -> str:
    """`source` is the type of the last operand. `constant` marks the operands that are literals, and so no NaN."""
    arguments = ", ".join(operands)
    if function == "where":
        return f"{kind(result)}_select({arguments})"
    if function in ("cast", "bitcast"):
        return (_cast if function == "cast" else _bitcast)(operands[0], source, result)
    if source == F32 and function in ("min", "max") and any(constant):
        x, bound = reversed(operands) if constant[0] else operands
        return f"vf_at_{'most' if function == 'min' else 'least'}({x}, {bound})"
    if function in LANE_BY_LANE and len(operands) == 1:
        return f"vf_each({libm_name(function, source)}, {arguments})"
    call = f"{kind(source)}_{function}({arguments})"
    return _wrap(call, result) if function in _MAY_OVERFLOW and result != BOOL else call


def _move(verb: str, dtype: DType, stride: str | None) -> str:
    name = f"vf_{verb}" if dtype == F32 else f"vi_{verb}_{c_type(dtype).removesuffix('_t')}"
    return f"{name}_strided" if stride else name


def _wrap(value: str, dtype: DType) -> str:
    return value if dtype.itemsize == 4 else f"vi_wrap_{c_type(dtype).removesuffix('_t')}({value})"


def _cast(value: str, source: DType, result: DType) -> str:
    if source in HALVES:
        return f"vf_from_{'bf16' if source == BF16 else 'f16'}({value})"
    if result in HALVES:
        return f"vf_to_{'bf16' if result == BF16 else 'f16'}({value})"
    if result == BOOL:
        return f"vm_from_{'float' if source == F32 else 'int'}({value})"
    if source == F32:
        low, high = (literal(end(result), result) for end in (dtypes.lowest, dtypes.highest))
        return f"vi_from_float({value}, {low}, {high})"
    value = f"vi_from_mask({value})" if source == BOOL else value
    return f"vf_from_int({value})" if result == F32 else _wrap(value, result)


def _bitcast(value: str, source: DType, result: DType) -> str:
    if BOOL in (source, result):
        return _cast(value, source, result)
    if F32 in (source, result):
        return f"vf_bits({value})" if source == F32 else f"vf_from_bits({value})"
    return _wrap(value, result)
