"""Has XLA turn a graph into a header and object files."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.tf2xla_pb2 import Config, TensorId

from graphpress.aot import linking, wrapper
from graphpress.aot.header import repaired
from graphpress.aot.interface import Interface
from graphpress.aot.options import Options
from graphpress.base.children import tied
from graphpress.base.errors import InputError, InstallationError
from graphpress.base.scratch import scratch_folder
from graphpress.graph.nodes import node_name, port_of

_XLA_FLAGS = (
    # Otherwise XLA emits calls that its header cannot express, or that the wheel has no source for.
    "--xla_cpu_multi_thread_eigen=false --xla_cpu_experimental_ynn_fusion_type= "
    # A cast to a narrower type must round, as it does in TensorFlow.
    "--xla_allow_excess_precision=false"
)
# The runtime of earlier wheels needs more of Abseil than our stand-ins give.
_OLDEST_TENSORFLOW = (2, 22)
_CURE = "cut it off with --inputs or --outputs"


class Compiled(NamedTuple):
    header: str
    kernels: str
    code: bytes
    weights: bytes
    types: dict[str, str]  # By the method that gives each buffer, such as "f32[1,10]".


def check_tensorflow() -> None:
    if tuple(map(int, tf.__version__.split(".")[:2])) < _OLDEST_TENSORFLOW:
        oldest = ".".join(map(str, _OLDEST_TENSORFLOW))
        raise InstallationError(
            f"compile_graph needs TensorFlow {oldest}, and this is {tf.__version__}: "
            f"run `pip install 'tensorflow=={oldest}.*'`"
        )


def compile_with_xla(interface: Interface, options: Options) -> Compiled:
    with scratch_folder() as folder:
        (folder / "graph.pb").write_bytes(interface.graph.to_graph_def().SerializeToString())
        (folder / "config.pb").write_bytes(_config(interface).SerializeToString())
        files = {
            "graph": "graph.pb",
            "config": "config.pb",
            "out_header": "header.h",
            "out_function_object": "code.o",
            "out_constant_buffers_object": "weights.o",
            "out_metadata_object": "unused.o",
        }
        arguments = {key: str(folder / name) for key, name in files.items()} | {
            "cpp_class": wrapper.xla_class(options.cpp_class),
            "entry_point": options.cpp_class.replace("::", "__"),  # For the include guard.
            "target_triple": "x86_64-pc-linux",
            "target_cpu": options.target_cpu,
            "gen_name_to_index": True,
        }
        script = Path(__file__).with_name("tfcompile.py")
        result = subprocess.run(
            tied(sys.executable, "-P", script, json.dumps(arguments)),
            env=os.environ | {"XLA_FLAGS": _XLA_FLAGS},
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise InputError(_refusal(result))
        header = repaired((folder / "header.h").read_text())
        return Compiled(
            wrapper.declaration(options.cpp_class, header),
            linking.kernels_source(options.cpp_class, header),
            (folder / "code.o").read_bytes(),
            (folder / "weights.o").read_bytes(),
            _fixed_types(header, interface),
        )


def _config(interface: Interface) -> Config:
    config = Config()
    for name, tensor in interface.inputs.items():
        shape = interface.graph[tensor].attr["shape"].shape
        config.feed.add(name=name, id=TensorId(node_name=tensor), shape=shape)
    for name, tensor in interface.outputs.items():
        place = TensorId(node_name=node_name(tensor), output_index=port_of(tensor))
        config.fetch.add(name=name, id=place)
    return config


def _fixed_types(header: str, interface: Interface) -> dict[str, str]:
    """XLA pads a result of open size to its bound, and the class would not say how much is real."""
    (signature,) = re.findall(r"The logical function signature is:\n(.*)", header)
    methods = [f"arg_{name}_data()" for name in interface.inputs]
    methods += [f"result_{name}_data()" for name in interface.outputs]
    types = dict(zip(methods, re.findall(r"\w+\[.*?\]", signature), strict=True))
    for name, tensor in interface.outputs.items():
        if "<=" in types[f"result_{name}_data()"]:
            raise InputError(
                f"the size of the output {tensor!r} depends on the inputs' values, and a compiled "
                "graph's sizes are fixed: name an earlier tensor with --outputs"
            )
    return types


def _refusal(result: subprocess.CompletedProcess[str]) -> str:
    if not (message := result.stdout.strip()):
        fatal = re.findall(r"^F\d.*?\] (.*)", result.stderr, re.MULTILINE)
        cause = (fatal or result.stderr.strip().splitlines() or ["no message"])[-1]
        return (
            f"XLA stopped with status {result.returncode} ({cause[:300]}): "
            "compile a part of the graph, with --inputs or --outputs"
        )
    if lacking := re.search(r"No registered '(\w+)' OpKernel.*?\{\{node (.*?)\}\}", message):
        return f"XLA cannot compile node {lacking[2]!r}, of op {lacking[1]}: {_CURE}"
    node = re.search(r"\[\[(?:\{\{node )?(.*?)(?:\}\})?\]\]", message)
    place = f"node {node[1]!r}" if node else "a part of the graph"
    return f"XLA cannot compile {place} ({message.splitlines()[0].rstrip('. ')[:300]}): {_CURE}"
