"""A line plot as SVG, with a logarithmic x axis."""

import math
from collections.abc import Mapping, Sequence

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 380, 56, 600, 40, 330
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")


def svg(title: str, x_label: str, xs: Sequence[int], series: Mapping[str, Sequence[float]]) -> str:
    quarters = math.ceil(4 * max(1, *(max(values) for values in series.values())))

    def across(x: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * math.log(x / xs[0]) / math.log(xs[-1] / xs[0]), 1)

    def up(y: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * 4 * y / quarters, 1)

    def text(x: float, y: float, words: object, anchor: str = "middle", colour: str = "#222") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>', text(_LEFT, 22, title, "start")]
    parts += [text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, x_label), *(text(across(x), _BOTTOM + 18, x) for x in xs)]
    for y in (quarter / 4 for quarter in range(quarters + 1)):
        parts.append(f'<path d="M{_LEFT} {up(y)}H{_RIGHT}" stroke="{"#666" if y == 1 else "#ddd"}"/>')
        parts.append(text(_LEFT - 8, up(y) + 4, f"{y:.2f}", "end"))
    for number, (name, values) in enumerate(series.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        points = " ".join(f"{across(x)},{up(y)}" for x, y in zip(xs, values, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(_RIGHT + 16, _TOP + 4 + 20 * number, name, "start", colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13">'  # noqa: E501
    return "\n".join([opening, *parts, "</svg>\n"])
