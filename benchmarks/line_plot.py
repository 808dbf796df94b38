"""Line plots as SVG."""

import math
from collections.abc import Callable, Mapping, Sequence

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 720, 380, 56, 600, 40, 330
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")


def svg(title: str, x_label: str, xs: Sequence[int], series: Mapping[str, Sequence[float]]) -> str:
    """Ratios, over a logarithmic x axis."""
    quarters = math.ceil(4 * max(1, *(max(values) for values in series.values())))
    ticks = {quarter / 4: f"{quarter / 4:.2f}" for quarter in range(quarters + 1)}
    return _draw(title, x_label, xs, series, math.log, float, ticks)


def errors_svg(title: str, x_label: str, xs: Sequence[int], series: Mapping[str, Sequence[float]]) -> str:
    """Errors, on a logarithmic y axis. A series may stop early."""
    least = min(min(values) for values in series.values())
    ticks = {100.0**-step: f"1e-{2 * step}" if step else "1" for step in range(math.ceil(-math.log(least, 100)) + 1)}
    return _draw(title, x_label, xs, series, float, math.log, ticks)


def _draw(
    title: str,
    x_label: str,
    xs: Sequence[int],
    series: Mapping[str, Sequence[float]],
    x_scale: Callable[[float], float],
    y_scale: Callable[[float], float],
    ticks: Mapping[float, str],
) -> str:
    def across(x: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (x_scale(x) - x_scale(xs[0])) / (x_scale(xs[-1]) - x_scale(xs[0])), 1)

    def up(y: float) -> float:
        low, high = y_scale(min(ticks)), y_scale(max(ticks))
        return round(_BOTTOM - (_BOTTOM - _TOP) * (y_scale(y) - low) / (high - low), 1)

    def text(x: float, y: float, words: object, anchor: str = "middle", colour: str = "#222") -> str:
        return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>', text(_LEFT, 22, title, "start")]
    parts += [text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, x_label), *(text(across(x), _BOTTOM + 18, x) for x in xs)]
    for y, label in ticks.items():
        parts.append(f'<path d="M{_LEFT} {up(y)}H{_RIGHT}" stroke="{"#666" if y == 1 else "#ddd"}"/>')
        parts.append(text(_LEFT - 8, up(y) + 4, label, "end"))
    for number, (name, values) in enumerate(series.items()):
        colour = _COLOURS[number % len(_COLOURS)]
        points = " ".join(f"{across(x)},{up(y)}" for x, y in zip(xs, values, strict=False))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(_RIGHT + 16, _TOP + 4 + 20 * number, name, "start", colour))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif" font-size="13">'  # noqa: E501
    return "\n".join([opening, *parts, "</svg>\n"])
