"""The engines that we are timed against, each with its own default int8 quantization.

For models of text, the manuals of LiteRT and ONNX Runtime advise ranges found at run time.
"""

import contextlib
import importlib.util
import io
import logging
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import tensorflow as tf

from graphpress.base.errors import InstallationError
from graphpress.base.quiet import silenced_stderr
from graphpress.bench.timing import Call
from graphpress.bench.trial import Trial
from graphpress.graph.files import write_graph
from graphpress.graph.nodes import port_name
from graphpress.graph.session import Feeds


class Peer(ABC):
    title: str
    packages: tuple[str, ...]

    def require(self) -> None:
        if not all(importlib.util.find_spec(name.replace("-", "_")) for name in self.packages):
            install = " ".join(self.packages)
            raise InstallationError(f"{self.title} is not installed: run `pip install {install}`")

    def convert(self, trial: Trial, folder: Path) -> Path | None:
        """Returns the quantized model's file, or None for a graph that this peer cannot take."""
        shapes = {name: list(value.shape) for name, value in trial.samples[0].items()}
        write_graph(trial.float_graph, source := folder / "float.pb")
        logging.disable(logging.ERROR)
        try:
            with silenced_stderr(), contextlib.redirect_stdout(io.StringIO()):
                return self._quantize(trial, source, shapes)
        except Exception:  # Converters raise many kinds, some of them private.
            return None
        finally:
            logging.disable(logging.NOTSET)

    def call(self, model: Path, feeds: Feeds, threads: int) -> Call:
        with silenced_stderr(), contextlib.redirect_stdout(io.StringIO()):
            return self._load(model, feeds, threads)

    @abstractmethod
    def _quantize(self, trial: Trial, source: Path, shapes: dict[str, list[int]]) -> Path: ...

    @abstractmethod
    def _load(self, model: Path, feeds: Feeds, threads: int) -> Call: ...


class _LiteRt(Peer):
    title = "LiteRT"
    packages = ("ai-edge-litert",)

    def _quantize(self, trial: Trial, source: Path, shapes: dict[str, list[int]]) -> Path:
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
            str(source), list(shapes), list(trial.outputs), shapes
        )
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if not trial.takes_tokens:
            converter.representative_dataset = lambda: (
                [value.copy() for value in feeds.values()] for feeds in trial.samples
            )
        (model := source.with_suffix(".tflite")).write_bytes(converter.convert())
        return model

    def _load(self, model: Path, feeds: Feeds, threads: int) -> Call:
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(model), num_threads=threads)
        interpreter.allocate_tensors()
        inputs = [detail["index"] for detail in interpreter.get_input_details()]
        outputs = [detail["index"] for detail in interpreter.get_output_details()]

        def call() -> list:
            for index, value in zip(inputs, feeds.values(), strict=True):
                interpreter.set_tensor(index, value)
            interpreter.invoke()
            return [interpreter.get_tensor(index) for index in outputs]

        return call


def _by_port(values: Any) -> dict[str, Any]:
    return {port_name(name): value for name, value in values.items()}


class _OnnxRuntime(Peer):
    title = "ONNX Runtime"
    packages = ("onnxruntime", "tf2onnx")

    def _quantize(self, trial: Trial, source: Path, shapes: dict[str, list[int]]) -> Path:
        import onnxruntime
        import tf2onnx
        from onnxruntime import quantization

        class Samples(quantization.CalibrationDataReader):
            rest = map(_by_port, trial.samples)

            def get_next(self) -> dict[str, Any] | None:
                return next(self.rest, None)

        onnxruntime.disable_telemetry_events()
        plain, model = source.with_suffix(".onnx"), source.with_name("int8.onnx")
        tf2onnx.convert.from_graph_def(
            trial.float_graph,
            input_names=list(_by_port(shapes)),
            output_names=list(map(port_name, trial.outputs)),
            shape_override=_by_port(shapes),
            opset=17,
            output_path=str(plain),
        )
        quantization.quant_pre_process(plain, plain, skip_symbolic_shape=True)
        if trial.takes_tokens:
            quantization.quantize_dynamic(plain, model, per_channel=True, reduce_range=True)
            return model
        unsigned = quantization.QuantType.QUInt8  # Its fast choice on x86.
        quantization.quantize_static(
            plain, model, Samples(), per_channel=True, activation_type=unsigned
        )
        return model

    def _load(self, model: Path, feeds: Feeds, threads: int) -> Call:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session, named = onnxruntime.InferenceSession(model, options), _by_port(feeds)
        return lambda: session.run(None, named)


class _OpenVino(Peer):
    title = "OpenVINO"
    packages = ("openvino", "nncf")

    def _core(self) -> Any:
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # A measurement should send nothing anywhere.
        import openvino

        return openvino.Core()

    def _quantize(self, trial: Trial, source: Path, shapes: dict[str, list[int]]) -> Path:
        network = self._core().read_model(source)
        import nncf
        import openvino

        network.reshape(_by_port(shapes))
        samples = nncf.Dataset(list(map(_by_port, trial.samples)))
        attends = any(op.get_type_name() == "Softmax" for op in network.get_ops())
        kind = nncf.ModelType.TRANSFORMER if attends and trial.takes_tokens else None
        quantized = nncf.quantize(network, samples, subset_size=len(trial.samples), model_type=kind)
        openvino.save_model(quantized, model := source.with_suffix(".xml"), compress_to_fp16=False)
        return model

    def _load(self, model: Path, feeds: Feeds, threads: int) -> Call:
        settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}
        request = self._core().compile_model(model, "CPU", settings).create_infer_request()
        named = _by_port(feeds)
        return lambda: request.infer(named, share_inputs=True)


PEERS = {"litert": _LiteRt(), "onnxruntime": _OnnxRuntime(), "openvino": _OpenVino()}
