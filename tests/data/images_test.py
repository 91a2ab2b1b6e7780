"""Images as samples: their scale, their layout, and which files of a folder are read."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import graphpress
from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Samples
from graphpress.graph.index import Graph
from support import build

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 10, 3), np.uint8)
SHAPE = (None, 8, 10, 3)
layers = tf.keras.layers


def photos(pixels=PIXELS, folder="photos"):
    Path(folder).mkdir(parents=True)
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(f"{folder}/{index}.png")
    return folder


def fed(source, function=lambda x, w: x, shape=SHAPE, dtype=tf.float32, **options):
    graph = Graph(build(function, shape, dtype=dtype))
    samples = Samples(source, graph, ["output"], ImageOptions(**options))
    return np.concatenate([feeds["input"] for feeds in samples])


@pytest.mark.parametrize(
    "start",
    [lambda x, w: x, lambda x, w: x * 0.5, lambda x, w: x + w(3), lambda x, w: (x + 1) * 127.5],
)
def test_a_scale_that_the_graph_does_not_show_is_asked_for(start):
    with pytest.raises(InputError, match=r"^photos .* --image_scale=1 for 0 to 255"):
        fed(photos(), lambda x, w: w.conv(start(x, w), 4))


@pytest.mark.parametrize(
    ("start", "white"),
    [
        (lambda x: x / 255, 255),
        (lambda x: (x - 128) / 128, 255),
        (tf.function(lambda x: tf.image.resize(x, (4, 4)) / 127.5 - 1, autograph=False), 255),
        (tf.keras.applications.resnet50.preprocess_input, 255),
        (lambda x: x * 2 - 1, 1),
        (lambda x: (x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], 1),
    ],
)
def test_a_scale_that_the_graph_shows_is_used(start, white):
    values = fed(photos(), lambda x, w: w.conv(start(x), 4))
    np.testing.assert_allclose(values, PIXELS * (white / 255), 1e-6)


@pytest.mark.parametrize(
    "start",
    [
        lambda: [layers.Rescaling(1 / 255), layers.Normalization(mean=0.5, variance=0.1)],
        lambda: [layers.Resizing(6, 6), layers.Rescaling(1 / 127.5, -1)],
        lambda: [layers.Normalization(mean=[124, 116, 104], variance=[3400, 3300, 3300])],
    ],
)
def test_a_keras_model_that_scales_its_pixels_needs_no_option(start):
    model = graphpress.load(
        tf.keras.Sequential([layers.Input(SHAPE[1:]), *start(), layers.Conv2D(16, 3)])
    )
    assert model.quantize(photos()).graph_def == model.quantize(PIXELS).graph_def


def test_an_integer_input_takes_pixels_and_no_fractions():
    np.testing.assert_array_equal(fed(photos(), dtype=tf.uint8), PIXELS, strict=True)
    with pytest.raises(InputError, match="uint8 cannot hold"):
        fed("photos", dtype=tf.uint8, scale=(1 / 255,))


def channels_first(x, w):
    return tf.nn.conv2d(tf.transpose(x, [0, 2, 3, 1]), w(1, 1, 3, 4), 1, "SAME")


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x, w: x, (None, 3, None, None)),
        (lambda x, w: x, (1, 3, 8, 10)),
        (channels_first, (None,) * 4),
        (channels_first, None),
    ],
)
def test_channels_go_first_where_the_graph_has_them_so(function, shape):
    options = {"mean": (1, 2, 3), "scale": (0.5,), "bgr": True}
    expected = ((PIXELS[..., ::-1] - np.float32([1, 2, 3])) / 2).transpose(0, 3, 1, 2)
    for source in (photos(), PIXELS.transpose(0, 3, 1, 2)):
        np.testing.assert_array_equal(fed(source, function, shape, **options), expected)


def test_grey_images_need_no_channel_axis():
    grey = PIXELS[..., 0]
    np.testing.assert_array_equal(fed(photos(grey), shape=(None, 8, 10), scale=(1,)), grey)
    flat = grey.reshape(6, 80)
    np.testing.assert_array_equal(fed(flat, shape=(None, 80), scale=(0.5,)), flat / 2)


def test_a_fourth_channel_is_resized_like_the_others():
    pixels = np.full((1, 16, 20, 4), [200, 100, 50, 0], np.uint8)
    values = fed(photos(pixels), shape=(None, 8, 10, 4), scale=(1,))
    np.testing.assert_array_equal(values, pixels[:, :8, :10])


def test_16_bits_are_kept_where_the_input_or_the_scale_is_for_them():
    deep, shape = PIXELS[..., 0] * np.uint16(200), (None, 8, 10)
    np.testing.assert_array_equal(fed(photos(deep), shape=shape, dtype=tf.uint16), deep)
    np.testing.assert_array_equal(fed("photos", shape=shape, scale=(2**-16,)), deep / 2**16)


@pytest.mark.parametrize("form", [np.array, list, np.float32, tf.data.Dataset.from_tensor_slices])
def test_the_options_apply_to_pixels_in_arrays(form):
    values = fed(form(PIXELS), mean=(128,), scale=(1 / 128,))
    np.testing.assert_array_equal(values, PIXELS / 128 - 1)


def test_pillows_images_are_read_like_files():
    images = [*map(Image.fromarray, PIXELS)]
    np.testing.assert_array_equal(fed(images, scale=(0.5,)), PIXELS / 2)
    with pytest.raises(InputError, match="does not show what range"):
        fed(images)


def test_the_options_are_refused_where_they_would_be_wrong_or_idle():
    with pytest.raises(InputError, match="scaled already"):
        fed(PIXELS / 255, scale=(1 / 255,))
    with pytest.raises(InputError, match="no input that takes an image's pixels"):
        fed(photos(), lambda x, w: tf.io.decode_png(x), (), tf.string, scale=(0.5,))
    with pytest.raises(InputError, match="image_bgr needs"):
        fed("photos", shape=(None, 8, 10, 1), scale=(1,), bgr=True)


def test_links_are_followed_but_not_upwards():
    photos(PIXELS[:2], "data/a"), photos(PIXELS[2:], "store")
    Path("data/b").symlink_to("../store")
    Path("data/a/up").symlink_to("../.."), Path("store/back").symlink_to("../data")
    Path("store/0.png").rename("store/0")
    np.testing.assert_array_equal(fed("data", scale=(1,)), PIXELS)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("cats", lambda path: path.symlink_to("absent"), "is a broken link"),
        ("IMG.HEIC", Path.touch, "is in a format that is not read"),
    ],
)
def test_a_sample_that_cannot_be_read_is_named(name, make, message):
    make(Path(photos(), name))
    with pytest.raises(InputError, match=f"^photos/{name} {message}"):
        fed("photos", scale=(1,))


def test_a_stray_of_another_kind_is_named_and_passed_over(caplog):
    np.save(Path(photos(), "mean.npy"), PIXELS.mean(0))
    np.testing.assert_array_equal(fed("photos", scale=(1,)), PIXELS)
    np.save(Path(photos(PIXELS[:1], "arrays"), "all.npy"), PIXELS / 2)
    np.testing.assert_array_equal(fed("arrays"), PIXELS / 2)
    assert "passed over mean.npy" in caplog.text and "passed over 0.png" in caplog.text


def test_a_stray_picture_does_not_stand_in_for_arrays_that_are_wrong_or_few():
    np.save(path := Path(photos(PIXELS[:1]), "all.npy"), PIXELS[:, 1:])
    with pytest.raises(InputError, match=r"all\.npy has shape"):
        fed("photos", scale=(1,))
    np.save(path, PIXELS[:2])
    with pytest.raises(InputError, match="two kinds"):
        fed("photos", scale=(1,))
