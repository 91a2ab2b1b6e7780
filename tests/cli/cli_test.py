"""The Python commands, run as users run them."""

import importlib
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from graphpress.base.errors import InputError
from graphpress.cli import command, dispatch
from graphpress.graph.files import read_graph, write_graph
from support import (
    assert_refused,
    build,
    built_tool,
    decibels,
    inputs,
    load,
    not_whole,
    ops,
    quantize,
    run,
    save,
    small_network,
    tool,
    v1,
)

DATA = inputs(12, 12, 12, 3)
NETWORK = build(small_network)
FLAGS = ["--input=float.pb", "--output=out.pb", "--output_node_names=output"]


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    save(NETWORK, "float.pb")
    np.savez("data.npz", input=DATA)


def test_the_main_job_with_paths_relative_to_where_bazel_run_was_typed(tmp_path):
    os.chdir("/")
    result = tool(
        "quantize_graph",
        *FLAGS,
        "--calibration_data",
        "data.npz",
        BUILD_WORKING_DIRECTORY=str(tmp_path),
    )
    assert (result.returncode, result.stderr) == (0, "")
    graph_def, summary = quantize(NETWORK, DATA)
    assert str(summary) in result.stdout
    assert load(tmp_path / "out.pb") == graph_def
    assert decibels(run(NETWORK, DATA), run(graph_def, DATA)) > 35


def test_a_folder_of_images_through_the_graphpress_command():
    pixels = np.random.default_rng(0).integers(0, 256, (3, 12, 12, 3), np.uint8)
    Path("photos").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"photos/{index}.png")
    images = ["--calibration_data=photos", "--image_mean=128", "--image_scale=0.015625"]
    assert tool("graphpress", "quantize_graph", *FLAGS, *images).returncode == 0
    assert load("out.pb") == quantize(NETWORK, (np.float32(pixels) - 128) / 64)[0]


def test_the_originals_flags():
    flags = [
        "--mode=round",
        "--bitdepth=4",
        "--print_nodes",
        "--test_input_dims=1,2",
    ]
    assert tool("quantize_graph", *FLAGS[:3], *flags).returncode == 0
    assert load("out.pb") == quantize(NETWORK, mode="round", bitdepth=4)[0]
    ranges = ["--quantized_input", "--quantized_input_min=-2", "--quantized_input_max=2"]
    ranges += ["--quantized_fallback_min=-6", "--quantized_fallback_max=6", "--regions=false"]
    assert tool("quantize_graph", *FLAGS, *ranges).returncode == 0
    assert (
        load("out.pb")
        == quantize(NETWORK, input_range=(-2, 2), fallback_range=(-6, 6), regions=False)[0]
    )


@pytest.mark.parametrize("name", sorted(set(dispatch.TOOLS) - {"benchmark_model"}))
def test_every_boolean_flag_takes_1_and_0(name):
    values = importlib.import_module(f"graphpress.cli.{name}").FLAGS
    for flag in (flag for flag in values if values[flag].boolean):
        for words in ([f"--{flag}=1"], [f"--{flag}=0"], [f"--{flag}", "1"], [f"--{flag}", "0"]):
            assert values(command._join_bool_values([name, *words], values)) == [name]
            assert values[flag].value is words[-1].endswith("1")
    values.unparse_flags()


@pytest.mark.parametrize("name", [*dispatch.TOOLS, None])
def test_help_is_short_has_an_example_and_needs_no_tensorflow(name):
    result = tool("graphpress", *filter(None, [name, "--help"]), PYTHONPROFILEIMPORTTIME="1")
    assert result.returncode == 0
    assert "example:" in result.stdout
    assert len(result.stdout.splitlines()) < 40
    assert "graphpress.cli" in result.stderr
    assert "tensorflow" not in result.stderr


