"""The HTML report: its figures against ones that the tests compute, and its markup."""

import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
import tensorflow as tf

from graphpress.bench import timing
from graphpress.data.samples import Samples
from graphpress.quantize.pipeline import Job
from graphpress.quantize.verify.fidelity import OutputError
from graphpress.report import findings
from graphpress.report.findings import Layer, Speed
from graphpress.report.histograms import BINS, Histogram
from graphpress.report.page import page
from graphpress.report.report import render_report
from graphpress.rewrite.pipeline import simplify
from support import (
    build,
    inputs,
    ops,
    outputs_of,
    quantize,
    run,
    small_network,
    spread_decibels,
)

DATA = inputs(4, 12, 12, 3)


def chain(x, w):
    x = tf.nn.relu(w.batch_norm(w.conv(x, 32)), name="first")
    x = tf.sin(w.conv(x, 32, name="second"), name="sine")
    return w.conv(x, 32, name="a>b")


NETWORK = build(chain)


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(timing, "_TURN_SECONDS", 0.01)
    monkeypatch.setattr(timing, "_SETTLE_SECONDS", 0)
    monkeypatch.setattr(findings, "_LAYER_SECONDS", 0)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.builder = TreeBuilder()
        self.feed(html.strip())
        self.root = self.builder.close()

    def handle_starttag(self, tag, attrs):
        self.builder.start(tag, dict(attrs))
        if tag in ("meta", "link", "input", "wbr"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)

    def section(self, name):
        return self.root.find(f".//section[@id='{name}']")

    def text(self, name):
        return text(self.section(name))

    def layers(self):
        headers, *rows = ([text(c) for c in row] for row in self.section("layers").iter("tr"))
        return [dict(zip(headers, row, strict=True)) for row in rows]

    def layer(self, name):
        return next(row for row in self.layers() if row["Tensor"] == name)

    def figure(self, name):
        return next(f for f in self.root.iter("figure") if text(f[0]).split()[1] == name)


def text(element):
    return "".join(element.itertext())


def report(network, result, summary, data=DATA):
    job, samples = Job(network, outputs_of(network)), None
    if data is not None:
        np.savez("data.npz", **(data if isinstance(data, dict) else {"input": data}))
        samples = Samples(Path("data.npz"), job.graph, job.outputs)
    simplified = simplify(job.graph, job.outputs, samples.inputs if samples else ()).to_graph_def()
    return Page(render_report(network, simplified, result, job.outputs, samples, summary))


def first_layer(layers):
    node = next(node for node in layers.node if node.name == "first_eightbit")
    return node, *run(layers, DATA, node.input[2])


@pytest.mark.parametrize("regions", [True, False])
def test_the_figures_are_right(regions):
    result, summary = quantize(NETWORK, DATA, regions=regions)
    assert ops(result)["Int8Region"] == regions
    shown, layers = report(NETWORK, result, summary), quantize(NETWORK, DATA, regions=False)[0]
    _, scale, zero_point = first_layer(layers)
    values = {name: run(layers, DATA, name) for name in ("second", "sine", "a>b")}
    values["first"] = scale * (run(layers, DATA, "first_eightbit") - zero_point)
    for name, actual in values.items():
        row, expected = shown.layer(name), run(NETWORK, DATA, name)
        assert float(row["Signal to noise, dB"]) == pytest.approx(
            spread_decibels(expected, actual), abs=0.06
        )
        assert float(row["Largest error"]) == pytest.approx(abs(expected - actual).max(), rel=0.01)
    timed = [row for row in shown.layers() if row["Time, µs"]]
    in_engine = ("Int8", "Sin") if regions else "Int8"
    assert [row["Op"] for row in timed] == [n.op for n in layers.node if n.op.startswith(in_engine)]
    assert sum(float(row["Of 8-bit time"][:-1]) for row in timed) == pytest.approx(100, abs=0.5)
    chart = shown.section("layers").find(".//svg")
    assert len(chart.findall("circle")) == len(shown.layers())
    assert len(chart.findall("rect")) == len(timed)
    for graph_def in (NETWORK, result):
        assert f"{graph_def.ByteSize():,} bytes" in shown.text("overview")
    assert re.search(r"times as fast.*CPU: .*threads: \d", shown.text("overview"))
    assert str(summary.errors["output"]) in shown.text("outputs")
    assert [text(cell) for cell in shown.section("floats").iter("td")] == ["sine", "Sin"]
    assert next(iter(summary.coverage.floats)) in shown.text("floats")
    assert str(summary) in shown.text("summary")


@pytest.mark.parametrize("has_gains", [False, True])
def test_histograms_show_the_range_and_what_it_clips(has_gains):
    result, summary = quantize(NETWORK, DATA / 3, regions=False)
    node, scale, zero_point = first_layer(result)
    values = run(NETWORK, DATA, "first")
    if has_gains:
        node.attr["_channel_gains"].list.f[:] = gains = np.linspace(1, 3, 32)
        values = values * gains
    figure = report(NETWORK, result, summary).figure("first")
    share, high = np.mean(np.rint(values / scale) + zero_point > 255), scale * (255 - zero_point)
    caption = re.fullmatch(r"(value \* gain; )?range 0 to (\S+); (\S+)% clipped", text(figure[2]))
    assert bool(caption[1]) == has_gains
    assert float(caption[2]) == pytest.approx(high, rel=0.01)
    assert float(caption[3]) == pytest.approx(100 * share, rel=0.01)
    assert share > 0.01
    band, bars = figure[1][:2]
    assert float(band.get("width")) == pytest.approx(4 * BINS * high / values.max(), abs=0.1)
    *tops, floor = map(float, re.findall(r"V([\d.]+)", bars.get("d")))
    heights, logs = floor - np.array(tops), np.log1p(np.histogram(values, BINS)[0])
    np.testing.assert_allclose(heights / heights.max(), logs / logs.max(), atol=0.01)


