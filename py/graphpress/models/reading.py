"""Reads a model of any form that we know, from a path or from memory."""

import contextlib
import copy
import inspect
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.python.eager import context

from graphpress.base import formats
from graphpress.base.errors import InputError, nearest, refusing_malformed_nodes
from graphpress.base.heap import release_freed_memory
from graphpress.base.scratch import Scratch, explaining_no_room
from graphpress.freeze import causal_lms, freezing, keras_files, sources
from graphpress.freeze.traces import Trace, in_order, traces_of
from graphpress.freeze.updates import Call
from graphpress.graph import forks
from graphpress.graph.files import read_graph, read_message
from graphpress.graph.index import Graph
from graphpress.graph.limits import within_limits
from graphpress.graph.nodes import tensor_name
from graphpress.graph.order import arrange
from graphpress.graph.session import in_one_line, load_needed_ops
from graphpress.models import methods
from graphpress.models.contents import Contents, Part
from graphpress.models.objects import read_objects
from graphpress.models.sharing import split_into_parts
from graphpress.models.signature import DEFAULT, Signature

_NO_CACHE = "cache_length is only for a KerasHub CausalLM: leave it out"


@dataclass(frozen=True)
class Choice:
    """Which of a model is wanted. Inputs and outputs are tensors' names or a signature's keys."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None
    tags: Sequence[str] = ("serve",)
    all_signatures: bool = True
    only_to_describe: bool = False  # That allocates nothing, so a GraphDef may be past the limits.
    cache_length: int | None = None  # For a CausalLM.


def split_names(names: str | Sequence[str]) -> list[str]:
    names = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in names if name.strip()]


def read_model(source: object, choice: Choice) -> Contents:
    # Keras gives its weights only eagerly, and the caller may be building a graph.
    with context.eager_mode():
        contents = _read(source, choice)
    release_freed_memory()
    return contents


def _read(source: object, choice: Choice) -> Contents:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if set(choice.tags) != {"serve"} and not (path and formats.is_saved_model(path)):
        raise InputError("only a SavedModel's folder has tags: leave out --saved_model_tags")
    is_keras_file = path is not None and formats.is_keras(path)
    if choice.cache_length and not (is_keras_file or causal_lms.is_causal_lm(source)):
        raise InputError(_NO_CACHE)
    if path:
        return _read_path(path, choice)
    if isinstance(source, tf.Graph):
        return _bare(source.as_graph_def(), choice)
    if isinstance(source, GraphDef):
        return _bare(copy.deepcopy(source), choice)
    is_keras = keras_files.keras_of(source) and keras_files.declares_its_inputs(source)
    if is_keras or causal_lms.is_causal_lm(source):
        return _read_keras(source, "the Keras model", choice)
    return _read_through_export(source, choice)


def read_main_part(path: Path, outputs: Sequence[str] = ()) -> Part:
    """A GraphDef as it is, or the frozen graph of a model's main signature."""
    return read_model(path, Choice(outputs=split_names(outputs), all_signatures=False)).main


def _read_path(path: Path, choice: Choice) -> Contents:
    if not path.exists() and not formats.is_checkpoint(path):
        raise InputError(f"{path} does not exist: give a GraphDef, a SavedModel or a Keras file")
    if formats.is_saved_model(path):
        return _read_saved_model(path, choice)
    if formats.is_keras(path):
        return _read_keras(keras_files.load(path), str(path), choice)
    if formats.is_checkpoint(path):
        prefix = sources.checkpoint_prefix(str(path))
        meta_graph = read_message(Path(f"{prefix}.meta"), MetaGraphDef)
        request = freezing.Request(choice.outputs, log_level=logging.DEBUG)
        frozen = freezing.freeze_checkpoint(
            meta_graph.graph_def, meta_graph.saver_def, prefix, request
        )
        return _bare(frozen, choice)
    return _bare(read_graph(path), choice)


def _bare(graph_def: GraphDef, choice: Choice) -> Contents:
    if choice.signature not in (None, DEFAULT):
        raise InputError("only a SavedModel has signatures to choose from: leave out --signature")
    if not choice.only_to_describe:
        within_limits(graph_def)
        arrange(graph_def, choice.inputs, choice.outputs)
    return Contents([Part(graph_def, choice.inputs, choice.outputs)])


