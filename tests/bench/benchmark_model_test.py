"""benchmark_model's flags and output. Nothing here depends on how long anything takes."""

import json
import os
import re
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.core.util.test_log_pb2 import BenchmarkEntries

from support import (
    assert_refused,
    build,
    inputs,
    network_with_float_tail,
    quantize,
    save,
    small_network,
    tool,
    v1,
)

NETWORK = build(small_network)
INT8, SUMMARY = quantize(NETWORK, inputs(2, 12, 12, 3))
MULTIPLY_ADDS = sum(SUMMARY.coverage.multiply_adds.values())


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    save(NETWORK, "float.pb")
    save(INT8, "int8.pb")


def benchmark(*flags, **environment):
    result = tool(
        "benchmark_model", "--max_num_runs=5", "--output_json=out.json", *flags, **environment
    )
    assert result.returncode == 0, result.stderr
    return result.stderr, json.loads(Path("out.json").read_text())


on_each_runtime = pytest.mark.parametrize("runtime", [[], ["--runtime=engine"]])


@on_each_runtime
def test_a_graph_needs_no_other_flag_and_gives_the_originals_report(runtime):
    log, report = benchmark("--graph=float.pb", "--show_flops", *runtime)
    assert report["runtime"] == ("engine" if runtime else "tensorflow")
    assert not any(node["int8_multiply_adds"] for node in report["nodes"])
    assert "Input layers: [input]\nInput shapes: [1,12,12,3]\nInput types: [float]\n" in log
    assert "Output layers: [output]\n" in log
    assert re.search(
        r"^Average inference timings in us: Warmup: \d+, no stats: \d+, with stats: \d+$", log, re.M
    )
    titles = re.findall(r"^={30} (.*) ={30}$", log, re.M)
    assert titles == [
        "Run Order",
        "Top by Computation Time",
        "Top by Memory Use",
        "Summary by node type",
    ]
    columns = re.findall(r"\t *\[(.*?)\]", log.partition("Run Order")[2].splitlines()[1])
    assert ",".join(columns) == "node type,start,first,avg ms,%,cdf%,mem KB,times called,Name"
    assert re.search(
        r"^Timings \(microseconds\): count=5 .*\nMemory \(bytes\): count=5 .*\n\d+ nodes observed$",
        log,
        re.M,
    )
    assert f"FLOPs estimate: {2 * MULTIPLY_ADDS / 1000:.2f}k\n" in log
    timings = report["no_stats"]
    assert (report["warmup"]["count"], timings["count"]) == (1, 5)
    assert (
        timings["min_us"]
        == timings["p5_us"]
        <= timings["p50_us"]
        <= timings["p99_us"]
        == timings["max_us"]
    )


@on_each_runtime
def test_a_region_shows_its_layers_and_the_kernel_path(runtime):
    log, report = benchmark(
        *runtime,
        "--graph=int8.pb",
        "--show_flops",
        "--input_layer_shape=3,12,12,3",
        GRAPHPRESS_KERNELS="reference",
    )
    assert "Kernel path: [reference]" in log
    assert report["kernel_path"] == "reference"
    assert report["flops"] == 3 * 2 * MULTIPLY_ADDS
    layers = [node for node in report["nodes"] if node["op"].startswith("Int8")]
    assert [layer["op"] for layer in layers[:3]] == ["Int8Quantize", "Int8Conv2D", "Int8MaxPool"]
    assert len(layers) == 14
    assert layers[1]["output_bytes"] == 3 * 12 * 12 * 16
    assert re.search(r"\t +Int8Conv2D\t +4\t", log)


def test_xla_compiles_the_float_parts_and_leaves_regions():
    def ops_that_run(*flags):
        return {node["op"] for node in benchmark(*flags)[1]["nodes"]}

    assert "_XlaRun" not in ops_that_run("--graph=float.pb")
    compiled = ops_that_run("--graph=float.pb", "--xla")
    assert "_XlaRun" in compiled and not any("Conv2D" in op for op in compiled)
    save(quantize(build(network_with_float_tail), inputs(2, 12, 12, 3))[0], "mixed.pb")
    assert {"_XlaRun", "Int8Conv2D"} <= ops_that_run("--graph=mixed.pb", "--xla")
    refused = tool("benchmark_model", "--graph=float.pb", "--xla", "--runtime=engine")
    assert_refused(refused, "--xla", "--runtime=tensorflow")


def test_tables_can_be_cut_or_left_out():
    flags = [
        "--show_run_order=false",
        "--show_memory=false",
        "--show_type=false",
        "--show_summary=false",
    ]
    log, _ = benchmark("--graph=int8.pb", *flags, "--time_limit=2", "--show_sizes")
    top, sizes = re.split(r"^={30} .*\n", log, flags=re.M)[1:]
    assert len(top.strip().splitlines()) == 3
    assert re.search(r"Int8Conv2D\t +2304\t", sizes)
    assert "nodes observed" not in log


