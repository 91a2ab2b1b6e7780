"""Freezes an Estimator. TensorFlow no longer has the class, so any object like one will do."""

import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from graphpress.api.boundary import public
from graphpress.base.errors import InputError
from graphpress.base.scratch import scratch_folder
from graphpress.freeze.freezing import Request, freeze_checkpoint
from graphpress.graph.session import import_graph

v1 = tf.compat.v1

_LOG = logging.getLogger("graphpress")
_PREDICT = "infer"


def get_estimator_graph(estimator: Any, input_fn: Callable[..., Any]) -> tf.Graph:
    """The graph that predicts, with the latest checkpoint's values as constants.

    If `input_fn` gives a dataset, run the graph's `MakeIterator` first.
    """
    context = {"mode": _PREDICT, "config": estimator.config}
    context["params"] = getattr(estimator, "params", {})
    with tf.Graph().as_default() as graph, scratch_folder() as scratch:
        graph.seed = getattr(estimator.config, "tf_random_seed", None)
        features = _features(_call(input_fn, context))
        spec = _call(estimator.model_fn, context | {"features": features, "labels": None})
        if spec.predictions is None:
            raise InputError(f"model_fn gives no predictions: return some in mode {_PREDICT!r}")
        outputs = [each.name for each in tf.nest.flatten(spec.predictions, expand_composites=True)]
        outputs += [each.name for each in graph.get_operations() if each.type == "MakeIterator"]
        saver, checkpoint = _saved_state(estimator, spec, scratch)
        request = Request(outputs, initializers=[v1.local_variables_initializer().name])
        with public():
            frozen = freeze_checkpoint(graph.as_graph_def(), saver.saver_def, checkpoint, request)
    result = import_graph(frozen)
    result.unfrozen_graph = graph  # A generator or a py_func lives only as long as that does.
    return result


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """With those of the arguments that it declares."""
    declared = inspect.signature(function).parameters
    return function(**{name: value for name, value in arguments.items() if name in declared})


def _features(data: Any) -> Any:
    if isinstance(data, tf.data.Dataset):
        data = v1.data.make_initializable_iterator(data).get_next()
    has_labels = isinstance(data, list | tuple) and len(data) == 2
    return data[0] if has_labels else data


def _saved_state(estimator: Any, spec: Any, scratch: Path) -> tuple[tf.compat.v1.train.Saver, str]:
    if v1.global_variables():
        if checkpoint := estimator.latest_checkpoint():
            # A model may bring its own saver, to predict with moving averages.
            own = getattr(getattr(spec, "scaffold", None), "saver", None)
            return own or v1.train.Saver(), str(checkpoint)
        _LOG.warning("The estimator has no checkpoint, so its variables get their initial values")
    v1.train.get_or_create_global_step()  # A saver needs something to save.
    saver = v1.train.Saver()
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        return saver, saver.save(session, str(scratch / "initial"), write_meta_graph=False)
