"""Past a limit of docs/limits.md comes one line, and no allocation.

The tests run in two child processes, whose memory and CPU time are capped.
"""

import copy
import importlib
import io
import logging
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from absl import flags
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import damaged_graphs as graphs
import graphpress
from graphpress import utility
from graphpress.graph import files
from graphpress.graph.nodes import make_constant, make_node
from graphpress.graph.session import import_graph
from graphpress.graph_to_dot import draw
from graphpress.optimize_for_inference_lib import optimize_for_inference
from graphpress.quantize_graph import GraphRewriter
from support import (
    assert_refused,
    build,
    inputs,
    python,
    quantize,
    run,
    save,
    shell,
    tool,
    transform,
    v1,
)

MEMORY, CPU_SECONDS = 3 * 2**30, 300
MODES = ("eightbit", "weights", "weights_rounded", "round", "quantize")
ELEMENTS = "'culprit' .* limit of 2,000,000,000 elements"
REFUSED_THOUGH_RUNNABLE = "is 8-bit already|values, too many for its shape"
ONE = np.ones((2, 1), np.float32)

QUANTIZE = "quantize_graph --input={} --output=out.pb --output_node_names=output"
FOLDING = (
    *(f"{QUANTIZE} --mode={mode}" for mode in MODES),
    "transform_graph --in_graph={} --out_graph=out.pb --outputs=output --transforms=fold_constants",
    "optimize_for_inference --input={} --output=out.pb --input_names=input --output_names=output",
    "compile_graph --graph={} --output_prefix=out --cpp_class=Net",
    "compare_variants --graph={}",
    "compare_graphs {0} {0} --data=one.npy",
)
READING = (*FOLDING, "compare_graphs {0} {0}")
DESCRIBING = ("summarize_graph --in_graph={}", "graph_to_dot --graph={} --dot_output=out.dot")

REWRITES = (
    lambda graph_def: transform(graph_def, "fold_constants quantize_weights", verify=True),
    lambda graph_def: optimize_for_inference(graph_def, ["input"], ["output"], 1),
    lambda graph_def: GraphRewriter(graph_def, "weights", None).rewrite(["output"]),
    lambda graph_def: graphpress.load(graph_def, outputs="output").function(),
)
UTILITIES = (
    utility.get_graph_def,
    lambda graph_def: utility.strip_unused_nodes(graph_def, ["input"], ["output"]),
    lambda graph_def: utility.strip_equivalent_nodes(graph_def, ["output"]),
    lambda graph_def: utility.get_weight_from_input_tensor(
        SimpleNamespace(graph_def=graph_def), ["input"], ["AddV2", "Conv2D"]
    ),
)


def run_capped(*checks):
    script = f"""
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({MEMORY}, {MEMORY}))
resource.setrlimit(resource.RLIMIT_CPU, ({CPU_SECONDS}, {CPU_SECONDS}))
import limits_test
limits_test.tf.config.threading.set_intra_op_parallelism_threads(1)  # As compare_variants will.
for name in {[check.__name__ for check in checks]}:
    getattr(limits_test, name)()
print("all ran")
"""
    # Each thread's stack counts towards the cap.
    pools = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS")
    assert python(script, **dict.fromkeys(pools, "2")).endswith("all ran")


def command(line):
    """Runs a tool in this process, to save its start. Returns its refusal, if any."""
    module = importlib.import_module(f"graphpress.cli.{line.split()[0]}")
    module.FLAGS.unparse_flags()
    try:
        module._main(*map(Path, module.FLAGS(line.split())[1:]))
    except (graphpress.InputError, flags.Error) as error:
        return str(error)
    return ""


def assert_commands_refuse(commands, path, pattern):
    for line in (each.format(path) for each in commands):
        refusal = command(line)
        assert re.fullmatch(f".*{pattern}.*", refusal), (line, pattern, refusal)
        assert not Path("out.pb").exists()


def assert_functions_refuse(functions, graph_def, pattern):
    for function in functions:
        with pytest.raises(graphpress.InputError, match=pattern) as refusal:
            function(copy.deepcopy(graph_def))
        assert "\n" not in str(refusal.value)


def assert_all_refuse(graph_def, pattern, commands=FOLDING, functions=REWRITES):
    np.save("one.npy", ONE)
    save(graph_def, "in.pb")
    assert_commands_refuse(commands, "in.pb", pattern)
    assert_functions_refuse(functions, graph_def, pattern)


