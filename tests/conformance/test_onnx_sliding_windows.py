"""Convolutions and pools with random attributes, with fixed and with open sizes."""

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from support.draws import Draw, check_node
from support.onnx_models import one_node, run_interpreter

from taut.errors import ModelError, UnsupportedError
from taut.frontends.onnx import read

SEEDS = range(40)


def geometry(draw, dilated=True, automatic=True):
    """Spatial sizes that the window fits in, the window's attributes, and which axes to leave open."""
    rank = draw.choice([1, 2, 2, 3])
    window = draw.ints(rank, 1, 4)
    attributes = {"kernel_shape": window, "strides": draw.ints(rank, 1, 3)}
    dilations = [1] * rank
    if automatic and draw.random() < 0.3:
        attributes["auto_pad"] = draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
        # With gaps between its windows, ONNX Runtime's pools crop the image.
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], window, strict=True)]
    else:
        attributes["pads"] = [draw.randint(0, size - 1) for size in window * 2]
        if dilated:
            dilations = attributes["dilations"] = draw.ints(rank, 1, 3)
    space = [(size - 1) * dilation + draw.randint(1, 6) for size, dilation in zip(window, dilations, strict=True)]
    return space, attributes, ["n." + "hwd"[:rank]]


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    draw = Draw(seed)
    space, attributes, open_axes = geometry(draw)
    groups, inputs, outputs = draw.ints(3, 1, 3)
    x, w = draw.normal(2, groups * inputs, *space), draw.normal(groups * outputs, inputs, *attributes["kernel_shape"])
    constants = [w, draw.perhaps(draw.normal(groups * outputs))]
    check_node("Conv", [x], constants, open_axes=open_axes, opset=draw.choice([7, 11, 22]), group=groups, **attributes)


@pytest.mark.parametrize(("mode", "pads"), [("SAME_UPPER", (1, 2)), ("SAME_LOWER", (2, 1))])
def test_same_padding_allows_for_dilation(mode, pads):
    draw = Draw(0)
    x, w = draw.normal(1, 2, 8), draw.normal(3, 2, 3)
    padded = torch.nn.functional.pad(torch.tensor(x), pads)
    expected = [torch.nn.functional.conv1d(padded, torch.tensor(w), stride=2, dilation=2).numpy()]
    check_node("Conv", [x], [w], open_axes=["..w"], expected=expected, auto_pad=mode, strides=[2], dilations=[2])


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("length", range(4, 9))
def test_same_padding_is_never_negative(mode, length):
    draw = Draw(length)
    x, w = draw.normal(1, 1, length), draw.normal(1, 1, 2)
    total = int(length % 4 == 1)
    padded = np.pad(x, [(0, 0), (0, 0), (0, total) if mode == "SAME_UPPER" else (total, 0)])
    expected = [torch.nn.functional.conv1d(torch.tensor(padded), torch.tensor(w), stride=4).numpy()]
    check_node("Conv", [x], [w], open_axes=["..w"], expected=expected, auto_pad=mode, strides=[4])


@pytest.mark.parametrize("seed", range(80))
def test_conv_transpose(seed):
    draw = Draw(seed)
    space, attributes, open_axes = geometry(draw)
    space = [min(length + 3, 7) for length in space]
    strides, window = attributes["strides"], attributes["kernel_shape"]
    if "auto_pad" not in attributes:
        attributes["output_padding"] = [draw.randrange(stride) for stride in strides]
    if draw.random() < 0.3:
        attributes.pop("pads", None)
        attributes["output_shape"] = [
            (length - 1) * stride + draw.randint(1, size)
            for length, stride, size in zip(space, strides, window, strict=True)
        ]
    groups, inputs, outputs = draw.ints(3, 1, 3)
    x, w = draw.normal(2, groups * inputs, *space), draw.normal(groups * inputs, outputs, *window)
    bias = draw.perhaps(draw.normal(groups * outputs))
    arguments = ([x], [w, bias]) if draw.flag() else ([x, w, bias], [])
    opset = draw.choice([7, 11, 22])
    check_node("ConvTranspose", *arguments, open_axes=open_axes, opset=opset, group=groups, **attributes)


def test_conv_transpose_spreads_nan_no_further_than_its_window():
    x = np.ones((1, 1, 6), np.float32)
    x[0, 0, 2] = np.nan
    (y,) = run_interpreter(*one_node("ConvTranspose", [x], [np.ones((1, 1, 3), np.float32)], strides=[2]))
    assert np.flatnonzero(np.isnan(y)).tolist() == [4, 5, 6]


