"""Wide numbers as 8-bit limbs, for hardware that multiplies only int8."""

from taut.limbs.planes import Limbs, merge, pack4, split, split_bytes, unpack4
from taut.limbs.product import count_for, matmul

__all__ = ["Limbs", "count_for", "matmul", "merge", "pack4", "split", "split_bytes", "unpack4"]
