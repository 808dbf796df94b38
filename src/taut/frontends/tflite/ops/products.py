"""Convolutions and matrix products: in float, in integers, and with integer weights beside float activations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from taut import ir
from taut.errors import ModelError, UnsupportedError
from taut.frontends.tflite.ops.images import TO_CHANNELS_FIRST, channels_first, channels_last, read_sliding
from taut.frontends.tflite.ops.results import finish_real, finish_scaled, finish_steps
from taut.frontends.tflite.registry import Operation, Tensor, op
from taut.ir import Value, dims
from taut.ir.dtypes import F16, F32, F64, I16, I32, I64, U8
from taut.nn import convolution, fixed_point, integer_products, transposed_convolution
from taut.nn.quantization import Quantized, Rounding, quantize_dynamically, quantize_symmetrically, round_half_away


@op("CONV_2D", "DEPTHWISE_CONV_2D")
def conv(operation: Operation, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Value:
    is_depthwise = operation.name == "DEPTHWISE_CONV_2D"
    order = (3, 0, 1, 2) if is_depthwise else TO_CHANNELS_FIRST
    groups = dims.upper(x.shape[3] if is_depthwise else x.shape[3] // w.shape[3])
    sliding = read_sliding(operation, x.shape[1:3], w.shape[1:3])
    if not w.is_quantized:
        image = convolution.conv(channels_first(x.value), _stored(w).transpose(order), None, sliding, groups)
        return _finish_real(operation, channels_last(image), bias)
    weights = w.quantized(order)
    if x.is_quantized:
        sums = integer_products.conv(x.quantized(TO_CHANNELS_FIRST), weights, _held(bias), sliding, groups)
        return _finish_sums(operation, channels_last(sums.values), x, w, bias)
    is_asymmetric = is_depthwise or _scales(w).size > 1
    rows = _quantize_now(channels_first(x.value), (1, 2, 3), is_asymmetric)
    return _finish_real(
        operation, channels_last(integer_products.conv(rows, weights, None, sliding, groups).real()), bias
    )


@op("TRANSPOSE_CONV")
def transpose_conv(operation: Operation, shape: Tensor, w: Tensor, x: Tensor, bias: Tensor | None = None) -> Value:
    lengths = shape.dims("output shape")[1:3]
    sliding = read_sliding(operation, lengths, w.shape[1:3])
    full = transposed_convolution.full_lengths(x.shape[1:3], sliding)
    cuts = [(before, have - before - want) for (before, _), have, want in zip(sliding.pads, full, lengths, strict=True)]

    def spread(image: Value, weights: Value) -> Value:
        arguments = channels_first(image), weights.transpose((3, 0, 1, 2)), None, replace(sliding, pads=cuts)
        return channels_last(transposed_convolution.conv_transpose(*arguments))

    if not x.is_quantized:
        real = _quantize_now(x.value, (1, 2, 3), True).real() if w.is_quantized else x.value
        return _finish_real(operation, spread(real, w.real()), bias)
    # Zero points go between the elements, so that the result is that of an ordinary convolution.
    image = x.quantized(TO_CHANNELS_FIRST)
    batch, channels, height, width = image.values.shape
    down, across = sliding.strides
    gaps = [(0, 0), (0, 0), (0, 0), (0, down - 1), (0, 0), (0, across - 1)]
    spaced = ir.pad(ir.unsqueeze(image.values, 3, 5), gaps, image.zero_point)
    image = replace(image, values=spaced.reshape((batch, channels, height * down, width * across)))
    pads = [
        (size - 1 - before, dims.maximum(want + before - have, 0))
        for size, (before, _), want, have in zip(sliding.window, cuts, lengths, image.values.shape[2:], strict=True)
    ]
    weights = w.quantized(TO_CHANNELS_FIRST)
    weights = replace(weights, values=ir.flip(ir.flip(weights.values, 2), 3))
    sums = integer_products.conv(image, weights, _held(bias), replace(sliding, strides=(1, 1), pads=pads)).values
    sums = ir.narrow(ir.narrow(sums, 2, 0, lengths[0]), 3, 0, lengths[1])
    return _finish_sums(operation, channels_last(sums), x, w, bias)


@op("FULLY_CONNECTED")
def fully_connected(operation: Operation, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Value:
    if operation.option("weights_format"):
        raise UnsupportedError("shuffled weights are not supported")
    rows = x.value if operation.option("keep_num_dims") else x.value.reshape((-1, w.shape[1]))
    if not x.is_quantized:
        return _finish_real(operation, linear(operation, rows, w), bias)
    matrix = replace(x.quantized(), values=rows if rows.rank > 1 else ir.unsqueeze(rows, 0))
    sums = integer_products.matmul(matrix, w.quantized((1, 0)), _held(bias)).values
    sums = sums.reshape((*rows.shape[:-1], w.shape[0]))
    factors = x.scale * _scales(w) / operation.result.scale
    if sums.dtype == I32 and operation.result.dtype == U8:
        return finish_steps(operation, fixed_point.scale_once(sums, factors))
    steps = round_half_away(sums.cast(F64) * factors)
    return finish_steps(operation, steps.cast(I32).cast(I64))


@op("BATCH_MATMUL")
def batch_matmul(operation: Operation, a: Tensor, b: Tensor) -> Value:
    def order(x: Tensor, option: str) -> list[int]:
        return [*range(x.rank - 2), *((-1, -2) if operation.option(option) else (-2, -1))]

    left, right = order(a, "adj_x"), order(b, "adj_y")
    if not b.is_quantized:
        return a.value.transpose(left) @ b.value.transpose(right)
    if not a.is_quantized:
        rows = _quantize_now(a.value.transpose(left), [-1], operation.option("asymmetric_quantize_inputs"))
        return integer_products.matmul(rows, b.quantized(right)).real()
    if b.dtype == I16:
        sums = a.centred().cast(I64).transpose(left) @ b.centred().cast(I64).transpose(right)
    else:
        sums = integer_products.matmul(a.quantized(left), b.quantized(right)).values
    if operation.result.dtype == I32:
        return sums.cast(I32)
    return finish_scaled(operation, sums, a.scale * b.scale / operation.result.scale)


def linear(operation: Operation, rows: Value, w: Tensor) -> Value:
    """`rows @ w.T` for float rows. Beside integer weights, each row is quantised as it comes."""
    if not w.is_quantized:
        return rows @ _stored(w).transpose((1, 0))
    matrix = rows if rows.rank > 1 else ir.unsqueeze(rows, 0)
    quantized = _quantize_now(matrix, [-1], operation.option("asymmetric_quantize_inputs"))
    return integer_products.matmul(quantized, w.quantized((1, 0))).real().reshape((*rows.shape[:-1], w.shape[0]))


def _quantize_now(x: Value, axes: Sequence[int], is_asymmetric: bool) -> Quantized:
    if x.dtype != F32:
        raise ModelError(f"its input is {x.dtype} and has no scale")
    return (quantize_dynamically if is_asymmetric else quantize_symmetrically)(x, axes, Rounding.HALF_AWAY)


def _stored(w: Tensor) -> Value:
    """Float weights. Those that the model widens from float16 go back to that, since products read it directly."""
    if w.declared.data is None and w.value.data is not None and w.dtype == F32:
        halves = w.value.data.astype(F16)
        if np.array_equal(halves, w.value.data):
            return ir.constant(halves)
    return w.value


def _held(bias: Tensor | None) -> Value | None:
    return bias.value if bias else None


def _scales(w: Tensor) -> np.ndarray:
    assert w.declared.parameters
    return w.declared.parameters.scales.astype(F64)


def _finish_real(operation: Operation, x: Value, bias: Tensor | None) -> Value:
    return finish_real(operation, x + bias.value.cast(x.dtype) if bias else x)


def _finish_sums(operation: Operation, sums: Value, x: Tensor, w: Tensor, bias: Tensor | None) -> Value:
    if bias and bias.dtype == I32:
        sums = sums.cast(I32)
    return finish_scaled(operation, sums, x.scale * _scales(w) / operation.result.scale)