def _read_keras(model: Any, origin: str, choice: Choice) -> Contents:
    if causal_lms.is_causal_lm(model):
        traced = causal_lms.trace(model, origin, choice.cache_length)
    elif choice.cache_length:
        raise InputError(_NO_CACHE)
    else:
        traced = keras_files.trace(model, origin)
    signatures = _chosen({DEFAULT: Signature(traced.inputs, traced.outputs)}, origin, choice)
    frozen = freezing.freeze_traced(traced, _request(signatures))
    del traced  # It holds two more copies of the weights.
    release_freed_memory()
    return Contents(_parts(frozen, signatures, choice))


def _read_saved_model(path: Path, choice: Choice) -> Contents:
    meta_graph, folder = sources.read_saved_model(path, choice.tags)
    load_needed_ops(meta_graph.graph_def)
    declared, traces = _declared(meta_graph)
    signatures = _chosen(declared, str(folder), choice)
    if choice.all_signatures and all(each.definition for each in signatures.values()):
        with refusing_malformed_nodes():
            methods.add_signatures(
                meta_graph, {x.function for each in traces.values() for x in each}
            )
        declared, traces = _declared(meta_graph)
        signatures |= {name: each for name, each in declared.items() if methods.is_method(name)}
    signatures = _with_duplicates_joined(signatures, traces)
    frozen = freezing.freeze_meta_graph(meta_graph, folder.resolve(), _request(signatures))
    with_assets = folder.resolve() if any(folder.glob("assets*/*")) else None
    contents = Contents(_parts(frozen, signatures, choice), choice.tags, with_assets)
    if not all(each.definition for each in signatures.values()):
        return contents  # The user chose other inputs or outputs.
    objects = read_objects(meta_graph, {name: traces[name] for name in signatures})
    unread = sources.signatures_besides(meta_graph, signatures)
    return replace(contents, objects=objects, unread=unread)


def _declared(meta_graph: MetaGraphDef) -> tuple[dict[str, Signature], dict[str, list[Trace]]]:
    signatures, traces = {}, {}
    for name, definition in sources.signatures(meta_graph).items():
        signature = Signature.of(definition)
        inputs, outputs = in_order(meta_graph, name, signature.inputs, signature.outputs)
        signatures[name] = replace(signature, inputs=inputs, outputs=outputs)
        traces[name] = traces_of(meta_graph, [*inputs.values()], [*outputs.values()])
    return signatures, traces


def _with_duplicates_joined(
    signatures: Mapping[str, Signature], traces: Mapping[str, list[Trace]]
) -> dict[str, Signature]:
    """Signatures that wrap one function, as Keras's two do, get the tensors of the first."""
    firsts: dict[str, Trace] = {}
    places: dict[str, str] = {}
    for trace in (each for name in signatures for each in traces.get(name, [])[1:]):
        first = firsts.setdefault(trace.function, trace)
        pairs = [*trace.inputs, *trace.outputs], [*first.inputs, *first.outputs]
        places |= dict(zip(*pairs, strict=True))
    return {name: each.moved(lambda x: places.get(x, x)) for name, each in signatures.items()}


def _read_through_export(source: Any, choice: Choice) -> Contents:
    """TensorFlow's own export finds the variables, tables and assets of any object."""
    with contextlib.ExitStack() as cleanup:
        with explaining_no_room():
            folder = cleanup.enter_context(Scratch())
            _export(source, str(folder))
        if not choice.outputs and not choice.signature:
            choice = replace(choice, outputs=_result_keys(source))
        contents = _read_saved_model(folder, choice)
        return replace(contents, scratch=cleanup.pop_all()) if contents.folder else contents


def _result_keys(source: Any) -> list[str]:
    """A SavedModel does not keep the order of the dict that a function returns."""
    trace = source.get_concrete_function() if hasattr(source, "get_concrete_function") else source
    results = getattr(trace, "structured_outputs", None)
    is_flat = isinstance(results, dict) and all(isinstance(x, tf.Tensor) for x in results.values())
    return list(results or ()) if is_flat else []


