"""Resizing, grid sampling and the operators on boxes, with fixed and with open sizes."""

import numpy as np
import pytest
import torch
from support.draws import Draw, check_node, opened
from support.onnx_models import one_node, run_interpreter

from taut.errors import InputError, ModelError
from taut.frontends.onnx import read

MAPPINGS = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
SCALES = [0.4, 0.5, 0.6, 0.7, 1, 1.5, 1.7, 2, 3]


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("seed", range(150))
def test_resize(seed):
    draw = Draw(seed)
    opset, mode = draw.choice([11, 13, 18, 19]), draw.choice(["nearest", "linear", "cubic"])
    extra = {11: ["tf_half_pixel_for_nn"], 19: ["half_pixel_symmetric"]}.get(opset, [])
    attributes = {"mode": mode, "coordinate_transformation_mode": draw.choice(MAPPINGS + extra)}
    if mode == "nearest":
        attributes["nearest_mode"] = draw.choice(ROUNDINGS)
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": draw.choice([-0.5, -0.75]), "exclude_outside": draw.flag()}
    x = draw.normal(2, 3, *draw.ints(2, 3, 10))
    if draw.flag():
        constants = [floats(), floats(1, 1, draw.choice(SCALES), draw.choice(SCALES))]
    else:
        constants = [floats(), floats(), np.array([2, 3, *draw.ints(2, 1, 16)])]
    if opset > 11:
        constants = [value if value.size else None for value in constants]
    check_node("Resize", [x], constants, open_axes=["n.hw"], opset=opset, **attributes)


@pytest.mark.parametrize("seed", range(30))
def test_resize_with_antialias_and_a_kept_aspect_ratio(seed):
    draw = Draw(seed)
    attributes = {
        "mode": draw.choice(["linear", "cubic"]),
        "keep_aspect_ratio_policy": draw.choice(["stretch", "not_larger", "not_smaller"]),
        "exclude_outside": draw.flag(),
    }
    x, constants = draw.normal(1, 2, *draw.ints(2, 9, 15)), [None, None, np.array(draw.ints(2, 3, 12))]
    check_node(
        "Resize", [x], constants, open_axes=["..hw"], antialias=1, axes=draw.choice([[2, 3], [3, 2]]), **attributes
    )


@pytest.mark.parametrize("seed", range(12))
def test_resize_crops_to_a_region_given_at_run_time(seed):
    draw = Draw(seed)
    roi = np.concatenate([[0, 0], draw.uniform_array(-0.3, 0.5, 2), [1, 1], draw.uniform_array(0.5, 1.3, 2)])
    check_node(
        "Resize",
        [draw.normal(1, 2, 6, 7), roi.astype(np.float32)],
        # ONNX Runtime does not crop an axis that keeps its size.
        [None, np.array([1, 2, *draw.choices([1, 2, 5, 9], k=2)])],
        open_axes=["..hw"],
        mode=draw.choice(["nearest", "linear", "cubic"]),
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.0,
    )


@pytest.mark.parametrize("seed", range(20))
def test_upsample_and_the_first_resize(seed):
    draw = Draw(seed)
    op_type, opset = draw.choice([("Upsample", 7), ("Upsample", 9), ("Resize", 10)])
    scales = floats(1, 1, *draw.choices([scale for scale in SCALES if scale >= 1 or opset == 10], k=2))
    constants, attributes = ([], {"scales": scales.tolist()}) if opset == 7 else ([scales], {})
    mode = draw.choice(["nearest", "linear"])
    check_node(op_type, [draw.normal(1, 2, 10, 5)], constants, open_axes=["..hw"], opset=opset, mode=mode, **attributes)


def test_a_scale_that_is_no_simple_ratio_works_on_open_sizes():
    check_node("Resize", [Draw(0).normal(1, 1, 2, 4000)], [None, floats(1, 1, 1, 1.0004)], open_axes=["...w"])


