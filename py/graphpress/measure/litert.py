"""LiteRT with its default int8 quantization: the peer that we are timed against."""

import importlib.util
import tempfile
from pathlib import Path

import tensorflow as tf

from graphpress.errors import InputError
from graphpress.graph.files import write_graph
from graphpress.graph.session import Feeds
from graphpress.measure.timing import Call
from graphpress.measure.trial import Trial
from graphpress.quiet import silenced_stderr


def require_litert() -> None:
    if not importlib.util.find_spec("ai_edge_litert"):
        raise InputError("LiteRT is not installed: run `pip install ai-edge-litert`")


def convert(trial: Trial) -> bytes | None:
    """Returns None for a graph that LiteRT cannot take."""
    shapes = {name: list(value.shape) for name, value in trial.samples[0].items()}
    with tempfile.TemporaryDirectory() as folder, silenced_stderr():
        write_graph(trial.float_graph, path := Path(folder, "float.pb"))
        try:
            converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
                str(path), list(shapes), list(trial.outputs), shapes
            )
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: (
                [value.copy() for value in feeds.values()] for feeds in trial.samples
            )
            return converter.convert()
        except Exception:  # Its converter raises many kinds, some of them private.
            return None


def litert_call(model: bytes, feeds: Feeds, threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    with silenced_stderr():
        interpreter = Interpreter(model_content=model, num_threads=threads)
        interpreter.allocate_tensors()
    inputs = [detail["index"] for detail in interpreter.get_input_details()]
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def call() -> list:
        for index, value in zip(inputs, feeds.values(), strict=True):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call
