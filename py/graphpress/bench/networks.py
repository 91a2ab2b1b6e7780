"""Models to measure, which need no download."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from graphpress.base.errors import InputError, InstallationError, nearest

OUTPUT = "output"


class Model(NamedTuple):
    """A frozen graph that reads `input` and writes `output`, and inputs to calibrate it with."""

    graph_def: GraphDef
    calibration: np.ndarray
    is_trained: bool = False


def _freeze(model: Any) -> GraphDef:
    forward = tf.function(lambda x: tf.identity(model(x), name=OUTPUT), autograph=False)
    traced = forward.get_concrete_function(tf.TensorSpec(model.input_shape, name="input"))
    return convert_variables_to_constants_v2(traced).graph.as_graph_def()


def keras_application(name: str, flag: str = "--networks") -> Model:
    """An architecture with seeded random weights: good for timing, useless for accuracy."""
    known = [known for known in dir(tf.keras.applications) if known[0].isupper()]
    if name not in known:
        raise InputError(f"{flag}: Keras has no {name!r}; the nearest are {nearest(name, known)}")
    model = getattr(tf.keras.applications, name)(weights=None, classifier_activation=None)
    random = np.random.default_rng(0)
    for layer in model.layers:
        # Keras's own initial weights let activations die out within a few layers.
        if (kernel := getattr(layer, "kernel", None)) is not None:
            is_depthwise = isinstance(layer, tf.keras.layers.DepthwiseConv2D)
            terms = np.prod(kernel.shape[: -2 if is_depthwise else -1])
            kernel.assign(random.standard_normal(kernel.shape) * np.sqrt(1.5 / terms))
    size = [224 if length is None else length for length in model.input_shape[1:]]
    return Model(_freeze(model), random.uniform(-1, 1, (8, *size)).astype(np.float32))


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