def test_conv_transpose_does_no_work_for_each_step_of_its_stride():
    model, _ = one_node(
        "ConvTranspose", [np.ones((1, 1, 2), np.float32)], [np.ones((1, 1, 3), np.float32)], strides=[2**40]
    )
    assert read(model).build({"x0": (1, 1, 2)}, {}, {}).outputs[0].shape == (1, 1, 2**40 + 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool_and_its_indices(seed):
    draw = Draw(seed)
    opset = draw.choice([8, 10, 12, 22])
    space, attributes, open_axes = geometry(draw, dilated=opset >= 10)
    if opset >= 10:
        attributes["ceil_mode"] = draw.flag()
    x = draw.normal(2, 3, *space, scale=3).round()  # with ties
    if opset >= 12 and draw.flag():
        x = x.astype(np.int8)
    check_node("MaxPool", [x], open_axes=open_axes, opset=opset, outputs=2, storage_order=draw.flag(), **attributes)


@pytest.mark.parametrize("seed", range(60))
def test_average_pool(seed):
    draw = Draw(seed)
    opset, count_pads = draw.choice([7, 10, 11, 19, 22]), draw.flag()
    space, attributes, open_axes = geometry(draw, dilated=opset >= 19 and draw.flag())
    # ONNX's tests and its runtime differ on the remaining case, and the node tests cover it.
    if opset >= 10 and not (count_pads and "dilations" in attributes):
        attributes["ceil_mode"] = draw.flag()
    x = draw.normal(2, 3, *space)
    check_node("AveragePool", [x], open_axes=open_axes, opset=opset, count_include_pad=count_pads, **attributes)


@pytest.mark.parametrize("seed", range(20))
def test_lp_pool(seed):
    draw = Draw(seed)
    space, attributes, open_axes = geometry(draw)
    x = draw.normal(2, 3, *space)
    check_node("LpPool", [x], open_axes=open_axes, opset=18, p=draw.randint(1, 3), ceil_mode=draw.flag(), **attributes)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pools(op_type):
    check_node(op_type, [Draw(0).normal(2, 3, 5, 4)], open_axes=["n.hw"], opset=13)


@pytest.mark.parametrize("constants", [[], [np.array([2, 3, 7, 8])]])
def test_max_unpool(constants):
    draw = Draw(0)
    x = draw.normal(2, 3, 3, 4)
    indices = np.array(draw.sample(range(2 * 3 * 6 * 8), x.size)).reshape(x.shape)
    check_node("MaxUnpool", [x, indices], constants, open_axes=["n.hw"] * 2, kernel_shape=[2, 2], strides=[2, 2])


def window_counts(space, attributes):
    return [
        (length + sum(attributes["pads"][axis :: len(space)]) - (size - 1) * dilation - 1) // stride + 1
        for axis, (length, size, stride, dilation) in enumerate(
            zip(space, attributes["kernel_shape"], attributes["strides"], attributes["dilations"], strict=True)
        )
    ]


@pytest.mark.parametrize("seed", range(15))
def test_col2im(seed):
    draw = Draw(seed)
    space, attributes, _ = geometry(draw, automatic=False)
    counts, window = window_counts(space, attributes), attributes.pop("kernel_shape")
    columns = draw.normal(2, 3 * np.prod(window), np.prod(counts))
    arguments = ("Col2Im", [columns], [np.array(space), np.array(window)])
    # ONNX Runtime goes wrong on uneven padding, other than in two dimensions.
    model, feeds = one_node(*arguments, **attributes)
    check_node(*arguments, open_axes=["n.."], expected=ReferenceEvaluator(model).run(None, feeds), **attributes)


@pytest.mark.parametrize("seed", range(8))
def test_deformable_conv(seed):
    draw = Draw(seed)
    space, groups, offset_groups = draw.ints(2, 5, 8), draw.randint(1, 2), draw.randint(1, 2)
    attributes = {name: draw.ints(2, 1, 2) for name in ("strides", "dilations")}
    attributes |= {"kernel_shape": [2, 3], "pads": draw.ints(4, 0, 1), "group": groups, "offset_group": offset_groups}
    counts = window_counts(space, attributes)
    inputs = [
        draw.normal(2, 4, *space),
        draw.normal(6, 4 // groups, 2, 3),
        draw.normal(2, offset_groups * 12, *counts, scale=2),
        draw.perhaps(draw.normal(6)),
        draw.perhaps(draw.normal(2, offset_groups * 6, *counts)),
    ]
    check_node("DeformConv", inputs, open_axes=["n.hw", "....", "n...", ".", "n..."], **attributes)


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"strides": [0, 1]}, ModelError, "must be positive"),
        ({"strides": [1]}, ModelError, "each of 2 spatial axes"),
        ({"pads": [1, 1]}, ModelError, "two entries"),
        ({"kernel_shape": [2, 2]}, ModelError, "weights have a window"),
        ({"dilations": [3, 3]}, ModelError, "does not fit"),
        ({"auto_pad": "SAME"}, UnsupportedError, "SAME_UPPER"),
    ],
)
def test_a_window_that_makes_no_sense_is_refused(attributes, error, message):
    draw = Draw(0)
    with pytest.raises(error, match=message):
        run_interpreter(*one_node("Conv", [draw.normal(1, 1, 5, 5)], [draw.normal(1, 1, 3, 3)], **attributes))
