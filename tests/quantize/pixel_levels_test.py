"""An image that was made from 8-bit pixels loses nothing by rounding."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.data.samples import Samples
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from graphpress.report.probe import Probe
from support import build, check_forms, decibels, quantize, run

PIXELS = np.float32(np.random.default_rng(0).integers(0, 256, (10, 12, 12, 3)))


def differences(x, padding="VALID"):
    """Its weights lie on 8-bit levels, so only its input's rounding causes any error."""
    filter = np.zeros((2, 2, 3, 24), "f")
    filter[0, 0, np.arange(24) % 3, np.arange(24)] = 1
    filter[1, 1, np.arange(24) // 8, np.arange(24)] = -1
    return tf.nn.conv2d(x, filter, 1, padding)


@pytest.mark.parametrize(
    "scaled", [lambda x: x / 127.5 - 1, lambda x: x / 255 - 0.45, lambda x: x - 117.3]
)
def test_whether_the_graph_or_the_caller_scales_it(scaled):
    for graph_def, data in (
        (build(lambda x, w: differences(scaled(x))), PIXELS),
        (build(lambda x, w: differences(x)), scaled(PIXELS)),
    ):
        check_forms(graph_def, data, 80)


def test_the_bias_makes_up_for_the_move_and_padding_is_within_half_a_step():
    filter = np.zeros((1, 2, 3, 24), "f")
    filter[:, :, 0] = 1
    graph_def = build(lambda x, w: tf.nn.conv2d(x / 127.5 - 1, filter, 1, "SAME"))
    wrapped = quantize(graph_def, PIXELS, effort="fast")[0]
    errors = np.abs(run(wrapped, PIXELS) - run(graph_def, PIXELS))
    assert errors[:, :, :-1].max() < 1e-4 and errors.max() < 0.501 / 127.5


def test_values_between_the_levels_are_rounded_as_usual():
    graph_def = build(lambda x, w: differences(x / 127.5 - 1))
    resized = (PIXELS + PIXELS[::-1] * 2.3) / 3.3
    assert decibels(run(graph_def, resized), run(quantize(graph_def, PIXELS)[0], resized)) > 42


@pytest.mark.parametrize(
    "other", [lambda x: tf.nn.avg_pool2d(x, 2, 1, "VALID"), lambda x: x[:, 1:, 1:]]
)
def test_another_reader_of_the_image_sees_no_move(other):
    def network(x, w):
        x = x / 127.5 - 1
        return w.conv(tf.concat([w.conv(x, 24, 2, padding="VALID") / 100, other(x)], 3), 32, 1)

    graph_def = build(network)
    errors = run(quantize(graph_def, PIXELS)[0], PIXELS) - run(graph_def, PIXELS)
    assert np.abs(errors.mean((0, 1, 2))).max() < 1e-3


def test_tools_read_the_images_own_values():
    graph_def = build(lambda x, w: differences(tf.subtract(x / 127.5, 1, "image")))
    probe = Probe(quantize(graph_def, PIXELS)[0], ["input"], ["output"])
    reading = probe.best_readings(["image"])["image"]
    values = reading.value(probe.runner(reading.fetches)({"input": PIXELS}))
    assert reading.quantization and decibels(PIXELS / 127.5 - 1, values) > 80


def test_a_saved_plan_gives_the_same_graph():
    job = Job(build(lambda x, w: differences(x / 127.5 - 1)), ["output"])
    samples = Samples(PIXELS, job.graph, job.outputs)
    first = job.outcome(Options(), samples)
    Path("plan.json").write_text(first.plan)
    assert job.outcome(Options(plan=Path("plan.json")), samples).graph_def == first.graph_def

    plan = json.loads(first.plan)
    next(iter(plan["tensors"].values())).update(min=-2, max=2)
    Path("plan.json").write_text(json.dumps(plan))
    edited = json.loads(job.outcome(Options(plan=Path("plan.json")), samples).plan)
    assert next(iter(edited["tensors"].values()))["max"] == pytest.approx(2, 0.01)
