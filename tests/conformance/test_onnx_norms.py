"""Norms, softmax and losses, in the opsets where their meaning differs."""

import numpy as np
import pytest
from onnx import helper
from support.draws import Draw, check_node
from support.onnx_models import assert_matches_onnxruntime, make_model

IMAGE = Draw(0).normal(2, 6, 4, 5)
OPEN = ["n.hw"]


@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("axis", [None, 0, 2, -1])
def test_softmax_family(op_type, opset, axis):
    check_node(op_type, [(IMAGE * 2).round() + 100], open_axes=OPEN, opset=opset, axis=axis)


@pytest.mark.parametrize(
    ("opset", "shape", "attributes"),
    [(7, (6,), {}), (7, (6, 4, 5), {"spatial": 0}), (9, (6,), {}), (15, (6,), {"training_mode": 1, "outputs": 3})],
)
def test_batch_norm(opset, shape, attributes):
    draw = Draw(opset)
    constants = [*draw.normal(3, *shape), draw.uniform_array(0.1, 2, *shape)]
    check_node("BatchNormalization", [IMAGE], constants, open_axes=OPEN, opset=opset, epsilon=0.01, **attributes)


@pytest.mark.parametrize("axis", [1, -1])
def test_layer_norm_and_its_statistics(axis):
    constants = Draw(1).normal(2, *IMAGE.shape[axis:])
    check_node("LayerNormalization", [IMAGE], constants, open_axes=OPEN, axis=axis, outputs=3)


def test_layer_norm_loses_no_digits_to_a_large_mean():
    x = np.array([[-1, 0, 1]], np.float32)
    expected = [(x / np.sqrt(2 / 3 + 1e-5)).astype(np.float32)]
    check_node("LayerNormalization", [x + 30000], [np.ones(3, np.float32)], expected=expected)


@pytest.mark.parametrize(("op_type", "opset"), [("RMSNormalization", 23), ("SimplifiedLayerNormalization", 17)])
def test_rms_norm(op_type, opset):
    check_node(op_type, [IMAGE], [Draw(1).normal(4, 5)], open_axes=OPEN, opset=opset, axis=2, epsilon=0.01)


def test_instance_norm():
    check_node("InstanceNormalization", [IMAGE], Draw(1).normal(2, 6), open_axes=OPEN)


@pytest.mark.parametrize("shape", [(2, 3, -1), (2, 1, -1), (2, 6, -1), (2, 4, -1), (4, 3, -1), (2, 2, 3, -1)])
def test_instance_norm_of_a_reshaped_image_as_pytorch_exports_a_group_norm(shape):
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["grouped"]),
        helper.make_node("InstanceNormalization", ["grouped", "scale", "bias"], ["y"]),
    ]
    scale, bias = Draw(1).normal(2, shape[1])
    model = make_model(nodes, {"x": IMAGE}, ["y"], {"shape": np.array(shape), "scale": scale, "bias": bias})
    assert_matches_onnxruntime(model, {"x": IMAGE})


def test_group_norm_loses_no_digits_to_a_large_mean():
    x, constants = np.array([[[-1, 1], [1, -1]]], np.float32), np.array([[1, 1], [0, 0]], np.float32)
    check_node("GroupNormalization", [x + 30000], constants, expected=[x], opset=21, num_groups=1)


@pytest.mark.parametrize(("opset", "repeats"), [(18, 2), (21, 1)])
def test_group_norm_scales_groups_at_first_and_channels_later(opset, repeats):
    constants = Draw(1).normal(2, 6 // repeats)
    scale, bias = constants.repeat(repeats, 1)[..., None, None]
    rows = IMAGE.reshape(2, 3, -1).astype(float)
    normal = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
    expected = [(normal.reshape(IMAGE.shape) * scale + bias).astype(np.float32)]
    check_node("GroupNormalization", [IMAGE], constants, open_axes=OPEN, expected=expected, opset=opset, num_groups=3)


@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("LpNormalization", {"p": 1, "axis": 0}),
        ("LpNormalization", {}),
        ("LRN", {"size": 5, "alpha": 0.5, "beta": 0.6, "bias": 2.0}),
        ("MeanVarianceNormalization", {"axes": [1, 3]}),
    ],
)
def test_norms_without_weights(op_type, attributes):
    check_node(op_type, [np.maximum(IMAGE, 0)], open_axes=OPEN, opset=13, **attributes)


def test_an_even_lrn_window_reaches_further_up():
    squares = np.pad(IMAGE.astype(float) ** 2, [(0, 0), (0, 1), (0, 0), (0, 0)])
    expected = [(IMAGE / (1 + (squares[:, :-1] + squares[:, 1:]) / 2) ** 0.75).astype(np.float32)]
    check_node("LRN", [IMAGE], expected=expected, size=2, alpha=1.0)


@pytest.mark.parametrize("op_type", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_losses_skip_the_ignored_label(op_type, reduction):
    draw = Draw(2)
    labels = np.array(draw.choices([0, 1, 5, 99], k=40)).reshape(2, 4, 5)
    options = {"opset": 13, "reduction": reduction, "ignore_index": 99}
    check_node(op_type, [IMAGE, labels], [draw.uniform_array(0, 1, 6)], open_axes=[*OPEN, "nhw"], **options)
