"""The operators on boxes that object detectors use."""

from taut import ir
from taut.errors import ModelError
from taut.frontends.onnx.ops.attributes import choice
from taut.frontends.onnx.registry import Node, op
from taut.ir import Value, dims
from taut.ir.dtypes import I64
from taut.nn import regions, suppression
from taut.nn.activations import clip
from taut.nn.axes import require_rank


@op("RoiAlign")
def roi_align(node: Node, x: Value, boxes: Value, images: Value) -> Value:
    bins = _checked_bins(x, boxes, 4, [node.attr("output_height", 1), node.attr("output_width", 1)])
    samples = node.attr("sampling_ratio", 0)
    if samples < 0:
        raise ModelError(f"sampling_ratio is {samples}, but cannot be negative")
    # Before opset 16 there was no shift.
    mapping = choice(node, "coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    shifted = node.opset >= 16 and mapping == "half_pixel"
    scaled = boxes * node.attr("spatial_scale", 1.0) - (0.5 if shifted else 0)
    take_max = choice(node, "mode", "avg", "max") == "max"
    return regions.roi_align(x, scaled, images, bins, samples, take_max, least_size=None if shifted else 1)


@op("MaxRoiPool")
def max_roi_pool(node: Node, x: Value, rois: Value) -> Value:
    bins = _checked_bins(x, rois, 5, node.attr("pooled_shape"))
    scaled = ir.narrow(rois, 1, 1, 4) * node.attr("spatial_scale", 1.0)
    # Halves round away from zero.
    boxes = ir.where(scaled < 0, ir.apply("ceil", scaled - 0.5), ir.apply("floor", scaled + 0.5))
    return regions.roi_max_pool(x, boxes, ir.take(rois, ir.constant(0), 1).cast(I64), bins)


@op("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap_limit: Value | None = None,
    score_limit: Value | None = None,
) -> Value:
    require_rank(boxes, "boxes", 3)
    require_rank(scores, "scores", 3)
    for have, want in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        ir.same_size(have, want, f"boxes {boxes} do not go with scores {scores}")
    first, second = (ir.narrow(boxes, 2, start, 2) for start in (0, 2))
    if node.attr("center_point_box", 0):
        lows, highs = first - second * 0.5, first + second * 0.5
    else:
        lows, highs = ir.apply("min", first, second), ir.apply("max", first, second)
    count = dims.upper(boxes.shape[1])
    limit = ir.measure(clip(_scalar(most) or ir.sizes(0), 0, count), 0, count)
    overlap_limit = _scalar(overlap_limit) or ir.constant(0, boxes.dtype)
    return suppression.non_max_suppression(lows, highs, scores, limit, overlap_limit, _scalar(score_limit))


def _scalar(x: Value | None) -> Value | None:
    return None if x is None or x.size == 0 else x.reshape(())


def _checked_bins(x: Value, rois: Value, columns: int, bins: list[int]) -> list[int]:
    require_rank(x, "X", 4)
    if rois.shape[1:] != (columns,):
        raise ModelError(f"rois must have a row of {columns} numbers for each box, but is {rois}")
    if len(bins) != 2 or min(bins) < 1:
        raise ModelError(f"the output needs a positive height and width, not {bins}")
    return bins
