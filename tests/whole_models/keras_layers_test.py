"""Keras models, float and 8-bit, in the engine alone and as one region."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import graphpress
from engine_checks import assert_same_results, values
from graphpress.graph import engine
from support import decibels, ops

SEQUENCE, IMAGE, VOLUME = (6, 4), (6, 8, 4), (4, 5, 6, 2)
BY_RANK = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}


def of_each_rank(pattern, *arguments, **options):
    return [(pattern.format(rank), shape, arguments, options) for rank, shape in BY_RANK.items()]


# Each layer's name, its input's shape, and its arguments.
LAYERS = [
    *of_each_rank("Conv{}", 6, 2, padding="same", dilation_rate=2),
    *of_each_rank("Conv{}", 6, 2, strides=2, groups=2),
    *of_each_rank("Conv{}Transpose", 3, 3, strides=2, padding="same"),
    *of_each_rank("AdaptiveAveragePooling{}", 3),
    *of_each_rank("AdaptiveMaxPooling{}", 3),
    *of_each_rank("AveragePooling{}", 3, 2, "same"),
    *of_each_rank("MaxPooling{}", 2),
    *of_each_rank("GlobalAveragePooling{}"),
    *of_each_rank("GlobalMaxPooling{}"),
    *of_each_rank("Cropping{}", 1),
    *of_each_rank("UpSampling{}", 2),
    *of_each_rank("ZeroPadding{}", 2),
    *of_each_rank("DepthwiseConv{}", 2, depth_multiplier=2)[:2],
    *of_each_rank("SeparableConv{}", 3, 2)[:2],
    ("ConvLSTM1D", IMAGE, (3, 2), {}),
    ("ConvLSTM2D", VOLUME, (3, 2), {"return_sequences": True}),
    *((name, SEQUENCE, (5,), {"go_backwards": True}) for name in ("GRU", "LSTM", "SimpleRNN")),
    ("GRU", SEQUENCE, (5,), {"unroll": True, "reset_after": False}),
    ("CenterCrop", IMAGE, (4, 4), {}),
    ("Conv1D", SEQUENCE, (3, 3), {"padding": "causal"}),
    ("Discretization", SEQUENCE, ([-1.0, 0.5],), {}),
    ("EinsumDense", SEQUENCE, ("abc,cde->abde", (None, 2, 3)), {"bias_axes": "de"}),
    ("GroupNormalization", IMAGE, (2,), {}),
    ("MelSpectrogram", (400,), (64, 32, 64), {"num_mel_bins": 8}),
    ("Normalization", IMAGE, (), {"mean": 1.0, "variance": 4.0}),
    ("Permute", IMAGE, ((3, 1, 2),), {}),
    ("RepeatVector", (4,), (3,), {}),
    ("Rescaling", IMAGE, (0.5, 1), {}),
    ("Resizing", IMAGE, (5, 5), {"crop_to_aspect_ratio": True}),
    ("STFTSpectrogram", (200, 1), ("psd", 32), {}),
    *(
        (name, IMAGE, (), {})
        for name in """BatchNormalization ELU Flatten LayerNormalization LeakyReLU Masking PReLU
            RMSNormalization RandomFlip Softmax UnitNormalization""".split()  # noqa: SIM905
    ),
    ("AutoContrast", IMAGE, ((-3, 3),), {}),
    ("ContrastLimitedAdaptiveHistogramEqualization", IMAGE, ((-3, 3), 2.0, (2, 2)), {}),
    ("ConvLSTM3D", (2, *VOLUME), (3, 2), {}),
    ("CategoryEncoding", (3,), (4, "one_hot"), {}),
    ("RandomCrop", IMAGE, (4, 5), {}),
    ("RandomRotation", IMAGE, (0.2,), {}),
    ("Solarization", IMAGE, (), {}),
    ("TernaryDense", SEQUENCE, (5,), {}),
]


def compare(model, *arrays, slack=5):
    graph_def = graphpress.load(model).graph_def
    expected = [model(list(arrays) if arrays[1:] else arrays[0], training=False).numpy()]
    assert_same_results(engine.Model(graph_def)(*arrays), expected, slack)


@pytest.mark.parametrize(
    ("name", "shape", "arguments", "options"), LAYERS, ids=lambda x: str(x)[:24]
)
def test_a_layer_in_float(name, shape, arguments, options):
    keras.utils.set_random_seed(0)
    x = keras.Input(shape)
    compare(
        keras.Model(x, getattr(layers, name)(*arguments, **options)(x)),
        values("float32", 2, *shape),
    )


def text_model(encode):
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32")
    hidden = encode(layers.Dense(64)(layers.Embedding(50, 64, mask_zero=True)(ids)))
    return keras.Model(ids, layers.Dense(32)(hidden))


def attention(layer):
    def encode(x):
        mixed = layers.LayerNormalization()(layer()(x, x, use_causal_mask=True) + x)
        return layers.GlobalAveragePooling1D()(mixed)

    return encode


ENCODERS = {
    "attention": attention(lambda: layers.MultiHeadAttention(4, 16)),
    "grouped queries": attention(lambda: layers.GroupQueryAttention(16, 4, 2)),
    "additive": lambda x: layers.GlobalAveragePooling1D()(layers.AdditiveAttention()([x, x])),
    "bidirectional": lambda x: layers.Bidirectional(layers.LSTM(32))(x),
    "time distributed": lambda x: layers.GRU(32)(layers.Dense(32, "selu")(x)),
}


def padded_ids(count, length, seed=0):
    ids = values("int32", count, length, seed=seed, low=1, high=49)
    ids[::2, length // 2 + 1 :] = 0
    return ids


@pytest.mark.parametrize("name", ENCODERS)
def test_a_masked_text_model_is_one_region_for_any_length(name):
    model = text_model(ENCODERS[name])
    compare(model, padded_ids(3, 7))
    small = graphpress.load(model).quantize(padded_ids(32, 24))
    assert ops(small.graph_def) == {"Placeholder": 1, "Int8Region": 1, "Identity": 1}
    assert "needs TensorFlow" not in str(small.result)
    alone = engine.Model(small.graph_def)
    for length in (24, 1, 40, 24):
        ids = padded_ids(3, length, seed=length)
        np.testing.assert_array_equal(alone(ids)[0], small(ids))
        assert decibels(model(ids).numpy(), small(ids)) > 25


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_other_precisions(policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = text_model(lambda x: layers.GRU(8)(layers.Conv1D(8, 1, activation="gelu")(x)))
    finally:
        keras.config.set_dtype_policy("float32")
    compare(model, padded_ids(3, 7), slack=2)


def test_the_summary_names_the_ops_that_need_tensorflow():
    x = keras.Input((8, 64))
    model = keras.Model(x, layers.Lambda(lambda y: tf.math.digamma(y * y + 1))(layers.Dense(64)(x)))
    small = graphpress.load(model).quantize(values("float32", 8, 8, 64))
    assert "The result needs TensorFlow, for Digamma" in str(small.result).splitlines()
    assert ops(small.graph_def).keys() >= {"Int8Region", "Digamma"}


def test_singular_vectors_keep_tensorflows_signs_inside_tensorflow():
    keras.utils.set_random_seed(0)
    x = keras.Input((64,))
    matrices = layers.Reshape((4, 16))(x)
    vectors = keras.ops.svd(matrices)[0] * layers.Dense(1)(layers.Dense(64)(x))[:, None]
    small = graphpress.load(keras.Model(x, vectors)).quantize(values("float32", 64, 64))
    assert ops(small.graph_def).keys() >= {"Int8Region", "Svd"}