def test_the_layers_use_the_first_32_samples():
    data = np.concatenate([inputs(32, 12, 12, 3), 10 * inputs(2, 12, 12, 3)])
    result, summary = quantize(NETWORK, data)
    shown = report(NETWORK, result, summary, data)
    assert "first 32 samples" in shown.text("layers")
    assert "7 held-out samples of the 34 given" in shown.text("outputs")
    expected = spread_decibels(run(NETWORK, data[:32]), run(result, data[:32]))
    assert float(shown.layer("output")["Signal to noise, dB"]) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("options", [{}, {"input_range": (-2, 2)}])
def test_without_samples_it_still_has_times(options):
    shown = report(NETWORK, *quantize(NETWORK, **options), None)
    assert "8 generated inputs" in shown.text("outputs")
    for section in ("layers", "ranges"):
        assert "needs --calibration_data" in shown.text(section)
    assert "random values" in shown.text("overview")
    assert list(shown.layer("first")) == ["#", "Tensor", "Op", "Time, µs", "Of 8-bit time"]
    assert "Int8FindQuantization" in [row["Op"] for row in shown.layers()]


def test_without_samples_or_a_fixed_shape_it_says_why_there_is_no_time():
    network = build(chain, (None, None, None, 3))
    shown = report(network, *quantize(network), None)
    assert "Speed is not measured: input 'input'" in shown.text("overview")
    assert shown.section("layers").find(".//table") is None


def test_a_quantized_input_is_fed_codes():
    network = build(small_network)
    result, summary = quantize(network, DATA, input_range=(-2, 2))
    shown = report(network, result, summary)
    assert "times as fast" in shown.text("overview")
    error = float(shown.layer("output")["Signal to noise, dB"])
    assert error == pytest.approx(summary.errors["output"].decibels, abs=1)


def test_samples_may_enter_at_an_inner_tensor():
    data = {"first": run(NETWORK, DATA, "first")}
    shown = report(NETWORK, *quantize(NETWORK, data), data)
    assert "(first [1, 12, 12, 32])" in shown.text("overview")
    assert [(row["Tensor"], row["Op"]) for row in shown.layers()[:2]] == [
        ("first", "Int8Quantize"),
        ("second", "Int8Conv2D"),
    ]


def test_ranges_found_at_run_time_are_named_so():
    caption = text(report(NETWORK, *quantize(NETWORK)).figure("first")[2])
    largest = run(NETWORK, DATA, "first").max()
    high = re.fullmatch(r"widest run-time range 0 to (\S+); .*", caption)[1]
    assert float(high) == pytest.approx(largest, rel=0.03)


@pytest.mark.parametrize("mode", ["weights", "weights_rounded", "round", "quantize"])
def test_other_modes_have_errors_but_no_ranges(mode):
    result, summary = quantize(NETWORK, DATA, mode=mode)
    shown = report(NETWORK, result, summary)
    assert "only --mode=eightbit" in shown.text("floats")
    assert "no ranges" in shown.text("ranges")
    errors = {row["Tensor"]: float(row["Signal to noise, dB"]) for row in shown.layers()}
    assert errors["output"] == pytest.approx(summary.errors["output"].decibels, abs=0.06)
    assert min(errors.values()) > 25


def test_names_stay_text_and_the_page_needs_nothing_else():
    """TensorFlow would not load such names, so they go straight to the page."""
    name = "</td></title></pre>\"'><img/src=x><script>alert(1)</script>&amp;é"
    summary = quantize(NETWORK, DATA)[1]
    summary.errors, summary.coverage.floats = {name: OutputError()}, {name: {name: name}}
    summary.coverage.time_shares = summary.coverage.byte_shares = {name: 1}
    histogram = Histogram(False, True, 0, 1, 0, 1)
    errors = [OutputError() for _ in range(3)]
    for error, pair in zip(errors, [(1.0, 1.0), (0.0, 1.0), (1.0, np.inf)], strict=True):
        error.add(*pair)
    layers = [Layer(name, name, error, 1.0, histogram) for error in errors]
    shown = Page(page(summary, Speed(2, 1, {}, name), layers, 4))
    for section in shown.root.iter("section"):
        assert name in text(section)
    elements = list(shown.root.iter())
    assert [each.tag for each in elements if each.tag in ("script", "img")] == ["script"]
    targets = {f"#{each.get('id')}" for each in elements} | {"data:,", None}
    assert {each.get("href") for each in elements} <= targets
    assert not re.search(r"https?:|url\(|@import", text(shown.root))
    assert [row["Signal to noise, dB"] for row in shown.layers()] == ["exact", "-inf", "-inf"]