def test_nearest_is_exact_on_ties():
    x = np.arange(14, dtype=np.float32)
    expected = [(np.arange(46) * 14 // 46).astype(np.float32)]
    attributes = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    check_node("Resize", [x], [None, None, np.array([46])], open_axes=["w"], expected=expected, **attributes)


def test_nearest_is_one_gather_and_keeps_sizes_symbolic():
    model, feeds = one_node("Resize", [np.zeros((1, 2, 4, 5), np.float32)], [None, floats(1, 1, 2, 0.5)])
    assert [node.op for node in read(model).build({"x0": (1, 2, 4, 5)}, {}, {}).graph.nodes] == ["gather"]
    shapes = opened(feeds, ["..hw"])
    _, _, height, width = shapes["x0"]
    assert read(model).build(shapes, {}, {}).outputs[0].shape == (1, 2, 2 * height, width // 2)


@pytest.mark.parametrize("scales", [floats(1, 0), floats(1, np.nan), floats(2)])
def test_bad_scales_are_refused(scales):
    with pytest.raises(ModelError, match="positive scale for each of 2 axes"):
        run_interpreter(*one_node("Resize", [np.zeros((2, 2), np.float32)], [None, scales]))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("height", [1, 5])
def test_grid_sample(mode, padding, align_corners, height):
    draw = Draw(0)
    x, grid = draw.normal(2, 3, height, 4), draw.uniform_array(-3.5, 3.5, 2, 6, 7, 2)
    expected = torch.nn.functional.grid_sample(torch.tensor(x), torch.tensor(grid), mode, padding, bool(align_corners))
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    check_node("GridSample", [x, grid], open_axes=["n.hw", "nab."], expected=[expected.numpy()], opset=16, **attributes)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_a_wild_grid_reads_nothing_outside_the_image(padding):
    grid = floats(np.nan, np.inf, -np.inf, 1e30, -1e30, 0, 0, 0).reshape(1, 1, 4, 2)
    (y,) = run_interpreter(*one_node("GridSample", [np.ones((1, 1, 3, 3), np.float32), grid], padding_mode=padding))
    assert y[0, 0, 0, 3] == 1


@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 3, 4, 2)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(size, align_corners):
    theta = Draw(0).normal(2, len(size) - 2, len(size) - 1)
    check_node("AffineGrid", [theta], [np.array(size)], open_axes=["n.."], align_corners=align_corners)


def draw_boxes(draw, count):
    corners = draw.uniform_array(-6, 20, count, 2)
    return np.concatenate([corners, corners + draw.uniform_array(0, 14, count, 2)], 1)


@pytest.mark.parametrize("seed", range(12))
def test_roi_align(seed):
    draw = Draw(seed)
    attributes = {"mode": draw.choice(["avg", "max"]), "sampling_ratio": draw.randint(0, 2), "spatial_scale": 0.5}
    if (opset := draw.choice([10, 16])) == 16:
        attributes["coordinate_transformation_mode"] = draw.choice(["half_pixel", "output_half_pixel"])
    inputs = [draw.normal(2, 3, 9, 8), draw_boxes(draw, 4), np.array(draw.ints(4, 0, 1))]
    open_axes = ["n.hw", "r.", "r"]
    check_node("RoiAlign", inputs, open_axes=open_axes, opset=opset, output_height=2, output_width=3, **attributes)


def test_a_box_of_a_missing_image_is_an_error():
    draw = Draw(0)
    with pytest.raises(InputError, match="outside"):
        run_interpreter(*one_node("RoiAlign", [draw.normal(2, 1, 4, 4), draw_boxes(draw, 1), np.array([2])]))


@pytest.mark.parametrize("seed", range(6))
def test_max_roi_pool(seed):
    draw = Draw(seed)
    rois = np.concatenate([floats(*draw.ints(5, 0, 1))[:, None], draw_boxes(draw, 5).round()], 1)
    inputs, bins = [draw.normal(2, 3, 9, 8), rois], draw.ints(2, 1, 3)
    check_node("MaxRoiPool", inputs, open_axes=["n.hw", "r."], pooled_shape=bins, spatial_scale=0.5)


@pytest.mark.parametrize("seed", range(20))
def test_non_max_suppression(seed):
    draw = Draw(seed)
    batch, classes = draw.ints(2, 1, 3)
    boxes, scores = draw.uniform_array(0, 5, batch, 15, 4), draw.uniform_array(0, 1, batch, classes, 15).round(1)
    limits = [np.array([draw.choice([0, 1, 4, 2**63 - 1])]), floats(draw.random() / 2)]
    limits.append(draw.perhaps(floats(draw.choice([0.3, 2]))))
    arguments = ([boxes, scores], limits) if draw.flag() else ([boxes, scores, *limits], [])
    check_node("NonMaxSuppression", *arguments, open_axes=["nb.", "ncb"], center_point_box=draw.flag())