def save_model(graph_def):
    meta_graph = (model := SavedModel()).meta_graphs.add()
    meta_graph.graph_def.CopyFrom(graph_def)
    meta_graph.meta_info_def.tags.append("serve")
    signature = meta_graph.signature_def["serving_default"]
    signature.inputs["input"].name, signature.outputs["output"].name = "input:0", "output:0"
    Path("model").mkdir(exist_ok=True)
    save(model, "model/saved_model.pb")


def declared_sizes():
    tf.train.Checkpoint().write("checkpoint")
    freeze = "freeze_graph --output_node_names=output --output_graph=out.pb"
    from_graph = f"{freeze} --input_graph={{}} --input_checkpoint=checkpoint"
    for name, (graph_def, pattern) in graphs.declaring_too_much().items():
        assert_all_refuse(graph_def, pattern, (*READING, from_graph), REWRITES + UTILITIES)
        if name == "nesting":
            assert_commands_refuse(DESCRIBING, "in.pb", pattern)
        else:
            assert not any(command(line.format("in.pb")) for line in DESCRIBING)
        save_model(graph_def)
        from_model = f"{freeze} --input_saved_model_dir={{}}"
        assert_commands_refuse((*READING, *DESCRIBING, from_model), "model", pattern)
        assert_functions_refuse((graphpress.load, utility.parse_saved_model), "model", pattern)
    with pytest.raises(graphpress.InputError, match=r"'c' .* limit"):
        utility.get_tensor_val_from_graph_node({"c": graphs.repeated("c", graphs.HUGE)}, "c")


def a_constant_of_100_gb_is_only_described():
    save(graph_def := graphs.graph_of(graphs.repeated("culprit", graphs.HUGE)), "in.pb")
    for line in DESCRIBING:
        assert not command(line.format("in.pb"))
    assert "AddV2" in draw(graph_def).source
    assert Path("in.pb").stat().st_size < 300
    assert_refused(tool(*QUANTIZE.format("in.pb").split()), "'culprit'", "limit")


def computed_sizes():
    def of_computed_shape():
        return tf.raw_ops.Fill(dims=tf.constant([500, 316]) ** 2, value=1.0, name="culprit")

    for make in (*graphs.GROWING, of_computed_shape):
        assert_all_refuse(graphs.computing(make), ELEMENTS)

    def fills(x, w):
        return tf.add_n([x + tf.raw_ops.Fill(dims=[2**21], value=float(i)) for i in range(300)])

    assert_functions_refuse(REWRITES[:1], build(fills, [1]), "folded constants .* 2 GiB.*'Fill")

    def filled_filter(x, w):
        return tf.nn.conv2d(x, tf.raw_ops.Fill(dims=[1, 1, 1, 10**9], value=1.0), 1, "SAME")

    with pytest.raises(graphpress.InputError, match=r"2 GiB.*'Fill'"):
        quantize(build(filled_filter, [1, 1, 1, 1]), inputs(2, 1, 1, 1), mode="weights")


def sizes_computed_in_a_function():
    for make in graphs.GROWING:
        assert_all_refuse(graphs.computing(tf.function(make, autograph=False)), ELEMENTS)


def made_up_inputs():
    large = graphs.graph_of(graphs.placeholder("culprit", [1, 10**9]))
    assert_all_refuse(large, "2 GiB.*'culprit'", ["compare_variants --graph={}"], [])
    assert_functions_refuse([lambda g: graphpress.load(g).benchmark()], large, "2 GiB.*'culprit'")
    with pytest.raises(graphpress.InputError, match=r"2 GiB.*'culprit'"):
        transform(large, 'strip_unused_nodes(pin="culprit=1")')
    many = graphs.summed([graphs.placeholder(f"x{i}", [2**24]) for i in range(100)])
    logging.getLogger("graphpress").addHandler(logging.StreamHandler(messages := io.StringIO()))
    for graph_def in (large, graphs.graph_of(*many)):
        transform(graph_def, "fold_constants", verify=True)
    assert len(re.findall("Not checked: .*too large", messages.getvalue())) == 2


