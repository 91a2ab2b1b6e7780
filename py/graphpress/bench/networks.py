"""Models to measure, which need no download."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from graphpress.base.errors import InputError, InstallationError, nearest
from graphpress.data.synthetic.realistic import pictures

OUTPUT = "output"
_TOKENS, _VOCABULARY = 128, 8000


class Model(NamedTuple):
    """A frozen graph that reads `input` and writes `output`, and inputs to calibrate it with."""

    graph_def: GraphDef
    calibration: np.ndarray
    is_trained: bool = False


def _freeze(model: Any) -> GraphDef:
    forward = tf.function(lambda x: tf.identity(model(x), name=OUTPUT), autograph=False)
    traced = forward.get_concrete_function(
        tf.TensorSpec(model.input_shape, model.inputs[0].dtype, "input")
    )
    return convert_variables_to_constants_v2(traced, lower_control_flow=False).graph.as_graph_def()


def untrained(name: str, flag: str = "--networks") -> Model:
    """An architecture with seeded random weights: good for timing, useless for accuracy."""
    if name in _OF_TEXT:
        tf.keras.utils.set_random_seed(0)
        ids = tf.keras.Input((_TOKENS,), batch_size=1, dtype="int32")
        samples = np.random.default_rng(0).integers(_VOCABULARY, size=(8, _TOKENS), dtype=np.int32)
        return Model(_freeze(tf.keras.Model(ids, _OF_TEXT[name](ids))), samples)
    known = [*(known for known in dir(tf.keras.applications) if known[0].isupper()), *_OF_TEXT]
    if name not in known:
        raise InputError(f"{flag}: Keras has no {name!r}; the nearest are {nearest(name, known)}")
    return _keras_application(name)


def _transformer(ids: Any, blocks: int = 6, heads: int = 12, width: int = 384) -> Any:
    """An encoder of MiniLM's size, with the mean of its tokens as the result."""
    layers, gelu = tf.keras.layers, functools.partial(tf.keras.activations.gelu, approximate=True)
    x = layers.LayerNormalization()(layers.Embedding(_VOCABULARY, width)(ids))
    for _ in range(blocks):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, gelu)(x)))
    return layers.GlobalAveragePooling1D()(x)


def _lstm(ids: Any, units: int = 256) -> Any:
    layers = tf.keras.layers
    x = layers.LSTM(units, return_sequences=True)(layers.Embedding(_VOCABULARY, units)(ids))
    return layers.LSTM(units)(x)


_OF_TEXT: dict[str, Callable[[Any], Any]] = {"Transformer": _transformer, "LSTM": _lstm}


def _keras_application(name: str) -> Model:
    model = getattr(tf.keras.applications, name)(weights=None, classifier_activation=None)
    random = np.random.default_rng(0)
    for layer in model.layers:
        # Keras's own initial weights let activations die out within a few layers.
        if (kernel := getattr(layer, "kernel", None)) is not None:
            is_depthwise = isinstance(layer, tf.keras.layers.DepthwiseConv2D)
            terms = np.prod(kernel.shape[: -2 if is_depthwise else -1])
            kernel.assign(random.standard_normal(kernel.shape) * np.sqrt(1.5 / terms))
    size = [224 if length is None else length for length in model.input_shape[1:]]
    return Model(_freeze(model), 2 * pictures((8, *size), (-3, -2, -1), random) - 1)


def digit_classifier() -> tuple[Model, np.ndarray, np.ndarray]:
    """Trains a small convolutional net. Also returns test images, and their labels.

    The data is the UCI optical digits set (E. Alpaydin and C. Kaynak) that scikit-learn ships.
    """
    try:
        from sklearn.datasets import load_digits
    except ModuleNotFoundError:
        raise InstallationError("the demo's data comes with scikit-learn: pip install it") from None

    tf.keras.utils.set_random_seed(0)
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    images = tf.image.resize(digits.images[order, ..., None] / 16, (24, 24)).numpy()
    labels = digits.target[order]
    layers = tf.keras.layers
    model = tf.keras.Sequential([layers.Input(images.shape[1:])])
    for channels, stride in ((32, 1), (64, 2), (64, 1), (128, 2)):
        model.add(layers.Conv2D(channels, 3, stride, "same", use_bias=False))
        model.add(layers.BatchNormalization(momentum=0.8))
        model.add(layers.ReLU())
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(10))
    train, test = slice(500, None), slice(500)
    rate = tf.keras.optimizers.schedules.CosineDecay(0.01, decay_steps=125)
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.Adam(rate), loss, jit_compile=False)
    model.fit(images[train], labels[train], batch_size=32, epochs=3, verbose=0)
    return Model(_freeze(model), images[train][:100], is_trained=True), images[test], labels[test]