def test_values_types_targets_and_init_ops_reach_the_graph():
    with tf.Graph().as_default() as graph:
        count, text = v1.placeholder(tf.int32, [2], "count"), v1.placeholder(tf.string, [], "text")
        variable = v1.Variable(1, name="variable")
        tf.zeros([tf.reduce_sum(count) + tf.strings.length(text) + variable], name="result")
        tf.ones([count[0]], name="aside")
    Path("graph.pbtxt").write_text(str(graph.as_graph_def()), "utf-8-sig", newline="\r\n")
    _, report = benchmark(
        "--graph=graph.pbtxt",
        "--input_layer=count:0,text",
        "--input_layer_type=int32,string",
        "--input_layer_shape=2:",
        "--input_layer_values=70:abc",
        "--output_layer=result:0",
        "--target_layer=aside",
        "--init_ops=variable/Assign",
        "--warmup_runs=0",
        "--num_runs=2",
        "--num_threads=1",
    )
    sizes = {node["name"]: node["output_bytes"] for node in report["nodes"]}
    assert (sizes["result"], sizes["aside"]) == (4 * 74, 4 * 70)
    assert (report["warmup"]["count"], report["no_stats"]["count"]) == (0, 2)


def test_values_and_targets_reach_the_engine():
    with tf.Graph().as_default() as graph:
        ids = v1.placeholder(tf.int32, [2], "ids")
        tf.group(tf.gather([1.0, 2.0], ids, name="picked"), name="all")
        tf.no_op("init")
        v1.Variable(1, name="variable")
    save(graph.as_graph_def(), "graph.pb")
    flags = ["--graph=graph.pb", "--runtime=engine", "--target_layer=all", "--init_ops=init"]
    _, report = benchmark(*flags, "--input_layer_values=1")
    assert [(node["name"], node["output_bytes"]) for node in report["nodes"]] == [("picked", 8)]
    assert_refused(tool("benchmark_model", *flags, "--input_layer_values=1,7"), "'picked'", "id 7")
    assert_refused(tool("benchmark_model", *flags, "--init_ops=variable/Assign"), "VarHandleOp")


def test_benchmark_entries_land_where_bazel_run_was_typed(tmp_path):
    os.chdir("/")
    flags = [
        "--graph=int8.pb",
        "--max_num_runs=3",
        "--benchmark_name=net",
        "--output_prefix=entry_",
    ]
    assert tool("benchmark_model", *flags, BUILD_WORKING_DIRECTORY=str(tmp_path)).returncode == 0
    runs = {
        "": 3,
        "_meta-init": 1,
        "_meta-first-inference": 1,
        "_meta-init-plus-first-inference": 1,
        "_Int8Conv2D": 3,
    }
    for suffix, count in runs.items():
        (entry,) = BenchmarkEntries.FromString((tmp_path / f"entry_net{suffix}").read_bytes()).entry
        assert (entry.name, entry.iters) == (f"net{suffix}", count)


@pytest.mark.parametrize(
    ("flag", "mentions"),
    [
        ("--graph=absent.pb", ["absent.pb", "does not exist"]),
        ("--graph=empty.pb", ["empty.pb", "empty"]),
        ("--graph=cut.pb", ["cut.pb", "truncated"]),
        ("--graph=model", ["model", "SavedModel"]),
        ("--graph=model.keras", ["model.keras", "graphpress benchmark_model"]),
        ("--graph=any_size.pb", ["'input'", "--input_layer_shape"]),
        ("--output_layer=outptu", ["'outptu'", "nearest are 'output'"]),
        ("--output_layer=output:1", ["no such output"]),
        ("--input_layer=imput", ["'imput'", "nearest are 'input'"]),
        ("--input_layer_shape=-1,12,12,3", ["--input_layer_shape", "-1"]),
        ("--input_layer_shape=1,12,12,3:1", ["--input_layer_shape", "2 entries"]),
        ("--input_layer_shape=1,12,12,4", ["does not run", "[1,12,12,4]"]),
        ("--input_layer_type=int32", ["--input_layer_type", "float"]),
        ("--runtime=phone", ["--runtime", "'phone'"]),
        ("--device", ["--device", "graphpress benchmark_model"]),
        ("--max_time=soon", ["--max_time", "'soon'"]),
        ("--num_thread=2", ["--num_thread", "'--num_threads'"]),
        ("--output_json=absent/out.json", ["absent/out.json"]),
        ("--output_json=./int8.pb", ["int8.pb", "would destroy"]),
        ("--output_json=empty.pb", ["empty.pb", "read-only"]),
        ("--output_prefix=entry", ["--benchmark_name"]),
        ("--show_time=2", ["--show_time", "1 or 0"]),
    ],
)
@on_each_runtime
def test_bad_input_gets_one_line_and_leaves_no_file(flag, mentions, runtime):
    Path("empty.pb").touch(0o444)
    Path("cut.pb").write_bytes(Path("int8.pb").read_bytes()[:2000])
    Path("model").mkdir()
    Path("model/saved_model.pb").touch()
    save(build(lambda x, w: -x, (None, None, None, 1)), "any_size.pb")
    assert_refused(
        tool("benchmark_model", "--graph=int8.pb", "--output_json=out.json", *runtime, flag),
        *mentions,
    )
    assert not Path("out.json").exists()


def test_an_unknown_kernel_path_is_refused():
    result = tool("benchmark_model", "--graph=int8.pb", GRAPHPRESS_KERNELS="abacus")
    assert_refused(result, "GRAPHPRESS_KERNELS=abacus", "reference")


def test_tensorflows_log_is_off_unless_the_user_sets_a_level():
    quiet, _ = benchmark("--graph=float.pb", "--xla", TF_ENABLE_ONEDNN_OPTS="1")
    verbose, _ = benchmark("--graph=float.pb", "--xla", TF_CPP_MIN_LOG_LEVEL="0")
    log_line = re.compile(r"\.cc:\d+\] ")
    assert not log_line.search(quiet)
    assert log_line.search(verbose)