def _export(source: Any, folder: str) -> None:
    cure = "give a path, a GraphDef, a Keras model that was called, or a tf.function's trace"
    forks.require_eager_execution(f"this {type(source).__name__}")
    with in_one_line(f"cannot read a model from this {type(source).__name__} ({cure})"):
        if keras_files.keras_of(source):
            keras_files.export(source, folder)
        elif hasattr(source, "get_concrete_function") or hasattr(source, "structured_outputs"):
            is_traced = hasattr(source, "structured_outputs")
            function = source if is_traced else source.get_concrete_function()
            (owner := tf.Module()).held = list(function.variables)
            tf.saved_model.save(owner, folder, function)
        else:
            tf.saved_model.save(source, folder, _signatures_of(source))


def _signatures_of(module: Any) -> dict[str, Any] | None:
    """TensorFlow gives a module a signature only if it has just one function that could be it."""
    members = {name: inspect.getattr_static(module, name, None) for name in dir(module)}
    functions = {
        name: getattr(module, name)
        for name, member in members.items()
        if isinstance(member, tf.types.experimental.PolymorphicFunction)
        and member.input_signature is not None
        and (name == "__call__" or not name.startswith("_"))
    }
    if len(functions) < 2 or getattr(module, "signatures", None):
        return None
    return {
        DEFAULT if name == "__call__" else name: function
        for name, function in functions.items()
        if function.get_concrete_function().outputs
    }


def _chosen(
    signatures: Mapping[str, Signature], origin: str, choice: Choice
) -> dict[str, Signature]:
    """The main one comes first. Other inputs or outputs than its own make it the only one."""
    if choice.signature is not None and choice.signature not in signatures:
        raise InputError(
            f"{origin} has no signature {choice.signature!r}: set --signature to one of "
            f"{nearest(choice.signature, signatures) or 'none, as it has none'}"
        )
    name = choice.signature or next(iter(signatures), DEFAULT)
    main = signatures.get(name, Signature({}, {}))
    inputs, outputs = _keyed(choice.inputs, main.inputs), _keyed(choice.outputs, main.outputs)
    if not outputs:
        raise InputError(
            f"{origin} has no signature: export it with one, or give --output_node_names"
        )
    if (inputs, outputs) != (main.inputs, main.outputs):
        return {name: Signature(inputs, outputs)}
    main = replace(main, inputs=inputs, outputs=outputs)
    others = {k: v for k, v in signatures.items() if k != name and choice.all_signatures}
    return {name: main} | others


def _keyed(names: Sequence[str], known: Mapping[str, str]) -> dict[str, str]:
    keys = {tensor: key for key, tensor in known.items()}
    tensors = (known.get(name, tensor_name(name)) for name in names)
    return {keys.get(tensor, tensor): tensor for tensor in tensors} or dict(known)


def _request(signatures: Mapping[str, Signature]) -> freezing.Request:
    inputs = [tensor for each in signatures.values() for tensor in each.inputs.values()]
    outputs = [tensor for each in signatures.values() for tensor in each.outputs.values()]
    calls = [Call([*each.outputs.values()], not i) for i, each in enumerate(signatures.values())]
    return freezing.Request(outputs, inputs=inputs, calls=calls, log_level=logging.DEBUG)


def _parts(frozen: GraphDef, signatures: Mapping[str, Signature], choice: Choice) -> list[Part]:
    graph, complete = Graph(frozen, in_place=True), dict(signatures)
    for name, signature in signatures.items():
        # One that the user made up takes what its outputs need, and nothing else.
        if signature.definition is None and (choice.inputs or choice.outputs):
            outputs, fed = signature.outputs.values(), signature.inputs.values()
            needed = graph.ancestors(outputs, fed)
            read = {*outputs, *(edge for each in needed for edge in graph[each].input)}
            inputs = {key: tensor for key, tensor in signature.inputs.items() if tensor in read}
            inputs |= {node.name: node.name for node in graph.placeholders() if node.name in needed}
            complete[name] = replace(signature, inputs=inputs)
    return split_into_parts(graph, complete)