def large_results():
    def dilated(x, w):
        rates, none = [10**5] * 2, v1.placeholder(tf.int32, [2, 2])
        y = w.conv(tf.space_to_batch_nd(x, rates, none), 1, padding="VALID")
        return tf.batch_to_space(y, rates, none)

    with pytest.raises(graphpress.InputError, match=r"flat filter .* 2 GiB.*'Conv2D'"):
        transform(build(dilated, [None, None, None, 1]), "flatten_atrous_conv")

    def variables(x, w):
        return x + tf.add_n([v1.Variable(tf.zeros([2**28]), name="culprit") for _ in range(10)])

    save(build(variables, [1]), "in.pb")
    tf.train.Checkpoint().write("checkpoint")
    starts = ",".join(f"culprit{f'_{i}' if i else ''}/Assign" for i in range(10))
    freeze = "freeze_graph --input_graph={} --input_checkpoint=checkpoint --output_graph=out.pb"
    line = f"{freeze} --output_node_names=output --initializer_nodes={starts}"
    assert_commands_refuse([line], "in.pb", "variables .* 2 GiB.*'culprit")


def cycles():
    first = make_node("Identity", "culprit", ["culprit_too"], T=tf.float32)
    second = make_node("Identity", "culprit_too", ["culprit"], T=tf.float32)
    assert_all_refuse(graphs.graph_of(first, second), "'culprit.* depends on itself")


def files_past_protobufs_limits():
    with open("sparse.pb", "wb") as file:
        file.truncate(100 * 10**9)
    assert_commands_refuse(READING + DESCRIBING, "sparse.pb", "sparse.pb is over the 2 GB")
    Path("sparse.pb").unlink()
    for depth in (40, 100_000):
        levels = "attr { key: 'inner' value { func { " * depth + "} } }" * depth
        Path("deep.pbtxt").write_text(f"node {{ name: 'output' op: 'NoOp' {levels} }}")
        assert_commands_refuse(READING + DESCRIBING, "deep.pbtxt", "deep.pbtxt nests .* 100 deep")


def thread_counts():
    lines = ["compare_variants --num_threads={}", "demo --num_threads={}", "roofline --threads={}"]
    assert_commands_refuse([*lines, "compare_speed --threads=1,{}"], 257, "threads.*256")


def test_what_is_past_a_limit_is_refused():
    run_capped(
        declared_sizes,
        a_constant_of_100_gb_is_only_described,
        computed_sizes,
        sizes_computed_in_a_function,
        made_up_inputs,
        large_results,
        cycles,
        files_past_protobufs_limits,
        thread_counts,
    )


def test_benchmark_model_refuses_the_same_graphs():
    """It checks them in C++, with words of its own."""
    cases = {name: graph_def for name, (graph_def, _) in graphs.declaring_too_much().items()}
    cases |= {f"grown {i}": graphs.computing(make) for i, make in enumerate(graphs.GROWING)}
    cases["many nodes"] = v1.GraphDef.FromString(b"\n\0" * 1_000_001)
    too_large = ["constant", "in a function", "in a region", "negative size", "overflow"]
    too_large += ["overflow of none", *(name for name in cases if "grown" in name)]
    words = {
        **dict.fromkeys(too_large, "'culprit': shape"),
        **dict.fromkeys(["constant of 8 GB", "many constants", "strings"], "past 2 GiB"),
        "in a region twice": "'culprit': a region cannot hold another",
        "placeholder": "over 2000000000 elements",
        "negative input": "values below -1",
        "cut short": "Cannot parse tensor",
        "nesting": "Invalid GraphDef",
        "surplus": "lists 9999 values",
        "outputs": "over 1000000 inputs or outputs",
        "recursion": "recursive",
        "mutual recursion": "recursive",
        "doubling calls": "past 1000000 nodes",
        "doubling constants": "past 2 GiB",
        "many nodes": "over 1000000 nodes",
    }
    for name, graph_def in cases.items():
        save(graph_def, "in.pb")
        caps = f"ulimit -d {MEMORY >> 10} -t 20; export TF_NUM_INTRAOP_THREADS=2"
        result = shell(f"{caps} TF_NUM_INTEROP_THREADS=2; benchmark_model --graph=in.pb")
        assert_refused(result, words[name])


IMAGES = inputs(2, 4, 4, 3)


def layers(x, w):
    x = tf.nn.max_pool2d(tf.nn.relu(w.batch_norm(w.conv(x, 4))), 2, 2, "VALID")
    x = tf.reduce_mean(tf.concat([x, x * w(4)], 3), [1, 2])
    return tf.nn.bias_add(tf.matmul(tf.reshape(x, [-1, 8]), w(8, 4)), w(4))


def branches(x, w):
    y = tf.function(lambda x: w.conv(x, 3, 1))(x)
    return tf.cond(tf.reduce_sum(y) > 0, lambda: y * 2, lambda: -y)