UNREADABLE_INPUTS = {
    "freeze_graph": "--input_meta_graph=cut.pb --input_checkpoint=cut.pb --output_graph=out.pb "
    "--output_node_names=output",
    "optimize_for_inference": "--input=cut.pb --output=out.pb --output_names=output",
    "transform_graph": "--in_graph=cut.pb --out_graph=out.pb --transforms=fold_constants",
    "quantize_graph": "--input=cut.pb --output=out.pb",
    "serve": "cut.pb",
    "benchmark_model": "--graph=cut.keras",
    "summarize_graph": "--in_graph=cut.pb",
    "compare_graphs": "cut.pb float.pb",
    "graph_to_dot": "--graph=cut.pb --dot_output=out.dot",
    "compile_graph": "--graph=cut.pb --cpp_class=Network --output_prefix=network",
    "compare_variants": "--graph=cut.pb",
    "compare_speed": "--graph=cut.pb",
    "roofline": "--graph=cut.pb",
    "demo": "--graph=cut.pb",
}


@pytest.mark.parametrize("name", dispatch.TOOLS)
def test_a_new_process_hides_what_tensorflow_prints_at_import(name):
    """The fork server, which most tests use, has that import behind it."""
    for path in ("cut.pb", "cut.keras"):
        Path(path).write_bytes(NETWORK.SerializeToString()[:2000])
    command = ["graphpress", name] if name == "benchmark_model" else [name]
    assert_refused(built_tool(*command, *UNREADABLE_INPUTS[name].split()), "cut.")


@pytest.mark.parametrize(
    ("flag", "mentions"),
    [
        ("--input=absent.pb", ["absent.pb", "does not exist"]),
        ("--input=", ["--input is required"]),
        ("--output=absent/out.pb", ["absent/out.pb", "folder"]),
        ("--output_node_names=outptu", ["'outptu'", "nearest are 'output'"]),
        ("--calibration_data=nan.npy", ["nan.npy", "NaN"]),
        ("--mode=fourbit", ["--mode=fourbit", "eightbit"]),
        ("--bitdepth=4", ["--bitdepth"]),
        ("--bitdepth=many", ["--bitdepth"]),
        ("--quantized_fallback_min=0", ["--quantized_fallback_max"]),
        ("--calibraton_data=data.npz", ["--calibraton_data", "'calibration_data'"]),
        ("--regions=maybe", ["--regions", "maybe"]),
        ("--quantized_input_max=6", ["needs --quantized_input"]),
        ("--image_scale=0.5", ["--image_scale", "--calibration_data"]),
        ("--saved_model_tags=train", ["--saved_model_tags"]),
        ("--output=./float.pb", ["destroy the input", "float.pb"]),
        ("stray.pb", ["'stray.pb' is not a flag"]),
    ],
)
def test_bad_input_gets_one_line_and_leaves_no_file(flag, mentions):
    np.save("nan.npy", DATA * np.nan)
    before = set(os.listdir())
    assert_refused(tool("quantize_graph", *FLAGS, flag), *mentions)
    assert set(os.listdir()) == before


