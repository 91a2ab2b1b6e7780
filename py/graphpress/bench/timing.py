"""Times several engines on one input, in turns, so that a noisy machine is fair to all."""

import functools
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from graphpress.graph import forks
from graphpress.graph.nodes import port_name
from graphpress.graph.session import Feeds

Call = Callable[[], Any]

_TURN_SECONDS = 0.25
_SETTLE_SECONDS = 0.1  # For the last engine's threads to stop spinning.


def fast_session(graph: tf.Graph, threads: int, use_xla: bool = False) -> tf.compat.v1.Session:
    """TensorFlow sizes its own pool once, so all calls in a process should use one thread count."""
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads,
        inter_op_parallelism_threads=-1,
        device_count={"GPU": 0},
    )
    if use_xla:
        options = config.graph_options
        options.optimizer_options.global_jit_level = tf.compat.v1.OptimizerOptions.ON_1
        options.optimizer_options.cpu_global_jit = True  # The level alone is for GPUs.
        # XLA does not know the fused ops that this pass would make.
        options.rewrite_options.remapping = options.rewrite_options.OFF
    return forks.new_session(graph, config)


def session_callable(
    session: tf.compat.v1.Session, feeds: Iterable[str], fetches: Iterable[str]
) -> Callable[..., list[np.ndarray]]:
    """Avoids Session.run, which adds 0.1 ms or more to each call. The result checks nothing."""
    options = CallableOptions(feed=map(port_name, feeds), fetch=map(port_name, fetches))
    return session._make_callable_from_options(options)


def tensorflow_call(graph: tf.Graph, feeds: Feeds, outputs: Sequence[str], threads: int) -> Call:
    run = session_callable(fast_session(graph, threads), feeds, outputs)
    return functools.partial(run, *(np.array(value, order="C") for value in feeds.values()))


def median_milliseconds(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_SETTLE_SECONDS)
            call()
            seconds = []
            end = time.perf_counter() + _TURN_SECONDS
            while (start := time.perf_counter()) < end:
                call()
                seconds.append(time.perf_counter() - start)
            turns[name].append(statistics.median(seconds))
    return {name: 1000 * statistics.median(medians) for name, medians in turns.items()}