def call(graph_def):
    return graphpress.load(graph_def)(IMAGES)


USES = (
    *REWRITES[:3],
    *UTILITIES,
    lambda graph_def: graphpress.load(graph_def).quantize(IMAGES),
    call,
    lambda graph_def: graphpress.load(graph_def).summarize(structure=True),
    lambda graph_def: graphpress.load(graph_def).save("saved"),
    draw,
)


def refusals_of(graph_def):
    """Any other error, or a crash, fails the test."""
    refusals = []
    for use in USES:
        try:
            use(copy.deepcopy(graph_def))
        except graphpress.InputError as error:
            refusals.append(str(error))
    assert not any("\n" in each for each in refusals)
    return refusals


def tensorflow_runs(graph_def):
    try:
        run(graph_def, IMAGES)
    except (ValueError, tf.errors.OpError):
        return False
    return True


def random_damage():
    warnings.simplefilter("ignore")
    shape = (None, *IMAGES.shape[1:])
    originals = [build(layers, shape), *(build(branches, shape, flow=flow) for flow in (1, 2))]
    originals += [quantize(originals[0], IMAGES, regions=each)[0] for each in (True, False)]
    assert not any(map(refusals_of, originals[:3]))
    runnable = 0
    for seed in range(60):
        refusals = refusals_of(graph_def := graphs.damaged(originals[seed % 5], seed))
        if tensorflow_runs(graph_def):
            runnable += 1
            assert all(re.search(REFUSED_THOUGH_RUNNABLE, each) for each in refusals), seed
        else:
            assert_functions_refuse([call], graph_def, ": ")
            # A fault of ours would also end as this catch-all, so it must stay the exception.
            assert sum("seems to have a malformed node" in each for each in refusals) <= 2, seed
    assert 5 <= runnable <= 30


def damage_that_once_crashed():
    def named(graph_def, name):
        bodies = (node for each in graph_def.library.function for node in each.node_def)
        return next(node for node in (*bodies, *graph_def.node) if node.name == name)

    cases = [
        (branches, "mul/y", lambda node: node.attr.pop("value")),
        (branches, "mul/y", lambda node: setattr(node.attr["value"].tensor, "dtype", 9)),
        (branches, "Conv2D", lambda node: setattr(node.attr["data_format"], "i", 1)),
        (layers, "Conv2D/filter", lambda node: node.attr.pop("dtype")),
        (layers, "Conv2D/filter", lambda node: setattr(node.attr["dtype"], "type", 0)),
        (layers, "Conv2D/filter", lambda node: setattr(node, "op", "Switch")),
        (layers, "Conv2D/filter", lambda node: setattr(node.attr["value"].tensor, "dtype", 3)),
    ]
    for network, name, damage in cases:
        damage(named(graph_def := build(network, IMAGES.shape), name))
        assert any("malformed node" in each for each in refusals_of(graph_def)), name
    named(graph_def := build(layers, IMAGES.shape), "Mean").input[0] = "line\nbreak"
    assert "Invalid input line break" in refusals_of(graph_def)[0]
    named(graph_def := build(layers, IMAGES.shape), "Mean").attr["keep_dims"].Clear()
    assert not refusals_of(graph_def)


def test_a_damaged_graph_is_refused_only_if_tensorflow_cannot_run_it():
    run_capped(random_damage, damage_that_once_crashed)


def test_a_result_over_protobufs_limit_is_not_written(monkeypatch):
    monkeypatch.setattr(files, "MAX_GRAPH_BYTES", 4000)
    graph_def = graphs.graph_of(make_constant("weights", np.ones(1000, np.float32)))
    with pytest.raises(graphpress.InputError, match="over the 2 GB"):
        graphpress.load(graph_def).save("out.pb")
    assert not list(Path().iterdir())


def test_a_graph_at_the_limits_is_taken():
    constants = [graphs.repeated(name, [2**28]) for name in "ab"]
    graph_def = graphs.graph_of(graphs.placeholder("wide", [-1, 2 * 10**9]), *constants)
    assert graphpress.load(graph_def).node_count == 5


def test_importing_leaves_the_graph_def_alone():
    graph_def = graphs.graph_of(make_node("Placeholder", "other", dtype=tf.float32))
    before = copy.deepcopy(graph_def)
    assert import_graph(graph_def).get_operation_by_name("other").get_attr("shape").unknown_rank
    assert graph_def == before
