"""Times several engines on one input, in turns, so that a noisy machine is fair to all."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from graphpress.graph.nodes import port_name
from graphpress.graph.session import Feeds

Call = Callable[[], Any]

_TURN_SECONDS = 0.25
_SETTLE_SECONDS = 0.1  # For the last engine's threads to stop spinning.


def tensorflow_call(graph: tf.Graph, feeds: Feeds, outputs: Sequence[str], threads: int) -> Call:
    """TensorFlow sizes its own pool once, so all calls in a process should use one thread count."""
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=threads,
        inter_op_parallelism_threads=-1,
        device_count={"GPU": 0},
    )
    session = tf.compat.v1.Session(graph=graph, config=config)
    # Session.run would add a tenth of a millisecond or more to each call.
    options = CallableOptions(feed=map(port_name, feeds), fetch=map(port_name, outputs))
    run = session._make_callable_from_options(options)
    values = [np.array(value, order="C") for value in feeds.values()]
    return lambda _keep_open=session: run(*values)  # type: ignore[misc]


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
