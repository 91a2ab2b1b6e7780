"""Budgets, --keep_float, and plans that are saved, edited and applied."""

import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.data.samples import Samples
from graphpress.graph.index import Graph
from graphpress.quantize.lower.regions import unwrap_regions
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from graphpress.quantize.tuning import REASON
from support import (
    FIXTURES,
    assert_refused,
    build,
    decibels,
    held_out,
    inputs,
    load,
    quantize,
    run,
    save,
    small_network,
    small_transformer,
    spread_decibels,
    token_ids,
    tool,
)

DATA = inputs(60, 12, 12, 3)
HELD_OUT = held_out(DATA)


def with_a_weak_layer(x, w):
    """The layer `weak` takes small differences of large values, which 8 bits lose."""
    x = w.conv(tf.nn.relu(w.conv(x, 32, name="first")), 32, name="second")
    carrier = 40 * tf.sin(x[..., :1] * 50)
    filter = w(1, 1, 32, 32)
    x = tf.nn.conv2d(
        tf.sin(x) + carrier, filter - filter.mean(2, keepdims=True), 1, "SAME", name="weak"
    )
    x = w.conv(
        tf.nn.relu(w.conv(tf.sin(x), 32, name="fourth")), 10, 12, padding="VALID", name="last"
    )
    return tf.reshape(x, [-1, 10])


NETWORK = build(with_a_weak_layer)


def error(result, data=HELD_OUT):
    return 10 ** (-spread_decibels(run(NETWORK, data), run(result, data)) / 20)


def outcome(graph_def=NETWORK, data=DATA, **options):
    job = Job(graph_def, ["output"])
    samples = None if data is None else Samples(data, job.graph, job.outputs)
    return job.outcome(Options(**options), samples)


def test_a_budget_returns_only_the_layer_that_breaks_it():
    assert error(quantize(NETWORK, DATA, max_error=np.inf)[0]) > 0.1
    result, summary = quantize(NETWORK, DATA, max_error=0.06)
    assert list(summary.coverage.floats[REASON]) == ["weak"]
    assert error(result) <= 0.06
    assert summary.errors["output"].relative == pytest.approx(error(result), rel=0.05)
    assert f"Within the budget: relative error {summary.errors['output'].relative:.3g}" in str(
        summary
    )
    assert "on 12 held-out samples" in str(summary)


def test_a_budget_that_holds_changes_nothing():
    result, summary = quantize(NETWORK, DATA, max_error=10)
    assert REASON not in summary.coverage.floats
    assert result == quantize(NETWORK, DATA, max_error=np.inf)[0]


def test_a_budget_of_accuracy():
    labels = run(NETWORK, DATA).argmax(1)
    np.save("labels.npy", labels)

    def drop(result):
        return 100 * np.mean(run(result, DATA[2::3]).argmax(1) != labels[2::3])

    assert drop(quantize(NETWORK, DATA, max_error=10)[0]) > 0
    result, summary = quantize(
        NETWORK, DATA, max_error=np.inf, max_accuracy_drop=0, labels=Path("labels.npy")
    )
    assert drop(result) == 0
    assert "accuracy drop 0.00 points" in str(summary)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"max_error": 1e-6}, "cannot be met .* raise --max_error"),
        (DATA[:2], {"max_error": 0.1}, "at least 3"),
        (None, {"max_error": 1e-6}, "on 8 generated inputs.* give --calibration_data"),
        (None, {"calibration": "kl"}, "--calibration needs samples"),
        (DATA, {"max_error": float("nan")}, "--max_error must be a number"),
        (DATA, {"max_accuracy_drop": 1}, "give both"),
        (DATA, {"max_accuracy_drop": 1, "labels": Path("ten.npy")}, "classes from 0 to 9"),
        (DATA[:9], {"max_accuracy_drop": 1, "labels": Path("ten.npy")}, "60 labels for 9"),
        (DATA, {"keep_float": "("}, "no regular expression"),
        (DATA, {"keep_float": "waek"}, "matches no 8-bit layer; the nearest are .*weak"),
        (DATA, {"mode": "weights", "keep_float": "weak"}, "needs --mode=eightbit"),
    ],
)
def test_what_cannot_be_done_is_refused(data, options, message):
    np.save("ten.npy", np.full(len(DATA), 10))
    with pytest.raises(InputError, match=message):
        quantize(NETWORK, data, **options)


def test_layers_can_be_kept_in_float_by_hand():
    result, summary = quantize(NETWORK, DATA, keep_float="^(weak|last)$")
    assert set(summary.coverage.floats["--keep_float names it"]) == {"weak", "last"}
    unwrap_regions(opened := Graph(result))
    assert {n.name for n in opened.nodes.values() if n.op == "Conv2D"} == {"weak", "last"}
    assert error(result) < 0.06


def uneven(x, w):
    sizes = np.float32(np.logspace(-2, 0, 32))
    x = tf.nn.relu(tf.nn.conv2d(x, w(3, 3, 3, 32) * sizes, 1, "SAME"))
    return w.conv(tf.nn.depthwise_conv2d(x, w(3, 3, 32, 1) / sizes[:, None], [1] * 4, "SAME"), 32)


