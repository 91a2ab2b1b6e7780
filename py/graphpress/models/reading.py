"""Reads a model of any form that we know, from a path or from memory."""

import contextlib
import copy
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

from graphpress import formats
from graphpress.errors import InputError, nearest
from graphpress.freeze import freezing, keras_files, sources
from graphpress.graph.files import read_graph, read_message
from graphpress.graph.index import Graph
from graphpress.graph.limits import within_limits
from graphpress.graph.nodes import tensor_name
from graphpress.graph.session import in_one_line
from graphpress.models.contents import Contents, Part
from graphpress.models.sharing import split_into_parts
from graphpress.models.signature import DEFAULT, Signature
from graphpress.scratch import Scratch, explaining_no_room


@dataclass(frozen=True)
class Choice:
    """Which of a model is wanted. Inputs and outputs are tensors' names or a signature's keys."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None
    tags: Sequence[str] = ("serve",)
    all_signatures: bool = True
    only_to_describe: bool = False  # That allocates nothing, so a GraphDef may be past the limits.


def split_names(names: str | Sequence[str]) -> list[str]:
    names = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in names if name.strip()]


def read_model(source: object, choice: Choice) -> Contents:
    # Keras gives its weights only eagerly, and the caller may be building a graph.
    with context.eager_mode():
        return _read(source, choice)


def _read(source: object, choice: Choice) -> Contents:
    if isinstance(source, str | os.PathLike):
        return _read_path(Path(source).expanduser(), choice)
    if isinstance(source, tf.Graph):
        return _bare(source.as_graph_def(), choice)
    if isinstance(source, GraphDef):
        return _bare(copy.deepcopy(source), choice)
    if isinstance(source, tf.keras.Model) and keras_files.declares_its_inputs(source):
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
    return Contents([Part(graph_def, choice.inputs, choice.outputs)])


def _read_keras(model: Any, origin: str, choice: Choice) -> Contents:
    traced = keras_files.trace(model, origin)
    signatures = _chosen({DEFAULT: Signature(traced.inputs, traced.outputs)}, origin, choice)
    frozen = freezing.freeze_traced(traced, _request(signatures))
    return Contents(_parts(frozen, signatures, choice))


def _read_saved_model(path: Path, choice: Choice) -> Contents:
    meta_graph, folder = sources.read_saved_model(path, choice.tags)
    definitions = sources.signatures(meta_graph)
    signatures = {name: Signature.of(each) for name, each in definitions.items()}
    signatures = _chosen(signatures, str(folder), choice)
    frozen = freezing.freeze_meta_graph(meta_graph, folder.resolve(), _request(signatures))
    with_assets = folder.resolve() if any(folder.glob("assets*/*")) else None
    return Contents(_parts(frozen, signatures, choice), choice.tags, with_assets)


def _read_through_export(source: Any, choice: Choice) -> Contents:
    """TensorFlow's own export finds the variables, tables and assets of any object."""
    with contextlib.ExitStack() as cleanup:
        with explaining_no_room():
            folder = cleanup.enter_context(Scratch())
            _export(source, str(folder))
        contents = _read_saved_model(folder, choice)
        return replace(contents, scratch=cleanup.pop_all()) if contents.folder else contents


def _export(source: Any, folder: str) -> None:
    cure = "give a path, a GraphDef, a Keras model that was called, or a tf.function's trace"
    with in_one_line(f"cannot read a model from this {type(source).__name__} ({cure})"):
        if isinstance(source, tf.keras.Model):
            source.export(folder, verbose=False)
        elif hasattr(source, "get_concrete_function") or hasattr(source, "structured_outputs"):
            is_traced = hasattr(source, "structured_outputs")
            function = source if is_traced else source.get_concrete_function()
            (owner := tf.Module()).held = list(function.variables)
            tf.saved_model.save(owner, folder, function)
        else:
            tf.saved_model.save(source, folder)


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
    return freezing.Request(outputs, inputs=inputs, log_level=logging.DEBUG)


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
