"""A float graph beside its 8-bit form, with an input to time them on."""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.base.errors import InputError
from graphpress.bench.networks import OUTPUT, Model
from graphpress.bench.timing import Call, tensorflow_call
from graphpress.data.samples import Samples
from graphpress.graph import engine, op_libraries
from graphpress.graph.limits import check_total, least_bytes
from graphpress.graph.session import Feeds, TensorSpec, import_graph
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options
from graphpress.quantize.summary import Summary

# Peers are calibrated from memory. Their speed does not depend on how many samples they see.
_KEPT_SAMPLES = 8


def timing_samples(job: Job, samples: Samples | None) -> list[Feeds]:
    """The first few samples, or without any, random ones."""
    if samples:
        return list(itertools.islice(samples, _KEPT_SAMPLES))
    specs = {node.name: job.specs[node.name] for node in job.graph.placeholders()}
    random, cure = np.random.default_rng(0), "give --calibration_data"
    _check_size(specs, _KEPT_SAMPLES, cure)
    return [random_feeds(specs, random, cure) for _ in range(_KEPT_SAMPLES)]


def random_feeds(specs: Mapping[str, TensorSpec], random: np.random.Generator, cure: str) -> Feeds:
    """A batch of one."""
    _check_size(specs, 1, cure)
    feeds = {}
    for name, (dtype, shape) in specs.items():
        if dtype != tf.float32 or not shape or None in shape[1:]:
            raise InputError(f"input {name!r} is not float32 of a fixed shape: {cure}")
        feeds[name] = random.random([size or 1 for size in shape], np.float32)
    return feeds


def _check_size(specs: Mapping[str, TensorSpec], calls: int, cure: str) -> None:
    sizes = {name: calls * least_bytes(*spec) for name, spec in specs.items()}
    check_total(sizes, "random inputs", cure)


@dataclass
class Trial:
    float_graph: GraphDef
    int8_graph: GraphDef
    outputs: Sequence[str]
    samples: list[Feeds]
    summary: Summary

    @staticmethod
    def of_job(job: Job, samples: Samples | None, max_error: float | None = None) -> "Trial":
        """Without samples, ranges are found at run time, and the inputs are random."""
        kept = timing_samples(job, samples)
        int8_graph, summary = job.run(Options(max_error=max_error), samples)
        return Trial(job.graph.to_graph_def(), int8_graph, job.outputs, kept, summary)

    @staticmethod
    def of_model(model: Model) -> "Trial":
        # With random weights, tuning would only change what is timed.
        max_error = None if model.is_trained else math.inf
        job = Job(model.graph_def, [OUTPUT])
        return Trial.of_job(job, Samples(model.calibration, job.graph, job.outputs), max_error)

    @property
    def takes_tokens(self) -> bool:
        return any(value.dtype in (np.int32, np.int64) for value in self.samples[0].values())

    def calls(self, threads: int) -> dict[str, Call]:
        op_libraries.load_all()
        graphs = {"float": self.float_graph, "8-bit": self.int8_graph}
        return {
            name: tensorflow_call(import_graph(graph_def), self.samples[0], self.outputs, threads)
            for name, graph_def in graphs.items()
        }

    def engine_calls(self, threads: int) -> dict[str, Call]:
        feeds = self.samples[0]
        graphs = {"engine float": self.float_graph, "engine 8-bit": self.int8_graph}
        return {
            name: functools.partial(
                engine.Model(graph_def, list(feeds), self.outputs, threads), *feeds.values()
            )
            for name, graph_def in graphs.items()
        }