@pytest.mark.parametrize(
    ("graph_def", "data"),
    [
        (NETWORK, DATA),
        (build(small_network), DATA),
        (build(uneven), DATA),
        (build(small_transformer, (None, 48), dtype=tf.int32), token_ids(8, 48)),
    ],
    ids=["weak", "small", "uneven", "transformer"],
)
def test_a_saved_plan_gives_the_same_graph_again(graph_def, data):
    first = outcome(graph_def, data, calibration="percentile")
    Path("plan.json").write_text(first.plan)
    again = outcome(graph_def, data, plan=Path("plan.json"))
    assert again.graph_def == first.graph_def
    assert again.plan == first.plan.replace(REASON, "the plan keeps it in float")
    with pytest.raises(InputError, match=r"plan.json holds no weights.* give --calibration_data"):
        outcome(graph_def, None, plan=Path("plan.json"))
    Path("plan.json").write_text(first.plan.replace('"calibrated": true', '"calibrated": false'))
    without_data = outcome(graph_def, None, plan=Path("plan.json"))
    assert not without_data.summary.coverage.ranges_at_run_time
    exact = run(graph_def, data)
    best, plain = (decibels(exact, run(x.graph_def, data)) for x in (first, without_data))
    assert plain > best - 10


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_edited_plan_is_obeyed(encoding):
    plan = json.loads(outcome().plan)
    plan["layers"]["weak"]["precision"] = "float"
    plan["tensors"] = {"input": {"min": -1, "max": 1}}
    Path("plan.json").write_text(json.dumps(plan, indent=2), encoding, newline="\r\n")
    edited = outcome(plan=Path("plan.json"), max_error=np.inf)
    assert list(edited.summary.coverage.floats["the plan keeps it in float"]) == ["weak"]
    assert (
        decibels(run(edited.graph_def, DATA.clip(-1.1, 1.1)), run(edited.graph_def, DATA)) == np.inf
    )


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("{", "not JSON"),
        ("[]", "must be a JSON object"),
        ('{"format_version": 3}', "upgrade graphpress"),
        ({"layer": {}}, "'layer', which is unknown .* 'layers'"),
        ({"layers": {"waek": {}}}, "nearest are .*weak"),
        ({"layers": {"weak": {"precision": "int4"}}}, "use int8 or float"),
        ({"layers": {"weak": {"ranges": "none"}}}, "use fixed or per_row or per_sample"),
        ({"tensors": {"input": {"min": 1, "max": 0}}}, "min below its max"),
        ({"tensors": {"input": {"min": 0}}}, "needs as max a number"),
        ({"tensors": {"input": {"gains": [1, 2]}}}, "or a list of 3"),
        ({"tensors": {"input": {"gains": 0}}}, "needs as gains a number"),
    ],
)
def test_a_bad_plan_is_refused(plan, message):
    text = plan if isinstance(plan, str) else json.dumps({"format_version": 1} | plan)
    Path("plan.json").write_text(text)
    with pytest.raises(InputError, match=f"plan.json.*{message}"):
        outcome(plan=Path("plan.json"))


def test_a_plan_keeps_the_products_of_attention_in_float():
    network, ids = build(small_transformer, (None, 48), dtype=tf.int32), token_ids(8, 48)
    first = outcome(network, ids)
    assert first.summary.coverage.share_text == "100.0%"
    edited = first.plan.replace('"inner_products": "int8"', '"inner_products": "float"')
    Path("plan.json").write_text(edited)
    again = outcome(network, ids, plan=Path("plan.json"))
    assert again.summary.coverage.share_text == "72.7%" and again.plan == edited


def test_a_plan_of_format_1_is_still_read_whole():
    """The fixture is of support.small_transformer, as released. Never regenerate it."""
    path = FIXTURES / "format_1_plan.json"
    network, ids = build(small_transformer, (None, 48), dtype=tf.int32), token_ids(8, 48)
    result = outcome(network, None, plan=path)
    old, new = json.loads(path.read_text()), json.loads(result.plan)
    assert new["tensors"] == old["tensors"]
    assert {name: x | {"reason": ""} for name, x in new["layers"].items()} == {
        name: x | {"reason": ""} for name, x in old["layers"].items()
    }
    assert decibels(run(network, ids), run(result.graph_def, ids)) > 30


def test_the_command_saves_a_budget_s_plan_and_applies_it():
    save(NETWORK, "float.pb")
    np.save("data.npy", DATA)
    flags = ["--input=float.pb", "--output_node_names=output", "--mode=eightbit"]
    budget = [*flags, "--calibration_data=data.npy", "--output=a.pb", "--save_plan=plan.json"]
    assert_refused(tool("quantize_graph", *budget, "--max_error=1e-6"), "cannot be met")
    assert not Path("a.pb").exists() and not Path("plan.json").exists()
    assert (
        "the budget needs it: Conv2D 'weak'"
        in tool("quantize_graph", *budget, "--max_error=0.06").stdout
    )
    again = ["--output=b.pb", "--plan=plan.json", "--calibration_data=data.npy"]
    assert tool("quantize_graph", *flags, *again).returncode == 0
    assert error(load("b.pb")) < 0.06
    assert_refused(
        tool("quantize_graph", *flags, "--output=c.pb", "--plan=absent.json"), "absent.json"
    )
