"""A small language model of the Llama form, with the methods of a KerasHub CausalLM."""

import types

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

VOCABULARY, WIDTH, LAYERS, HEADS, KEY_HEADS, DEPTH = 200, 64, 2, 4, 2, 16


class TinyLlama(tf.keras.Model):
    """Two channels of its stream are huge, and its norms undo that, as in trained models."""

    def __init__(self, stacks_cache=True, has_groups=False):
        super().__init__()
        self.mix = _mix_by_groups if has_groups else _mix
        self.backbone, self.stacks_cache = (
            types.SimpleNamespace(max_sequence_length=24),
            stacks_cache,
        )
        random, loud = np.random.default_rng(0), np.ones(WIDTH, np.float32)
        loud[[3, 40]] = 30

        def weight(values):
            return self.add_weight(values.shape, tf.keras.initializers.Constant(np.float32(values)))

        def matrix(inputs, outputs, input_sizes=1.0):
            values = random.normal(size=(outputs, inputs)) / np.sqrt(inputs) / input_sizes
            return weight(values.T)

        self.table = weight(random.normal(size=(VOCABULARY, WIDTH)) * 0.4)
        self.gains = weight(loud)
        sizes = (HEADS * DEPTH, KEY_HEADS * DEPTH, KEY_HEADS * DEPTH, 128, 128)
        self.blocks = [
            [*(matrix(WIDTH, x, loud) for x in sizes), matrix(WIDTH, WIDTH), matrix(128, WIDTH)]
            for _ in range(LAYERS)
        ]

    def _build_cache(self, token_ids):
        batch, length = token_ids.shape
        cache = tf.zeros([batch, LAYERS, 2, length, KEY_HEADS, DEPTH])
        return None, cache if self.stacks_cache else [
            tf.unstack(x, axis=1) for x in tf.unstack(cache, axis=1)
        ]

    def call_with_cache(self, token_ids, cache, index):
        x, updated = tf.gather(self.table, token_ids), []
        for layer, (*attention, up, gate, out, down) in enumerate(self.blocks):
            pair = [cache[:, layer][:, i] for i in (0, 1)] if self.stacks_cache else cache[layer]
            mixed, *pair = _attend(_normed(x) * self.gains, attention, *pair, index, self.mix)
            updated.append(pair)
            x += mixed @ out
            y = _normed(x) * self.gains
            x += (y @ up * tf.nn.silu(y @ gate)) @ down
        if self.stacks_cache:
            updated = tf.stack([tf.stack(pair, 1) for pair in updated], 1)
        return tf.matmul(_normed(x), self.table, transpose_b=True), x, updated


def _normed(x):
    return x * tf.math.rsqrt(tf.reduce_mean(x**2, -1, keepdims=True) + 1e-6)


def _attend(x, weights, keys, values, index, mix):
    batch, count = tf.shape(x)[0], tf.shape(x)[1]
    positions = tf.range(tf.cast(count, tf.float32)) + tf.cast(index, tf.float32)
    angles = positions[None, :, None, None] * np.tile(0.5 ** np.arange(DEPTH // 2), 2).astype("f")

    def turned(x):
        first, second = tf.split(x, 2, -1)
        return x * tf.cos(angles) + tf.concat([-second, first], -1) * tf.sin(angles)

    query, key, value = (
        tf.reshape(x @ w, [batch, count, w.shape[1] // DEPTH, DEPTH]) for w in weights
    )
    keys = xla.dynamic_update_slice(keys, turned(key), [0, index, 0, 0])
    values = xla.dynamic_update_slice(values, value, [0, index, 0, 0])
    mask = positions[:, None] >= np.arange(keys.shape[1], dtype="f")
    return tf.reshape(mix(turned(query), keys, values, mask), [batch, count, WIDTH]), keys, values


def _mix(query, keys, values, mask):
    keys, values = (tf.repeat(each, HEADS // KEY_HEADS, 2) for each in (keys, values))
    scores = tf.einsum("bqhd,bkhd->bhqk", query, keys) * 0.25
    return tf.einsum("bhqk,bkhd->bqhd", tf.nn.softmax(tf.where(mask, scores, -1e9)), values)


def _mix_by_groups(query, keys, values, mask):
    """The same, as Gemma writes it."""
    sizes = [tf.shape(query)[0], tf.shape(query)[1], KEY_HEADS, HEADS // KEY_HEADS, DEPTH]
    scores = tf.einsum("bqhgd,bkhd->bhgqk", tf.reshape(query * 0.25, sizes), keys)
    return tf.einsum("bhgqk,bkhd->bqhgd", tf.nn.softmax(tf.where(mask, scores, -1e9)), values)


def prompts(count, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(VOCABULARY, size=random.integers(3, 20)).tolist() for _ in range(count)]
