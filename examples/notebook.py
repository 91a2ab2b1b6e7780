# %% [markdown]
# # What each transform does to a model
#
# Run this as a script, or cell by cell in an editor that knows `# %%`. Each stage prints its
# summary and file size, and leaves NAME.pb and the picture NAME.svg in the current folder.
# The pictures need the extra `[plot]`, and Graphviz.

# %%
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import graphpress

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)


def show(name: str, model: graphpress.Model) -> graphpress.Model:
    model.save(f"{name}.pb")
    Path(f"{name}.svg").write_bytes(model.draw().pipe("svg"))
    print(f"== {name}: {model.node_count} nodes, {Path(f'{name}.pb').stat().st_size:,} bytes")
    print(model.summarize(path=f"{name}.pb"), end="\n\n")
    return model


# %% [markdown]
# ## A linear model
#
# It learns y = 3x + 2. Loading it makes constants of its two variables.

# %%
slope, intercept = tf.Variable(0.0), tf.Variable(0.0)


@tf.function(input_signature=[tf.TensorSpec([None], name="x")])
def line(x: tf.Tensor) -> tf.Tensor:
    return tf.debugging.check_numerics(slope * x + intercept, "the line")


points = tf.linspace(-1.0, 1.0, 50)
for _ in range(100):
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(line(points) - (3 * points + 2)))
    for variable, gradient in zip(
        (slope, intercept), tape.gradient(loss, (slope, intercept)), strict=True
    ):
        variable.assign_sub(0.3 * gradient)

linear = show("linear_frozen", graphpress.load(line))
linear = show("linear_stripped", linear.transform("remove_nodes(op=Identity, op=CheckNumerics)"))
print("At 0 and 10:", linear([0, 10]))
linear.draw()

# %% [markdown]
# ## A convolutional model
#
# It learns whether the stripes in a noisy picture run across or down.


# %%
def stripes(count: int) -> tuple[np.ndarray, np.ndarray]:
    labels = random.integers(0, 2, count)
    waves = np.sin(np.mgrid[:32, :32][labels] * random.uniform(0.5, 2, (count, 1, 1)))
    return (waves + random.normal(0, 1, waves.shape))[..., None].astype("float32"), labels


network = keras.Sequential([keras.Input((32, 32, 1), name="image")])
for channels in (32, 64, 64):
    network.add(keras.layers.Conv2D(channels, 3, strides=2, use_bias=False))
    network.add(keras.layers.BatchNormalization(momentum=0.5))
    network.add(keras.layers.ReLU())
network.add(keras.layers.GlobalAveragePooling2D())
network.add(keras.layers.Dense(2, name="logits"))
network.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
network.fit(*stripes(1024), verbose=0)

frozen = show("frozen", graphpress.load(network))
stripped = show("stripped", frozen.transform("strip_unused_nodes remove_nodes(op=Identity)"))
constant = show("constants_folded", stripped.transform("fold_constants"))
folded = show("batch_norms_folded", constant.transform("fold_batch_norms"))
folded.draw()

# %% [markdown]
# 8-bit weights make the file small. Only 8-bit arithmetic also makes it fast.

# %%
weights = show("weights", folded.transform("quantize_weights"))
int8 = folded.quantize(stripes(64)[0])
show("int8", int8)
print(int8.result)

images, labels = stripes(200)
for name, model in {"frozen": frozen, "folded": folded, "weights": weights, "int8": int8}.items():
    right = np.mean(model(images).argmax(1) == labels)
    print(f"{name:8} {right:.1%} right, {model.benchmark(images):.2f} ms for {len(images)} images")
int8.draw()
