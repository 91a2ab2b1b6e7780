"""A graph as a Python function, without the cost of Session.run."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from graphpress.api.boundary import public
from graphpress.api.memory import Access, Memory
from graphpress.base.errors import InputError
from graphpress.bench.timing import fast_session, median_milliseconds, session_callable
from graphpress.bench.trial import random_feeds
from graphpress.graph import forks
from graphpress.graph.carried_state import has_state, is_unfrozen
from graphpress.graph.index import Graph
from graphpress.graph.library import prune_library
from graphpress.graph.nodes import make_node, port_name, port_of
from graphpress.graph.session import (
    TensorSpec,
    clear_annotations,
    clear_devices,
    import_graph,
    in_one_line,
    thread_count,
)
from graphpress.graph.signatures import output_types
from graphpress.models.signature import Signature
from graphpress.runtime.arguments import cast, in_order

_BENCHMARK_ROUNDS = 5


class Function:
    """Takes arrays by position or by name. Gives an array, or a dict if there are several outputs.

    Any number of threads may call it at once. If it carries state, they take turns. `inputs` and
    `outputs` describe its tensors, and `graph` and `session` are TensorFlow's own.
    """

    def __init__(
        self, graph: Graph, signature: Signature, use_xla: bool, memory: Memory | None = None
    ) -> None:
        """Not for callers: use `graphpress.load_graph` or `Model.function`."""
        feeds, fetches = list(signature.inputs.values()), _fetchable(graph, signature)
        self._access, self._memory = Access(graph) if has_state(graph) else None, memory or Memory()
        self.graph: tf.Graph = import_graph(graph_def := graph.to_graph_def())
        self.inputs, self.outputs = map(self._specs, (signature.inputs, fetches))
        self._slots = [_Slot(name, spec) for name, spec in self.inputs.items()]
        self._ends, self._compiled = (feeds, list(fetches.values())), forks.xla_node(graph_def)
        self._threads = thread_count()
        self._open(use_xla)

    def _open(self, use_xla: bool = False) -> None:
        """A forked process needs a session of its own, and does without XLA."""
        forks.refuse_xla(self._compiled)
        session = fast_session(self.graph, self._threads, use_xla and not forks.generation)
        with in_one_line("TensorFlow cannot run the graph"):
            run = session_callable(session, *self._ends)
        if self._access:
            run = functools.partial(self._memory.call, self._access, session, run)
        self._session, self._run, self._generation = session, run, forks.generation

    @property
    def session(self) -> tf.compat.v1.Session:
        if self._generation != forks.generation:
            self._open()
        return self._session

    def reset_state(self) -> None:
        """Sets the state that the model carries between calls back to what it was loaded with."""
        self._memory.reset()

    def _specs(self, tensors: Mapping[str, str]) -> dict[str, tf.TensorSpec]:
        found = {key: self.graph.get_tensor_by_name(port_name(x)) for key, x in tensors.items()}
        return {key: tf.TensorSpec(x.shape, x.dtype, x.op.name) for key, x in found.items()}

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        arrays = in_order(self.inputs, arrays, named)
        values = [slot.convert(array) for slot, array in zip(self._slots, arrays, strict=True)]
        if self._generation != forks.generation:
            self._open()
        try:
            results = self._run(*values)
        except (tf.errors.OpError, TypeError):
            shapes = ", ".join(str(list(value.shape)) for value in values)
            with in_one_line(f"the graph does not run on inputs of shape {shapes}"):
                raise
        # TensorFlow's array may be the input itself, another output, or a constant of the graph.
        results = [each.copy() if type(each) is np.ndarray else each for each in results]
        return results[0] if len(results) == 1 else dict(zip(self.outputs, results, strict=True))

    @public()
    def benchmark(self, /, *arrays: Any, **named: Any) -> float:
        """The median milliseconds of a call on these inputs, or else on a random batch of one."""
        if not arrays and not named:
            specs = {name: TensorSpec.of(spec) for name, spec in self.inputs.items()}
            named = dict(random_feeds(specs, np.random.default_rng(0), "give the inputs to time"))
        call = functools.partial(self, *arrays, **named)
        with self._memory.unchanged() if self._access else contextlib.nullcontext():
            return median_milliseconds({"": call}, _BENCHMARK_ROUNDS)[""]

    def __repr__(self) -> str:
        return f"<graphpress.Function {spelled(self.inputs)} -> {spelled(self.outputs)}>"


def spelled(specs: Mapping[str, tf.TensorSpec]) -> str:
    return ", ".join(f"{name}: {x.dtype.name}{x.shape}" for name, x in specs.items())


def _fetchable(graph: Graph, signature: Signature) -> dict[str, str]:
    """Leaves what the call needs. A session fetches no tensor twice, and none that it is fed."""
    graph.prune([*signature.inputs.values(), *signature.outputs.values()])
    clear_annotations(graph, graph.nodes.values())
    clear_devices(graph)
    prune_library(graph)
    for name in graph.ancestors(signature.outputs.values(), signature.inputs.values()):
        if is_unfrozen(graph[name]):
            raise InputError(f"node {name!r} is a variable: call freeze(checkpoint) first")
    fetches: dict[str, str] = {}
    for key, tensor in signature.outputs.items():
        if tensor in (*signature.inputs.values(), *fetches.values()):
            dtype = tf.as_dtype(output_types(graph[tensor], graph.functions)[port_of(tensor)])
            tensor = graph.put(make_node("Identity", graph.free_name(tensor), [tensor], T=dtype))
        fetches[key] = tensor
    return fetches


class _Slot:
    """Checks the value given for one input, since the session itself would take any shape."""

    def __init__(self, name: str, spec: tf.TensorSpec) -> None:
        self._name, self._spec = name, spec
        self._dtype = np.dtype(spec.dtype.as_numpy_dtype)
        self._checked_shape: tuple[int, ...] | None = None

    def convert(self, value: Any) -> np.ndarray:
        if type(value) is not np.ndarray or value.dtype != self._dtype:
            value = self._cast(value)
        if value.shape != self._checked_shape:
            if not self._spec.shape.is_compatible_with(value.shape):
                raise InputError(
                    f"the input {self._name!r} has shape {self._spec.shape}, not {value.shape}: "
                    "reshape it, and include the batch axis"
                )
            self._checked_shape = value.shape
        return np.asarray(value, order="C")

    def _cast(self, value: Any) -> np.ndarray:
        dtype = self._spec.dtype
        plain = self._dtype[0] if dtype.is_quantized else self._dtype
        if dtype == tf.string:
            with contextlib.suppress(TypeError, ValueError, NotImplementedError):
                return np.asarray(value, object)
        elif (array := cast(value, plain)) is not None:
            return array.view(self._dtype)
        raise InputError(
            f"the input {self._name!r} is {dtype.name}, which cannot hold what was given: "
            "give an array of that type, outside any tf.function"
        )
