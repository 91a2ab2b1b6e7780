"""Lays out the report's measurements as a page."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from graphpress.quantize.summary import Summary
from graphpress.report.charts import histogram_chart, layer_chart
from graphpress.report.findings import Layer, Speed
from graphpress.report.histograms import Histogram
from graphpress.report.markup import Child, tag

_TITLE = "Quantization report"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"
_NEEDS_DATA = "not measured, since that needs --calibration_data."


def page(summary: Summary, speed: Speed | str, layers: Sequence[Layer], sample_count: int) -> str:
    """`speed` may be the reason why there is none. `sample_count` is that of the layers."""
    sections = {
        "overview": ("Size and speed", _overview(summary, speed)),
        "outputs": ("Outputs", _outputs(summary)),
        "layers": ("Layers", _layers(layers, speed, sample_count)),
        "floats": ("What stayed float", _floats(summary)),
        "ranges": ("Activation ranges", _ranges(layers, sample_count)),
        "summary": ("Summary", [tag("pre", str(summary))]),
    }
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("link", rel="icon", href="data:,"),  # Or else a browser asks the server for one.
        tag("title", _TITLE),
        tag("style", _asset("report.css")),
    )
    links = (tag("a", title, href=f"#{key}") for key, (title, _) in sections.items())
    body = tag(
        "body",
        tag("header", tag("h1", _TITLE), tag("nav", *links)),
        *(tag("section", tag("h2", title), *parts, id=k) for k, (title, parts) in sections.items()),
        tag("script", _asset("report.js")),
    )
    # As ASCII with character references, the page survives being written in any encoding.
    markup = tostring(tag("html", head, body, lang="en"), "us-ascii", "html").decode()
    return f"<!DOCTYPE html>\n{markup}\n"


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def _note(text: str) -> Element:
    return tag("p", text, class_="note")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _percent(share: float) -> str:
    """Formats a share. Only exactly zero is shown as 0%."""
    return "<0.001%" if 0 < share < 1e-5 else f"{100 * share:.3g}%"


def _name(name: str) -> Iterator[Child]:
    """Formats a node's name so that lines can break between its scopes."""
    *scopes, last = name.split("/")
    for scope in scopes:
        yield from (f"{scope}/", tag("wbr"))
    yield last


def _name_cell(name: str) -> Element:
    return tag("td", *_name(name), class_="name")


def _number(value: float | None, *shown: Child) -> Element:
    """A cell that sorts by `value`, in a spelling that JavaScript reads."""
    if value is None:
        return tag("td", class_="number")
    return tag("td", *shown, class_="number", data_value=f"{value:.9g}".replace("inf", "Infinity"))


def _decibels(value: float) -> Element:
    return _number(value, "exact" if value == math.inf else f"{value:.1f}")


def _table(headers: Iterable[Element], rows: Iterable[Element], class_: str = "") -> Element:
    table = tag("table", tag("thead", tag("tr", *headers)), tag("tbody", *rows))
    return tag("div", table, class_=f"table {class_}".strip())


def _card(title: str, headline: str, before: float, after: float, form: str) -> Element:
    bars = (
        tag(
            "div",
            tag("span", name),
            tag("span", tag("i", style=f"width:{value / max(before, after):.1%}")),
            tag("span", form.format(value)),
            class_=f"bar {name}",
        )
        for name, value in (("before", before), ("after", after))
    )
    return tag("div", tag("h3", title), tag("strong", headline), *bars, class_="card")


def _overview(summary: Summary, speed: Speed | str) -> Iterator[Element]:
    before, after = summary.input_bytes, summary.output_bytes
    cards = [_card("Size", f"{after / before:.2f} of the input", before, after, "{:,} bytes")]
    if isinstance(speed, Speed):
        headline = f"{speed.before / speed.after:.2f} times as fast"
        cards.append(_card("Time of a call", headline, speed.before, speed.after, "{:,.3f} ms"))
    yield tag("div", *cards, class_="cards")
    yield _note(
        speed.conditions if isinstance(speed, Speed) else f"Speed is not measured: {speed}."
    )


def _outputs(summary: Summary) -> Iterator[Element]:
    if not summary.errors:
        yield tag("p", f"The outputs' errors are {_NEEDS_DATA}")
        return
    rows = (
        tag("tr", _name_cell(name), tag("td", str(error))) for name, error in summary.errors.items()
    )
    yield _table([tag("th", "Output"), tag("th", "Error against float")], rows)
    yield _note(f"On {summary.samples}.")


