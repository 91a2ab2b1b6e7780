"""Runs one of TensorFlow's own transforms, in a process of its own."""

import re
import signal
import subprocess
from collections.abc import Collection, Mapping
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base import native_files
from graphpress.base.children import tied
from graphpress.base.errors import InputError
from graphpress.base.scratch import scratch_folder
from graphpress.graph.files import write_graph
from graphpress.graph.index import Graph
from graphpress.rewrite.edit import Edit

_IDENTITY_MARK = "_graphpress_name"
_LOG_LINE = re.compile(r"^[EF]\d{4} [^\]]*\] (.*)|: [EF] [^\]]*\] (.*)", re.MULTILINE)


def time_limit(graph_def: GraphDef) -> float:
    """In seconds: many times what any transform needs."""
    return 20 + graph_def.ByteSize() / 1e6 + len(graph_def.node) / 100


def run_native(
    edit: Edit, name: str, arguments: Mapping[str, Any] = {}, hidden: Collection[str] = ()
) -> None:
    """The transform cannot see the ops of the `hidden` nodes, and so leaves them as they are."""
    before = edit.graph
    graph_def = before.to_graph_def()
    for node in graph_def.node:
        if node.name in hidden:
            node.op = "NoOp"
        if node.name in hidden or node.op == "Placeholder":  # Equal ones would be merged.
            node.attr[_IDENTITY_MARK].s = node.name.encode()
    result = _call(graph_def, edit, f"{name}({_spelled(arguments)})")
    for node in result.node:
        node.attr.pop(_IDENTITY_MARK, None)
        if node.name in hidden:
            node.op = before[node.name].op
    after = Graph(result, in_place=True)
    after.require([*edit.inputs, *edit.outputs], "after it, an input or output")
    after.versions, after.functions, after.gradients = (
        before.versions,
        before.functions,
        before.gradients,
    )
    edit.graph = after


def _spelled(arguments: Mapping[str, Any]) -> str:
    pairs = []
    for key, values in arguments.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, str) and '"' in value:
                raise InputError(f"{key} cannot hold a double quote: remove it")
            if value not in (None, ""):
                pairs.append(f'{key}="{str(value).lower() if isinstance(value, bool) else value}"')
    return ", ".join(pairs)


def _call(graph_def: GraphDef, edit: Edit, transform: str) -> GraphDef:
    with scratch_folder() as folder:
        source, target, log = (folder / name for name in ("in.pb", "out.pb", "log"))
        write_graph(graph_def, source)
        command = tied(
            native_files.find("transform/transform"),
            f"--in_graph={source}",
            f"--out_graph={target}",
            f"--inputs={','.join(sorted(edit.fed))}",
            f"--outputs={','.join(sorted(edit.named - edit.fed))}",
            f"--transforms={transform.removesuffix('()')}",
        )
        environment = native_files.tensorflow_environment() | {"TF_CPP_MIN_LOG_LEVEL": "2"}
        limit = time_limit(graph_def)
        try:
            with log.open("wb") as sink:
                status = subprocess.run(
                    command, env=environment, stdout=sink, stderr=sink, timeout=limit
                ).returncode
        except subprocess.TimeoutExpired:
            raise InputError(
                f"TensorFlow's code hung, for {limit:.0f} s: leave this step out"
            ) from None
        if status == 0:
            return GraphDef.FromString(target.read_bytes())
        with log.open(errors="replace") as file:
            logged = _LOG_LINE.search(text := file.read(2**16))
        cause = (logged[1] or logged[2]) if logged else text.strip().rpartition("\n")[2]
        how = f"crashed ({signal.Signals(-status).name})" if status < 0 else "refused"
        raise InputError(f"TensorFlow's code {how}: {cause[:300]}; leave this step out")
