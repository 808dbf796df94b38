"""Speed against the fastest peer as SVG: bars that grow from parity, on a logarithmic axis."""

import math
from collections.abc import Mapping, Sequence
from html import escape

_WIDTH, _LEFT, _RIGHT, _TOP = 760, 190, 700, 76
_BAR, _GAP, _HEADING = 11, 8, 24
_COLOURS = ("#0072b2", "#7fb8dc", "#009e73", "#7fceb9")
_LOSS = "#c43c00"
_TICKS = (1 / 16, 1 / 8, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


def svg(title: str, series: Sequence[str], groups: Mapping[str, Mapping[str, Sequence[float]]]) -> str:
    """Each group has, for each of its models, a ratio for each series. It has its own backing, to suit any page."""
    ratios = [ratio for group in groups.values() for each in group.values() for ratio in each]
    low, high = min(0.75, min(ratios) / 1.2), max(2, *ratios)

    def across(ratio: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(ratio / low) / math.log(high / low), 1)

    parts = [_text(20, 28, title, size=15, weight="bold")]
    for number, name in enumerate(series):
        parts += [_bar(20 + 100 * number, 32 + 100 * number, 40, number), _text(38 + 100 * number, 50, name)]
    y = _TOP
    for heading, group in groups.items():
        parts.append(_text(20, y + 14, heading, weight="bold"))
        y += _HEADING
        for model, each in group.items():
            parts.append(_text(32, y + _BAR * len(each) / 2 + 4, model))
            for number, ratio in enumerate(each):
                parts.append(_bar(*sorted((across(1), across(ratio))), y, number))
                x, anchor, colour = (4, "start", "#222") if round(ratio, 2) >= 1 else (-4, "end", _LOSS)
                parts.append(_text(across(ratio) + x, y + _BAR - 2, f"{ratio:.2f}", anchor, colour, size=10))
                y += _BAR
            y += _GAP
    axis = []
    for tick in (tick for tick in _TICKS if low <= tick <= high):
        axis.append(f'<path d="M{across(tick)} {_TOP}V{y}" stroke="{"#555" if tick == 1 else "#e8e8e8"}"/>')
        label = f"{tick:g}\N{MULTIPLICATION SIGN}"
        axis += [_text(across(tick), at, label, "middle", "#555") for at in (_TOP - 6, y + 16)]
    size = f'width="{_WIDTH}" height="{y + 30}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {_WIDTH} {y + 30}" font-family="sans-serif">'
    )
    return "\n".join([opening, f'<rect {size} rx="8" fill="white"/>', *axis, *parts, "</svg>\n"])


def _bar(left: float, right: float, top: float, number: int) -> str:
    colour = _COLOURS[number % len(_COLOURS)]
    return f'<rect x="{left}" y="{top}" width="{max(right - left, 1):.1f}" height="{_BAR - 1}" fill="{colour}"/>'


def _text(
    x: float, y: float, words: str, anchor: str = "start", colour: str = "#222", size: int = 12, weight: str = "normal"
) -> str:
    style = f'text-anchor="{anchor}" fill="{colour}" font-size="{size}" font-weight="{weight}"'
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(words)}</text>'