def _layers(layers: Sequence[Layer], speed: Speed | str, sample_count: int) -> Iterator[Element]:
    total = sum(layer.microseconds or 0 for layer in layers)
    if sample_count:
        yield tag(
            "p",
            f"Errors are against the float graph, on the first {_count(sample_count, 'sample')}. "
            "Each includes the error of the layers before it, so look for where the line drops.",
        )
    else:
        yield tag("p", f"The layers' errors are {_NEEDS_DATA}")
    if isinstance(speed, Speed) and total:
        yield tag(
            "p",
            f"The 8-bit layers add up to {total / 1000:,.3f} ms, and the whole call takes "
            f"{speed.after:,.3f} ms. TensorFlow's own ops are not timed one by one.",
        )
    if not layers:
        return
    yield tag("div", layer_chart(layers), class_="wide")
    yield tag(
        "p", "Point at a layer to name it, or click to see its row.", id="pointed", class_="note"
    )
    yield _filter("#layers tbody tr", f"{_count(len(layers), 'row')}. Click a header to sort.")
    columns = dict.fromkeys(("#", "Tensor", "Op"), True)
    columns |= dict.fromkeys(("Signal to noise, dB", "Largest error"), bool(sample_count))
    columns["Clipped"] = any(layer.histogram for layer in layers)
    columns |= dict.fromkeys(("Time, µs", "Of 8-bit time"), bool(total))
    headers = (
        tag("th", tag("button", name), class_=None if name in ("Tensor", "Op") else "number")
        for name, is_shown in columns.items()
        if is_shown
    )
    rows = (
        tag(
            "tr",
            *itertools.compress(_cells(number, layer, total), columns.values()),
            id=f"layer-{number}",
            data_search=f"{layer.name} {layer.op}",
        )
        for number, layer in enumerate(layers, 1)
    )
    yield _table(headers, rows, "sortable")


def _cells(number: int, layer: Layer, total: float) -> Iterator[Element]:
    error, spent, blank = layer.error, layer.microseconds, _number(None)
    yield _number(number, str(number))
    yield _name_cell(layer.name)
    yield tag("td", layer.op)
    yield _decibels(error.decibels) if error else blank
    yield _number(error.largest, f"{error.largest:.3g}") if error else blank
    if layer.histogram:
        share = layer.histogram.clipped_share
        yield _number(share, tag("a", _percent(share), href=f"#range-{number}"))
    else:
        yield blank
    yield _number(spent, f"{spent:,.1f}") if spent else blank
    yield _number(spent / total, f"{spent / total:.1%}") if spent else blank


def _filter(selector: str, remark: str) -> Element:
    label = "Filter by name or op"
    box = tag("input", type="search", placeholder=label, aria_label=label, data_filters=selector)
    return tag("div", box, _note(remark), class_="filter")


def _floats(summary: Summary) -> Iterator[Element]:
    if not (coverage := summary.coverage):
        yield tag("p", "All arithmetic stays float in this mode: only --mode=eightbit converts it.")
        return
    rest = "These nodes stayed float:" if coverage.floats else "Nothing stayed float."
    yield tag("p", f"{coverage.share_text} of the multiply-adds are in 8 bits. {rest}")
    for reason, nodes in coverage.floats.items():
        ops = ", ".join(f"{count} {op}" for op, count in Counter(nodes.values()).most_common())
        rows = (tag("tr", _name_cell(n), tag("td", op)) for n, op in nodes.items())
        yield tag(
            "details",
            tag("summary", tag("b", reason), f": {ops}"),
            _table([tag("th", "Node"), tag("th", "Op")], rows),
            open="" if len(nodes) <= 5 else None,
        )


def _ranges(layers: Sequence[Layer], sample_count: int) -> Iterator[Element]:
    figures = [_figure(i, x, x.histogram) for i, x in enumerate(layers, 1) if x.histogram]
    if not figures:
        nothing = "No tensor is held as 8-bit codes, so there are no ranges to show."
        yield tag("p", nothing if sample_count else f"The activations are {_NEEDS_DATA}")
        return
    yield tag(
        "p",
        f"The float graph's values on the first {_count(sample_count, 'sample')}, with counts on a "
        "log scale. The shaded band between the two lines is the range of the 8-bit codes. Values "
        "more than half a step outside it are clipped.",
    )
    if any(layer.histogram and layer.histogram.has_gains for layer in layers):
        yield tag(
            "p",
            'Where a figure says "value * gain", each channel is multiplied by its own gain before '
            "it is rounded, and the figure shows those products against the range.",
        )
    yield _filter("#ranges figure", f"{_count(len(figures), 'tensor')}.")
    yield tag("div", *figures, class_="figures")


def _figure(number: int, layer: Layer, histogram: Histogram) -> Element:
    kind = "range" if histogram.is_fixed else "widest run-time range"
    share = histogram.clipped_share
    return tag(
        "figure",
        tag("figcaption", tag("a", str(number), href=f"#layer-{number}"), " ", *_name(layer.name)),
        histogram_chart(histogram),
        tag(
            "p",
            "value * gain; " if histogram.has_gains else None,
            f"{kind} {histogram.low + 0:.3g} to {histogram.high:.3g}; ",
            tag("span", f"{_percent(share)} clipped", class_="clipped" if share else None),
        ),
        id=f"range-{number}",
        data_search=f"{layer.name} {layer.op}",
    )
