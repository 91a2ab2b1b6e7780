"""Calibration data in each of its forms."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions
from graphpress.data.labels import read_labels
from graphpress.data.samples import Samples
from graphpress.graph.index import Graph
from support import build, inputs, v1

DATA = inputs(6, 4, 5, 3)


def samples(path, shape=(None, 4, 5, 3), function=lambda x, w: x, **options):
    return Samples(Path(path), Graph(build(function, shape)), ["output"], ImageOptions(**options))


def batches(*arguments, **options):
    return np.stack([feeds["input"] for feeds in samples(*arguments, **options)])


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("a.npy", lambda path: np.save(path, DATA)),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(DATA))),
        ("a.npy", lambda path: np.save(path, DATA.astype(">f8"))),
        ("a.npy", lambda path: np.save(path, DATA[:, None])),
        ("a.npz", lambda path: np.savez(path, input=DATA)),
        ("a.npz", lambda path: np.savez(path, DATA)),
        ("a.npz", lambda path: np.savez(path, images=DATA)),
        ("a b é.npz", lambda path: np.savez_compressed(path, **{"input:0": DATA})),
    ],
)
@pytest.mark.parametrize("batch", [None, 1])
def test_arrays_give_the_same_samples_however_they_were_saved(path, write, batch):
    write(path)
    np.testing.assert_array_equal(batches(path, (batch, 4, 5, 3)), DATA[:, None], strict=True)


def test_a_fixed_batch_size_is_honoured():
    np.save("a.npy", DATA)
    np.testing.assert_array_equal(batches("a.npy", (2, 4, 5, 3)), DATA.reshape(3, 2, 4, 5, 3))


@pytest.mark.parametrize(
    ("batch", "order"), [(4, [0, 1, 2, 3, 4, 5, 4, 5]), (8, [*range(6), 0, 1])]
)
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_the_last_samples_are_repeated_to_fill_a_fixed_batch(batch, order, layout):
    np.save("a.npy", layout(DATA))
    shape = (batch, 4, 5, 3)
    np.testing.assert_array_equal(batches("a.npy", shape), DATA[order].reshape(-1, *shape))
    assert read_labels(np.arange(6), 8, batch, samples("a.npy", shape).filler).tolist() == order


def test_values_that_an_integer_input_cannot_hold_are_refused():
    graph = Graph(build(lambda x, w: x, (None,), dtype=tf.uint8))
    with pytest.raises(InputError, match=r"300 in sample 1 .* uint8 cannot hold"):
        list(Samples(np.array([[3], [300]]), graph, ["output"]))


def test_arrays_without_names_follow_the_signatures_order():
    np.savez("a.npz", np.ones(6), DATA)
    graph = Graph(build(with_rate, (None, 4, 5, 3)))
    feeds = next(iter(Samples("a.npz", graph, ["output"], order=["rate", "input"])))
    assert feeds["rate"] == 1
    np.testing.assert_array_equal(feeds["input"], DATA[:1])


def with_rate(x, w):
    return x * v1.placeholder(tf.float32, name="rate")


def test_a_scalar_goes_with_every_sample():
    np.savez("a.npz", input=DATA, rate=0.5)
    assert [feeds["rate"] for feeds in samples("a.npz", function=with_rate)] == [0.5] * 6


def test_memory_does_not_grow_with_the_file():
    np.savez_compressed("a.npz", input=np.zeros((400, 100, 100, 3), np.float32))
    stream = samples("a.npz", (None, 100, 100, 3))
    tracemalloc.start()
    assert sum(1 for _ in stream) == 400
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 100 * 100 * 3 * 4


def test_images_of_any_kind_are_resized_shifted_and_scaled():
    Path("photos/class").mkdir(parents=True)
    colour = Image.new("RGB", (30, 20), (10, 20, 30))
    colour.save("photos/a.png")
    colour.convert("RGBA").save("photos/b.PNG")
    colour.convert("CMYK").save("photos/class/c.tif")
    Image.new("L", (9, 9), 20).save("photos/grey.JPG")
    Image.fromarray(np.full((9, 9), 20 * 256, np.uint16)).save("photos/grey16.png")
    Path("photos/notes.txt").write_text("not an image")
    Path("photos/._a.png").write_text("what macOS leaves behind")
    values = batches("photos", mean=(1, 2, 3), scale=(0.5,), bgr=True)
    expected = np.float32([[14.5, 9, 3.5]] * 3 + [[9.5, 9, 8.5]] * 2)[:, None, None, None]
    np.testing.assert_array_equal(values, np.broadcast_to(expected, (5, 1, 4, 5, 3)))
    assert next(iter(samples("photos", (None, None, None, 1), scale=(1,))))["input"].shape == (
        1,
        20,
        30,
        1,
    )
    grey = samples(
        "photos", None, lambda x, w: tf.nn.conv2d(x, w(3, 3, 1, 4), 1, "SAME"), scale=(1,)
    )
    assert next(iter(grey))["input"].shape == (1, 20, 30, 1)


def test_a_string_input_gets_whole_files():
    wav = tf.audio.encode_wav(tf.zeros([10, 1]), 16000).numpy()
    Path("clips").mkdir()
    Path("clips/silence.wav").write_bytes(wav)
    Path("clips/LICENSE").write_text("not a clip")
    np.save("clips.npy", [wav])
    with tf.Graph().as_default() as graph:
        tf.audio.decode_wav(v1.placeholder(tf.string, None, "wav"), name="output")
    for path in ("clips", "clips.npy"):
        (feeds,) = Samples(Path(path), Graph(graph.as_graph_def()), ["output"])
        assert feeds["wav"].item() == wav


def truncated(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-50])


def folder_with(name, contents):
    Path("a").mkdir()
    Path("a", name).write_bytes(contents)


@pytest.mark.parametrize(
    ("path", "write", "message"),
    [
        ("a.npz", lambda: None, "does not exist"),
        ("a.npz", lambda: Path("a.npz").touch(), "empty, truncated"),
        ("a.npy", lambda: Path("a.npy").touch(), "empty, truncated"),
        ("a.npz", lambda: (np.savez("a", input=DATA), truncated("a.npz")), "truncated"),
        ("a.npy", lambda: (np.save("a", DATA), truncated("a.npy")), "truncated"),
        ("a.npz", lambda: np.savez("a", DATA, [1]), "'arr_0', which is not an input.*'input'"),
        ("a.npz", lambda: np.savez("a", input=DATA, labels=[1]), "'labels' that no input takes"),
        ("a.npz", lambda: np.savez("a", input=DATA, output=DATA), "'output' that no input takes"),
        ("a.npz", lambda: np.savez("a"), "no array for the input 'input'"),
        ("a.npy", lambda: np.save("a", DATA[0]), r"shape \[4, 5, 3\].*takes \[\?, 4, 5, 3\]"),
        ("a.npy", lambda: np.save("a", DATA.transpose(0, 3, 1, 2)), r"shape \[6, 3, 4, 5\]"),
        ("a.npy", lambda: np.save("a", DATA[:0]), "no samples"),
        ("a.npy", lambda: np.save("a", DATA.astype(str)), "save it as float32"),
        ("a.npy", lambda: np.save("a", DATA.astype(object)), "pickled"),
        (
            "a.npy",
            lambda: np.save("a", np.where(DATA[4].max() == DATA, np.nan, DATA)),
            "NaN.*sample 4",
        ),
        ("a.npy", lambda: np.save("a", np.float64(DATA) * 1e300), "infinity"),
        ("a", lambda: folder_with("notes.txt", b""), "no samples"),
        ("a", lambda: folder_with("cat.jpg", b"no"), "cat.jpg cannot be read"),
    ],
)
def test_bad_data_is_refused_by_name(path, write, message):
    write()
    with pytest.raises(InputError, match=message) as error:
        batches(path, scale=(1,))
    assert str(error.value).startswith(path)


def test_inputs_must_have_as_many_samples():
    np.savez("a.npz", input=DATA, rate=np.ones(5))
    with pytest.raises(InputError, match="as many samples"):
        samples("a.npz", function=with_rate)


def test_an_array_that_another_cuts_off_is_refused():
    np.savez("a.npz", input=DATA, hidden=DATA)
    with pytest.raises(InputError, match="'input' and for a tensor after it"):
        samples("a.npz", function=lambda x, w: tf.negative(x, "hidden"))
