"""A model, and what can be done with it."""

import copy
import functools
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.api import parts
from graphpress.api.boundary import public
from graphpress.api.function import Function
from graphpress.api.memory import Memory
from graphpress.base.errors import InputError, nearest
from graphpress.base.formats import KERAS_SUFFIXES
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import write_file
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Source
from graphpress.describe import summary
from graphpress.freeze.freezing import Request, freeze_checkpoint
from graphpress.graph.files import byte_size, write_graph
from graphpress.graph.index import Graph
from graphpress.graph.nodes import port_name
from graphpress.models.contents import Contents
from graphpress.models.saved_model import write_saved_model
from graphpress.models.signature import Signature
from graphpress.quantize.plan.options import Options
from graphpress.report.report import render_report
from graphpress.transform import grammar
from graphpress.transform.runner import Checking

if TYPE_CHECKING:
    import graphviz

PathLike = str | os.PathLike[str]
Format = Literal["saved_model", "graph_def", "text"]

_FORMATS_BY_SUFFIX: dict[str, Format] = {".pb": "graph_def", ".pbtxt": "text"}
_FOREIGN_SUFFIXES = (*KERAS_SUFFIXES, ".onnx", ".tflite")
_LOG = logging.getLogger("graphpress")


class Model:
    """A graph with its signatures. It never changes: each step returns another."""

    def __init__(self, contents: Contents, files: InputFiles | None = None) -> None:
        """Not for callers: use `graphpress.load`."""
        self._contents, self._files = contents, files or InputFiles()
        self._memory = Memory()

    @property
    def graph_def(self) -> GraphDef:
        """A copy of the graph that serves the main signature."""
        return copy.deepcopy(self._contents.main.graph_def)

    @property
    def signatures(self) -> list[str]:
        """The main one is first."""
        return self._contents.signatures()

    @property
    def inputs(self) -> dict[str, str]:
        """The main signature's tensors, by key."""
        return {key: port_name(x) for key, x in self._signature(None)[1].inputs.items()}

    @property
    def outputs(self) -> dict[str, str]:
        return {key: port_name(x) for key, x in self._signature(None)[1].outputs.items()}

    @property
    def node_count(self) -> int:
        return len(self._contents.main.graph_def.node)

    @property
    def size(self) -> int:
        """The bytes of `graph_def` as a file."""
        return byte_size(self._contents.main.graph_def)

    @public()
    def freeze(self, checkpoint: PathLike) -> "Model":
        """Gives a GraphDef's variables a checkpoint's values. `load` freezes all other forms."""
        main = self._contents.main
        request = Request(main.outputs, inputs=main.inputs)
        frozen = freeze_checkpoint(main.graph_def, None, os.fspath(checkpoint), request)
        files = self._files.with_model_kept().plus(checkpoint)
        return Model(replace(self._contents, parts=[main.rewritten(frozen)]), files)

    @public()
    def optimize(
        self,
        *,
        pins: Mapping[str, bool | float] | Sequence[str] = (),
        input_types: Sequence[int] = (1,),
        toco_compatible: bool = False,
        verify: bool = True,
        verify_data: PathLike | None = None,
    ) -> "Model":
        """Removes the training parts and folds the rest, as optimize_for_inference does."""
        if isinstance(pins, Mapping):
            pins = [f"{name}={value}" for name, value in pins.items()]
        checking = _checking(verify, verify_data)
        contents = parts.optimize(self._contents, pins, input_types, toco_compatible, checking)
        return Model(contents, self._files.plus(verify_data))

    @public()
    def transform(
        self,
        transforms: str | Sequence[str],
        *,
        verify: bool = True,
        verify_data: PathLike | None = None,
        max_error: float | None = None,
    ) -> "Model":
        """Runs a pipeline such as "strip_unused_nodes fold_constants", as transform_graph does."""
        steps = grammar.parse(transforms if isinstance(transforms, str) else " ".join(transforms))
        checking = replace(_checking(verify, verify_data), max_error=max_error)
        contents = parts.transform(self._contents, steps, checking)
        return Model(contents, parts.files_of_steps(self._files, steps).plus(verify_data))

    @public()
    def quantize(
        self,
        calibration_data: Source | None = None,
        *,
        signature_data: Mapping[str, Source] = {},
        mode: str = "eightbit",
        weight_bits: int = 8,
        portable: bool = False,
        calibration: str = "auto",
        effort: str = "normal",
        max_error: float | None = None,
        max_accuracy_drop: float | None = None,
        labels: PathLike | Sequence[int] | np.ndarray | None = None,
        keep_float: str = "",
        plan: PathLike | None = None,
        image_mean: float | Sequence[float] | None = None,
        image_scale: float | Sequence[float] | None = None,
        image_bgr: bool = False,
        input_range: tuple[float, float] | None = None,
        fallback_range: tuple[float, float] | None = None,
        bitdepth: int = 8,
        regions: bool = True,
        strip_redundant_quantization: bool = True,
    ) -> "QuantizedModel":
        """As quantize_graph does, whose flags these arguments are.

        The data is an array, a dict of arrays, a dataset, an iterable, or the path of any that the
        command takes.
        """
        options = Options(
            *(mode, bitdepth, input_range, fallback_range, strip_redundant_quantization, regions),
            *(calibration, effort, keep_float, _path(plan), max_error, max_accuracy_drop),
            labels=_path(labels)
            if isinstance(labels, str | os.PathLike | None)
            else np.asarray(labels),
            portable=portable,
            weight_bits=weight_bits,
        )
        images = ImageOptions.of(image_mean, image_scale, image_bgr)
        contents, record = parts.quantize(
            self._contents, options, calibration_data, signature_data, images
        )
        files = self._files.with_model_kept().plus(
            calibration_data, *signature_data.values(), labels, plan
        )
        return QuantizedModel(contents, files, record)

    @public()
    def summarize(self, *, structure: bool = False, path: PathLike = "graph.pb") -> str:
        """The text of summarize_graph. `path` stands in the command at its end."""
        return summary.as_text(self._contents.main.graph(), os.fspath(path), structure)

    @public()
    def draw(self, *, max_boxes: int = 80, scope: str = "") -> "graphviz.Digraph":
        """The picture of graph_to_dot. Jupyter shows it inline."""
        from graphpress.describe import picture  # It needs an extra.

        return picture.draw(Graph(self._contents.main.graph_def), max_boxes, scope)

    @public()
    def function(self, signature: str | None = None, *, use_xla: bool = False) -> Function:
        """A fast callable of a signature, or else of the main one."""
        graph_def, chosen = self._signature(signature)
        return Function(Graph(graph_def), chosen, use_xla, self._memory)

    def reset_state(self) -> None:
        """Sets the state that the model carries between calls back to what it was loaded with."""
        self._memory.reset()

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Calls the main signature's `Function`, which the first call makes."""
        return self._main_function(*arrays, **named)

    def benchmark(self, /, *arrays: Any, **named: Any) -> float:
        """The median milliseconds of a call on these inputs, or else on a random batch of one."""
        return self._main_function.benchmark(*arrays, **named)

    @public()
    def save(self, path: PathLike, format: Format | None = None) -> None:
        """A .pb or .pbtxt file is a GraphDef, and any other path a SavedModel's folder."""
        target = self._target(path)
        if not format and target.suffix.lower() in _FOREIGN_SUFFIXES:
            raise InputError(f"cannot write {target.suffix} files: name a .pb file or a folder")
        match format or _FORMATS_BY_SUFFIX.get(target.suffix.lower(), "saved_model"):
            case "saved_model":
                write_saved_model(self._contents, target)
            case "graph_def" | "text" as form:
                self._contents.check_self_contained()
                write_graph(self._contents.main.graph_def, target, as_text=form == "text")
                if self._contents.main.signatures:  # The file has no place for its keys.
                    _LOG.info(f"In {target}, feed {self.inputs} and fetch {self.outputs}")
                if lost := self._contents.other_signatures():
                    _LOG.warning(f"{target} lacks the signatures {lost}: a SavedModel keeps them")
            case _:
                raise InputError(
                    f"format={format!r} is unknown: use saved_model, graph_def or text"
                )

    def __repr__(self) -> str:
        return (
            f"<graphpress.{type(self).__name__} of {self.node_count:,} nodes, {self.size:,} bytes>"
        )

    def _target(self, path: PathLike) -> Path:
        self._files.check_spared(target := Path(path).expanduser())
        return target

    @functools.cached_property
    def _main_function(self) -> Function:
        return self.function()

    @public()
    def _signature(self, name: str | None) -> tuple[GraphDef, Signature]:
        for part in self._contents.parts:
            for key, signature in part.declared().items():
                if name in (key, None):
                    return part.graph_def, signature
        raise InputError(
            f"the model has no signature {name!r}: use {nearest(name or '', self.signatures)}"
        )


class QuantizedModel(Model):
    """What `Model.quantize` returns. It holds on to the float graph, for the report."""

    def __init__(self, contents: Contents, files: InputFiles, record: parts.Record) -> None:
        super().__init__(contents, files)
        self._record = record

    @property
    def result(self) -> str:
        """What quantize_graph prints: the size, what stayed float and why, and the error."""
        return str(self._record.outcome.summary)

    @public()
    def save_plan(self, path: PathLike) -> None:
        """As JSON, which people can edit and give to `quantize` as its `plan`."""
        if not self._record.outcome.plan:
            raise InputError("only --mode=eightbit has a plan")
        write_file([self._record.outcome.plan.encode()], self._target(path))

    @public()
    def save_report(self, path: PathLike) -> None:
        """An HTML page with each layer's error and time."""
        outcome, outputs, samples = self._record
        floats = outcome.reference.to_graph_def(), outcome.source.to_graph_def()
        page = render_report(*floats, self.graph_def, outputs, samples, outcome.summary)
        write_file([page.encode()], self._target(path))


def _checking(verify: bool, data: PathLike | None) -> Checking:
    if data and not verify:
        raise InputError("--verify_data has no use with --verify=false: leave one out")
    return Checking(verify, _path(data))


def _path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()
