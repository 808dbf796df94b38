"""Resizing images: in floats, and for int8 and int16 in fixed point, as LiteRT does."""

from taut import ir
from taut.frontends.tflite.registry import Operation, Tensor, op
from taut.ir import Dim, Value, dims
from taut.ir.dtypes import F32, I8, I16, I32, I64
from taut.nn import resize
from taut.nn.activations import clip
from taut.nn.axes import along
from taut.nn.interpolation import LINEAR
from taut.nn.quantization import round_half_away

_ONE = 1 << 10  # in the fixed point of a coordinate


@op("RESIZE_NEAREST_NEIGHBOR")
def nearest(operation: Operation, x: Tensor, size: Tensor) -> Value:
    coordinates = {axis: _places(operation, x.shape[axis], length) for axis, length in _lengths(size)}
    return resize.nearest(x.value, coordinates, "round_prefer_ceil" if operation.option("align_corners") else "floor")


@op("RESIZE_BILINEAR")
def bilinear(operation: Operation, x: Tensor, size: Tensor) -> Value:
    if x.declared.dtype in (I8, I16):
        return x.flip(_in_fixed_point(operation, x.stored(), size))
    image, offset = x.value.cast(F32), 0.5 * operation.option("half_pixel_centers")
    for axis, length in _lengths(size):
        image = resize.interpolate(
            image, axis, clip(_places(operation, x.shape[axis], length) - offset, 0, None), LINEAR
        )
    return (image if x.dtype.kind == "f" else round_half_away(image)).cast(x.dtype)


def _in_fixed_point(operation: Operation, x: Value, size: Tensor) -> Value:
    sums = x.cast(I32 if x.dtype == I8 else I64)
    for axis, length in _lengths(size):
        old, new = _ratio(operation, x.shape[axis], length)
        step = (_ONE * old + new // 2) // new
        places = ir.iota(length) * step + (step // 2 - _ONE // 2 if operation.option("half_pixel_centers") else 0)
        places = clip(places, 0, _ONE * (x.shape[axis] - 1))
        share = along(ir.apply("rem", places, _ONE).cast(sums.dtype), axis, x.rank)
        below, above = (ir.take(sums, each / _ONE, axis) for each in (places, places + (_ONE - 1)))
        sums = below * (_ONE - share) + above * share
    half = _ONE**2 // 2
    return (ir.where(sums > 0, sums + half, sums - half) / _ONE**2).cast(x.dtype)


def _lengths(size: Tensor) -> list[tuple[int, Dim]]:
    """The axes of height and width, each with its new length."""
    lengths = size.dims("size")
    for length in lengths:
        ir.require_at_most(1, length, f"cannot resize to {length}")
    return list(zip((1, 2), lengths, strict=True))


def _ratio(operation: Operation, old: Dim, new: Dim) -> tuple[Dim, Dim]:
    """Of the distance between neighbours in the result to that in the input."""
    return (old - 1, dims.maximum(new - 1, 1)) if operation.option("align_corners") and new != 1 else (old, new)


def _places(operation: Operation, old: Dim, new: Dim) -> Value:
    places, (over, under) = ir.iota(new).cast(F32), _ratio(operation, old, new)
    return (places + 0.5 if operation.option("half_pixel_centers") else places) * (ir.sizes(over).cast(F32) / under)
