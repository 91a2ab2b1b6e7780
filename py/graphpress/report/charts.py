"""The report's pictures, as inline SVG. report.css gives their colours."""

import math
from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from graphpress.report.findings import Layer
from graphpress.report.histograms import BINS, Histogram
from graphpress.report.markup import tag

_WIDTH, _LEFT, _RIGHT = 1100, 44, 8
_TITLE, _PANEL, _GAP = 28, 150, 22
_MOST_DECIBELS = 80  # Above this is float rounding, which would flatten the rest.

Scale = Callable[[float], float]


def _ticks(low: float, high: float, most: int = 5) -> list[float]:
    """Round numbers that enclose the two."""
    rough = (high - low or 1) / most
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _panel(svg: Element, top: int, title: str, values: Sequence[float]) -> Scale:
    """Draws a title and a grid, and returns the height at which each value goes."""
    ticks = _ticks(min([0, *values]), max([0, *values]))

    def y(value: float) -> float:
        return top + _TITLE + _PANEL * float(np.interp(value, (ticks[0], ticks[-1]), (1, 0)))

    svg.append(tag("text", title, x=0, y=top + 14, class_="title"))
    for tick in ticks:
        svg.append(tag("path", d=f"M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}", class_="grid"))
        svg.append(tag("text", f"{tick:g}", x=_LEFT - 6, y=y(tick) + 4, text_anchor="end"))
    return y


def layer_chart(layers: Sequence[Layer]) -> Element:
    """Error above time, with one column for each layer, which links to its row."""
    decibels = {i: layer.error.decibels for i, layer in enumerate(layers) if layer.error}
    times = {i: layer.microseconds for i, layer in enumerate(layers) if layer.microseconds}
    step = (_WIDTH - _LEFT - _RIGHT) / len(layers)
    centres = [_LEFT + step * (index + 0.5) for index in range(len(layers))]
    svg, top = tag("svg", class_="chart", aria_label="Each layer's error and time"), 0
    if decibels:
        shown = [value for value in decibels.values() if abs(value) <= _MOST_DECIBELS]
        hollow = "; hollow points are off the scale" * (len(shown) < len(decibels))
        title = f"Signal-to-noise, dB (higher is better{hollow})"
        y = _panel(svg, top, title, shown or [_MOST_DECIBELS])
        points = " ".join(f"{centres[i]:.1f},{y(value):.1f}" for i, value in decibels.items())
        svg.append(tag("polyline", points=points, class_="trend"))
        radius = min(max(step / 2.5, 1.5), 3.5)
        for index, value in decibels.items():
            kind = "point" if abs(value) <= _MOST_DECIBELS else "point beyond"
            svg.append(tag("circle", cx=centres[index], cy=y(value), r=radius, class_=kind))
        top += _TITLE + _PANEL + _GAP
    if times:
        y, width = _panel(svg, top, "Time, µs", list(times.values())), min(0.8 * step, 40.0)
        for index, value in times.items():
            place = {"x": centres[index] - width / 2, "y": y(value), "height": y(0) - y(value)}
            svg.append(tag("rect", width=width, class_="time", **place))
        top += _TITLE + _PANEL + _GAP
    for number in sorted({1, *map(int, _ticks(0, len(layers), 12))}):
        if 1 <= number <= len(layers):
            x = centres[number - 1]
            svg.append(tag("text", str(number), x=x, y=top - 5, text_anchor="middle"))
    for index, layer in enumerate(layers):
        facts = [f"{index + 1}. {layer.name}", layer.op]
        facts += [f"{decibels[index]:.1f} dB"] if index in decibels else []
        facts += [f"{times[index]:,.1f} µs"] if index in times else []
        place = {"x": centres[index] - step / 2, "y": _TITLE, "height": top - _TITLE - _GAP}
        column = tag("rect", tag("title", " · ".join(facts)), width=step, class_="column", **place)
        svg.append(tag("a", column, href=f"#layer-{index + 1}", tabindex=-1))
    svg.set("viewBox", f"0 0 {_WIDTH} {top}")
    return svg


def histogram_chart(histogram: Histogram) -> Element:
    """Counts are on a log scale, or else a ReLU's zeros would hide the tail that sets the range."""
    left, bin_width, top, bottom = 2, 4, 4, 72
    right, span = left + BINS * bin_width, histogram.span
    low, high = np.interp((histogram.low, histogram.high), span, (left, right))
    logs = np.log1p(histogram.counts)
    heights = bottom - (bottom - top) * logs / (logs.max() or 1)
    outline = "".join(f"V{height:.1f}h{bin_width}" for height in heights)
    return tag(
        "svg",
        tag("rect", x=low, y=0, width=high - low, height=bottom, class_="range"),
        tag("path", d=f"M{left} {bottom}{outline}V{bottom}z", class_="counts"),
        tag("path", d=f"M{low:.1f} 0V{bottom + 3}M{high:.1f} 0V{bottom + 3}", class_="bounds"),
        tag("text", f"{span[0] + 0:.3g}", x=left, y=bottom + 15),
        tag("text", f"{span[1] + 0:.3g}", x=right, y=bottom + 15, text_anchor="end"),
        viewBox=f"0 0 {right + left} {bottom + 18}",
        role="img",
        aria_label="Histogram",
    )
