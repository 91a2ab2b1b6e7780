"""Traces one step of a KerasHub CausalLM: some tokens in, and the next one's logits out."""

import inspect
import math
from typing import Any

import tensorflow as tf

from graphpress.base.errors import InputError
from graphpress.freeze import keras_files
from graphpress.freeze.keras_files import Traced
from graphpress.graph.limits import TOO_MANY_WEIGHTS, check_total
from graphpress.graph.session import in_one_line

DEFAULT_CACHE_LENGTH = 512


def is_causal_lm(model: object) -> bool:
    has_steps = all(hasattr(model, name) for name in ("call_with_cache", "_build_cache"))
    return has_steps and bool(keras_files.keras_of(model))


def trace(model: Any, origin: str, cache_length: int | None) -> Traced:
    """It takes token_ids, cache and index, and gives logits and new_cache."""
    sizes = {x.path: math.prod(x.shape) * tf.as_dtype(x.dtype).size for x in model.weights}
    check_total(sizes, f"the weights of {origin}", TOO_MANY_WEIGHTS)
    longest = getattr(model.backbone, "max_sequence_length", None)
    length = cache_length or min(DEFAULT_CACHE_LENGTH, longest or DEFAULT_CACHE_LENGTH)
    if longest and length > longest:
        raise InputError(f"cache_length={length} is past the {longest} tokens that {origin} takes")
    with in_one_line(f"{origin} has no step that takes only tokens, a cache and an index"):
        empty = _empty_cache(model, length)
        parts = tf.nest.flatten(empty)
        keys = ["cache"] if len(parts) == 1 else [f"cache_{i}" for i in range(len(parts))]
        inputs = {
            "token_ids": tf.TensorSpec([None, None], tf.int32),
            **{
                k: tf.TensorSpec([None, *x.shape[1:]], x.dtype)
                for k, x in zip(keys, parts, strict=True)
            },
            "index": tf.TensorSpec([], tf.int32),
        }

        def step(token_ids: tf.Tensor, *rest: tf.Tensor) -> list[tf.Tensor]:
            cache = tf.nest.pack_sequence_as(empty, rest[:-1])
            index = _checked(rest[-1], tf.shape(token_ids)[1], length)
            logits, _, cache = model.call_with_cache(token_ids, cache, index)
            return [logits[:, -1], *tf.nest.flatten(cache)]

        outputs = ["logits", *(f"new_{key}" for key in keys)]
        graph, recipe, outputs = keras_files.trace_call(model, origin, step, inputs, outputs)
    return Traced(graph, recipe, {key: key for key in inputs}, {key: key for key in outputs})


def _checked(index: tf.Tensor, tokens: tf.Tensor, length: int) -> tf.Tensor:
    """Keras would overwrite earlier tokens. A lookup fails instead, and no rewrite removes it."""
    ends = tf.stack([index, index + tokens - 1])
    return tf.gather(tf.range(length), ends, name="tokens_must_fit_in_the_cache")[0]


def _empty_cache(model: Any, length: int) -> Any:
    """Each family of models knows its own shape. Only a trace is made, and nothing runs."""
    _, *others = inspect.signature(model._build_cache).parameters  # Images, for some.

    def build(token_ids: tf.Tensor) -> Any:
        return model._build_cache(token_ids, **dict.fromkeys(others))[1]

    traced = tf.function(build).get_concrete_function(tf.TensorSpec([1, length], tf.int32))
    return traced.structured_outputs
