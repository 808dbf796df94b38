"""Non-maximum suppression."""

from collections.abc import Sequence

from taut import ir
from taut.ir import Dim, Value, dims
from taut.ir.dtypes import I64


def non_max_suppression(
    lows: Value, highs: Value, scores: Value, most: Dim, overlap_limit: Value, score_limit: Value | None
) -> Value:
    """Rows of (batch, class, box): for each batch and class, up to `most` boxes, best first.

    `lows` and `highs` are the boxes' corners, (batch, box, 2). `scores` is (batch, class, box).
    Each pick is one pass over the boxes, so no table of all pairs is ever made.
    """
    batch, classes, boxes = scores.shape
    most = dims.minimum(most, boxes)
    room = dims.upper(batch * classes) * dims.upper(most)
    table = ir.full((max(room, 0), 3), 0, I64)
    if room <= 0:
        return table
    # Coordinates go first, so that passes run along the boxes.
    lows, highs = (corners.transpose((0, 2, 1)) for corners in (lows, highs))

    def one_class(turn: Dim, table: Value, filled: Value) -> Sequence[Value]:
        image, label = turn // classes, turn % classes
        low, high = (ir.squeeze(ir.narrow(each, 0, image, 1), 0) for each in (lows, highs))
        row = ir.narrow(ir.narrow(scores, 0, image, 1), 1, label, 1).reshape((1, boxes))
        picks, count = _pick(low, high, row, most, overlap_limit, score_limit)
        owner = ir.broadcast(ir.sizes([image, label]), (picks.shape[0], 2))
        start = ir.measure(filled, 0, room - dims.upper(most))
        return ir.update(table, ir.concat([owner, picks], 1), (start, 0)), filled + count

    table, filled = ir.loop(batch * classes, [table, ir.sizes(0)], one_class)
    return ir.narrow(table, 0, 0, ir.measure(filled, 0, room))


def _pick(
    lows: Value, highs: Value, scores: Value, most: Dim, overlap_limit: Value, score_limit: Value | None
) -> Sequence[Value]:
    """A column whose first rows are the chosen boxes, and how many those are. Boxes lie along the last axis."""
    numbers = ir.unsqueeze(ir.iota(scores.shape[1]), 0)
    areas = ir.reduce("mul", highs - lows, [0])

    def body(turn: Dim, _: Value, left: Value, picks: Value, count: Value) -> Sequence[Value]:
        top_score = ir.reduce("max", ir.where(left, scores, -float("inf")), [1])
        best = ir.reduce("min", ir.where(left & scores.eq(top_score), numbers, scores.shape[1]), [1])
        low, high, area = (ir.gather(each, [best], [1]) for each in (lows, highs, areas))
        sides = ir.apply("min", highs, high) - ir.apply("max", lows, low)
        shared = ir.reduce("mul", ir.apply("max", sides, 0), [0])
        suppressed = (shared > 0) & (shared / (areas + area - shared) > overlap_limit)
        left = left & ~suppressed & ~numbers.eq(best)
        return _any(left), left, ir.update(picks, best, (turn, 0)), count + 1

    eligible = scores.eq(scores) if score_limit is None else scores > score_limit
    start = [_any(eligible), eligible, ir.full((dims.upper(most), 1), 0, I64), ir.sizes(0)]
    return ir.loop(most, start, body, conditional=True)[2:]


def _any(flags: Value) -> Value:
    return ir.reduce("max", flags, [1])