def test_files_that_are_not_graphs():
    Path("model").mkdir()
    Path("model/saved_model.pb").write_bytes(b"\x08\x01")
    Path("empty.pb").touch()
    Path("cut.pb").write_bytes(Path("float.pb").read_bytes()[:2000])
    cases = {"model": "SavedModel", "model/saved_model.pb": "SavedModel", "empty.pb": "empty"}
    for path, message in (cases | {"cut.pb": "truncated", "data.npz": "not a GraphDef"}).items():
        with pytest.raises(InputError, match=f"^{path} .*{message}"):
            read_graph(Path(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["graph.pbtxt", "graph.pb"])
def test_a_text_graph_as_windows_saves_it(encoding, name):
    Path(name).write_text(str(NETWORK), encoding, newline="\r\n")
    assert read_graph(Path(name)) == NETWORK


def test_graphs_that_cannot_be_quantized():
    def edited(index, **fields):
        graph_def = v1.GraphDef.FromString(NETWORK.SerializeToString())
        graph_def.node[index].MergeFrom(v1.NodeDef(**fields))
        return graph_def

    any_size = build(lambda x, w: tf.matmul(tf.reshape(x, [1, 7]), w(7, 2)), (None, None))
    cases = [
        (build(lambda x, w: x * v1.Variable(1.0)), None, "is a variable: freeze"),
        (quantize(NETWORK)[0], None, "8-bit already"),
        (edited(-1, op="NoSuchOp"), None, "NoSuchOp"),
        (edited(-1, input=["^absent"]), None, "which the graph lacks"),
        (edited(0, input=["^output"]), None, "depends on itself"),
        (build(lambda x, w: w.conv(tf.math.log(x, name="log"), 2)), DATA, "'log' gives NaN"),
        (any_size, inputs(2, 5), r"does not run on 'input' of shape \[1, 5\].*Reshape.*7"),
    ]
    for graph_def, data, message in cases:
        with pytest.raises(InputError, match=message) as error:
            quantize(graph_def, data)
        assert "\n" not in str(error.value)


def test_a_failed_write_keeps_the_earlier_file(monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    before = set(os.listdir())
    with pytest.raises(InputError, match="No space left"):
        write_graph(v1.GraphDef(), Path("float.pb"))
    assert load("float.pb") == NETWORK
    assert set(os.listdir()) == before


def test_the_demo_trains_a_model_that_stays_accurate():
    result = tool("graphpress", "demo", "--output_dir=kept")
    assert result.returncode == 0, result.stderr
    scores = re.search(r"test digits +(\S+)% +(\S+)%\nagreement with float +(\S+)%", result.stdout)
    assert min(map(float, scores.groups())) > 95
    assert ops(load("kept/int8.pb"))["Int8Region"] == 1


@pytest.mark.parametrize(
    ("flags", "data"),
    [(["--calibration_data=data.npz"], "3 held-out samples"), ([], "8 generated inputs")],
)
def test_the_demo_takes_a_users_model(flags, data):
    report = tool("graphpress", "demo", "--graph=float.pb", *flags).stdout
    assert re.search(rf"size, bytes +{NETWORK.ByteSize():,} .*\nmilliseconds", report)
    assert f"agreement of output on {data}" in report
    assert float(re.search(r"signal-to-noise of output +(\S+) dB", report)[1]) > 25


def test_compare_speed_gives_a_row_for_each_thread_count():
    flags = ["--graph=float.pb", "--calibration_data=data.npz", "--threads=1,2", "--rounds=1"]
    result = tool("graphpress", "compare_speed", *flags)
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"^\| float +\| +(\d) \|(?: +\d+\.\d\d \|){6} 100\.0%", result.stdout, re.M)
    assert rows == ["1", "2"]


def test_compare_speed_also_times_the_engine_alone():
    result = tool(
        "graphpress", "compare_speed", "--graph=float.pb", "--engine", "--threads=1", "--rounds=1"
    )
    assert result.returncode == 0, result.stderr
    headings, _, row = (re.split(r" *\| *", line) for line in result.stdout.splitlines()[:3])
    cells = dict(zip(headings, row, strict=True))
    assert float(cells["engine float ms"]) > 0 and float(cells["engine 8-bit ms"]) > 0


def test_compare_speed_names_the_ops_that_the_engine_lacks():
    save(build(not_whole(lambda x, w: w.conv(x, 8, 3))), "rare.pb")
    result = tool("graphpress", "compare_speed", "--graph=rare.pb", "--engine", "--threads=1")
    assert_refused(result, "lacks", "DebugGradientIdentity")


@pytest.mark.parametrize("graph", ["float.pb", "int8.pb"])
def test_roofline_accounts_for_every_layer(graph):
    quantized, summary = quantize(NETWORK, DATA)
    save(quantized, "int8.pb")
    result = tool(
        "graphpress", "roofline", f"--graph={graph}", "--calibration_data=data.npz", "--seconds=0"
    )
    assert result.returncode == 0, result.stderr
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in result.stdout.splitlines()[2:-2]
    ]
    weighted = [row[1] for row in rows if row[1] and row[7].endswith("%")]
    assert len(weighted) == len(summary.coverage.multiply_adds)
    assert set(weighted) == {"Int8Conv2D", "Int8DepthwiseConv2D", "Int8RowMatMul"}
    assert float(rows[-1][3]) == round(sum(summary.coverage.multiply_adds.values()) / 1e6, 1)
    assert re.search(r"kernel path: \w+; threads: 1; peak: [1-9]\d* G", result.stdout)


def test_compare_speed_refuses_an_unknown_peer():
    assert_refused(tool("graphpress", "compare_speed", "--peers=tvm"), "--peers", "openvino")
