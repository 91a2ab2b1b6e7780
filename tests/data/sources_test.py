"""Calibration data from Python objects, TFRecord files and folders of arrays."""

import gc
import io
import itertools
import os
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from graphpress.base.errors import InputError
from graphpress.data import iterables
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Samples
from graphpress.graph.index import Graph
from graphpress.quantize_graph import GraphRewriter
from support import (
    assert_refused,
    build,
    decibels,
    examples,
    inputs,
    load,
    ops,
    quantize,
    run,
    save,
    small_network,
    tool,
    v1,
)

SHAPE = (None, 12, 12, 3)
DATA = inputs(6, *SHAPE[1:])
LABELS = np.arange(6)
Dataset = tf.data.Dataset


def samples(source, shape=SHAPE, function=lambda x, w: x, **options):
    return Samples(source, Graph(build(function, shape)), ["output"], ImageOptions(**options))


def assert_feeds(actual, expected):
    """`expected` holds each call's feeds, or the value of `input`."""
    expected = [each if isinstance(each, dict) else {"input": each} for each in expected]
    assert len(actual) == len(expected)
    for _ in range(2):
        for feeds, wanted in zip(actual, expected, strict=True):
            assert feeds.keys() == wanted.keys()
            for name in wanted:
                np.testing.assert_array_equal(feeds[name], wanted[name], strict=True)


def example(features):
    result = tf.train.Example()
    for name, value in features.items():
        feature = result.features.feature[name]
        if isinstance(value, bytes):
            feature.bytes_list.value.append(value)
        else:
            is_float = np.asarray(value).dtype.kind == "f"
            (feature.float_list if is_float else feature.int64_list).value.extend(np.ravel(value))
    return result.SerializeToString()


def records(items, path="a.tfrecord"):
    """An item is a record, its features, or the feature `input`."""
    Path(path).parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(path, "GZIP" if path.endswith(".gz") else "") as writer:
        for item in items:
            features = item if isinstance(item, dict) else {"input": item}
            writer.write(item if isinstance(item, bytes) else example(features))
    return path


def tensor(value):
    return {"input": tf.io.serialize_tensor(value).numpy()}


def shards(data):
    for index, part in enumerate(np.array_split(data, 2)):
        records(part, f"shards/a.tfrecord-0000{index}-of-00002")
    return "shards"


def folder(items, name="arrays"):
    Path(name).mkdir()
    for index, item in enumerate(items):
        if isinstance(item, dict):
            np.savez(f"{name}/{index:04}", **item)
        else:
            np.save(f"{name}/{index:04}", item)
    return name


def refilled(data):
    buffer = np.empty_like(data[0])
    for buffer[...] in data:
        yield buffer


class StartsOver:
    """Like Keras's image iterators."""

    def __len__(self):
        return 2

    def __iter__(self):
        return itertools.cycle([(DATA[:3], LABELS[:3]), (DATA[3:], LABELS[3:])])


SOURCES = {
    "array": lambda: DATA,
    "tensor": lambda: tf.constant(DATA),
    "dict": lambda: {"input:0": np.float64(DATA)},
    "list": lambda: list(DATA),
    "nested lists": lambda: DATA.tolist(),
    "generator": lambda: (x[None] for x in DATA),
    "refilled buffer": lambda: refilled(DATA),
    "function": lambda: lambda: ([x[None]] for x in DATA),
    "dicts": lambda: ({"input": x} for x in DATA),
    "keras iterator": StartsOver,
    "dataset": lambda: Dataset.from_tensor_slices(DATA),
    "labelled batches": lambda: Dataset.from_tensor_slices((DATA, LABELS)).batch(5),
    "labelled dicts": lambda: Dataset.from_tensor_slices(({"input": DATA}, LABELS)).batch(3),
    "float lists": lambda: records({"input": x, "label": 1} for x in DATA),
    "only feature": lambda: Path(records(({"x": x} for x in DATA), "a b é.record")),
    "tensors": lambda: records(map(tensor, DATA), "a.tfrecords.gz"),
    "record of a batch": lambda: records([tensor(DATA)], "train-00000-of-00001"),
    "shards": lambda: shards(DATA),
    "npy files": lambda: folder(DATA),
    "npz files": lambda: folder({"input": x[None]} for x in DATA),
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("batch", [None, 1, 4])
def test_each_source_gives_the_feeds_of_a_npz_file(name, batch):
    np.savez("a.npz", input=DATA)
    shape = (batch, *SHAPE[1:])
    assert_feeds(samples(SOURCES[name](), shape), samples("a.npz", shape))


@pytest.fixture(scope="module")
def quantized():
    return quantize(build(small_network), DATA)[0].SerializeToString(deterministic=True)


@pytest.mark.parametrize("name", SOURCES)
def test_each_source_gives_the_graph_of_a_npz_file(name, quantized):
    rewriter = GraphRewriter(build(small_network), "eightbit", None)
    result = rewriter.rewrite(["output"], SOURCES[name]())
    assert result.SerializeToString(deterministic=True) == quantized


def test_the_command_reads_records():
    save(build(small_network), "float.pb")
    flags = "--input=float.pb", "--output=int8.pb", "--output_node_names=output", "--mode=eightbit"
    result = tool("quantize_graph", *flags, f"--calibration_data={records(DATA)}")
    assert (result.returncode, result.stderr) == (0, "")
    assert load("int8.pb") == quantize(build(small_network), DATA)[0]
    assert_refused(tool("quantize_graph", *flags, f"--calibration_data={cut(50)}"), "truncated")


def test_the_manuals_example():
    network = build(small_network)
    names = {"graph_def": network, "dataset": SOURCES["labelled batches"]()}
    exec(examples("docs/quantize_graph.md").replace("logits", "output"), names)
    assert names["int8_graph_def"] == quantize(network, DATA)[0]


@pytest.mark.parametrize("make", [iter, folder, lambda data: records(map(tensor, data))])
def test_samples_may_differ_in_shape(make):
    data, shape = [inputs(size, size + 3, 3) for size in (12, 20, 16)], (None, None, None, 3)
    stream = samples(make(data), shape)
    assert_feeds(stream, [x[None] for x in data])
    assert stream.first_specs() == {"input": (tf.float32, (1, 12, 15, 3))}


def test_a_graph_is_quantized_on_varied_shapes():
    network = build(small_network, (None, None, None, 3))
    data = [inputs(1, size, size + 3, 3) for size in (12, 20, 16)]
    result = GraphRewriter(network, "eightbit", None).rewrite(["output"], iter(data))
    assert not ops(result)["Conv2D"]
    assert all(decibels(run(network, x), run(result, x)) > 30 for x in data)


@pytest.mark.parametrize("make", [iter, folder])
def test_an_input_without_a_batch_axis_is_not_split(make):
    assert_feeds(samples(make(DATA), (None, None, 3), lambda x, w: x[None]), DATA)


def test_a_layer_gives_the_rank_of_an_input_without_a_shape():
    def conv(x, w):
        return tf.nn.conv2d(x, w(3, 3, 3, 4), 1, "SAME")

    assert_feeds(samples(iter(DATA), None, conv), DATA[:, None])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((None, None, 2), (1, -1, 2)), ((1, None), (1, -1)), ((None,), (-1,))],
)
def test_a_list_fills_the_open_size(shape, expected):
    data = [np.arange(4), np.arange(6)]
    assert_feeds(samples(records(data), shape), [np.float32(x).reshape(expected) for x in data])


def two_inputs(x, w):
    return x * v1.placeholder(tf.float32, SHAPE, "gain")


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"gain": -DATA, "input": DATA},
        lambda: ([x, -x] for x in DATA),
        lambda: Dataset.from_tensor_slices((DATA, -DATA)).batch(4),
        lambda: Dataset.from_tensor_slices(((DATA, -DATA), LABELS)),
        lambda: records({"gain": -x, "input": x, "label": 1} for x in DATA),
        lambda: folder({"gain": -x, "input": x} for x in DATA),
    ],
)
def test_several_inputs(make):
    expected = [{"input": x, "gain": -x} for x in DATA[:, None]]
    assert_feeds(samples(make(), function=two_inputs), expected)


def test_a_scalar_goes_with_each_sample_of_its_batch():
    source = [{"input": DATA[:2], "rate": 1}, {"input": DATA[2], "rate": 2}]
    stream = samples(source, function=lambda x, w: x * v1.placeholder(tf.float32, name="rate"))
    assert [feeds["rate"] for feeds in stream] == [1, 1, 2]


def png(seed):
    file = io.BytesIO()
    Image.fromarray(np.uint8(inputs(9 + seed, 20, 3, seed=seed) * 60 + 128)).save(file, "png")
    return file.getvalue()


@pytest.mark.parametrize("key", ["input", "image", "image/encoded"])
def test_images_in_records_are_read_like_those_in_a_folder(key):
    Path("photos").mkdir()
    for seed in range(3):
        Path(f"photos/{seed}.png").write_bytes(png(seed))
    np.save("photos/labels.npy", [0, 1, 2])
    path = records({key: png(seed), "label": seed} for seed in range(3))
    options = {"mean": (1, 2, 3), "scale": (0.5,), "bgr": True}
    assert_feeds(samples(path, **options), samples("photos", **options))


@pytest.mark.parametrize("make", [folder, records])
def test_image_options_apply_to_pixels_and_are_refused_for_scaled_values(make):
    pixels = np.rint(DATA * 60 + 128)
    assert_feeds(samples(make(pixels), mean=(128,)), (pixels - 128)[:, None])
    os.chdir(tempfile.mkdtemp(dir="."))
    with pytest.raises(InputError, match="scaled already"):
        list(samples(make(DATA), mean=(127.5,)))


def string_graph(function, shape):
    with tf.Graph().as_default() as graph:
        tf.identity(function(v1.placeholder(tf.string, shape, "input")), "output")
    return Graph(graph.as_graph_def())


@pytest.mark.parametrize("shape", [None, (), (None,)])
@pytest.mark.parametrize(
    "make", [iter, Dataset.from_tensor_slices, lambda data: records({"image": x} for x in data)]
)
def test_a_string_input_gets_the_bytes(make, shape):
    data = [b"ends in zeros\0\0", b"\x08other"]
    stream = Samples(make(data), string_graph(tf.strings.length, shape), ["output"])
    assert_feeds(stream, [np.array([x] if shape else x, object) for x in data])


def parse(serialized):
    return tf.io.parse_example(serialized, {"x": tf.io.FixedLenFeature([2], tf.float32)})["x"]


@pytest.mark.parametrize("function", [parse, tf.function(parse, autograph=False)])
def test_a_graph_that_parses_examples_gets_whole_records(function):
    data = [example({"x": [1.0, 2.0]}), example({"x": [3.0, 0.0]})]
    stream = Samples(records(data), string_graph(function, [None]), ["output"])
    assert_feeds(stream, [np.array([x], object) for x in data])


def test_records_are_read_in_graph_mode_and_datasets_refused():
    path = records(DATA)
    with tf.Graph().as_default():
        assert_feeds(samples(path), DATA[:, None])
        with pytest.raises(InputError, match="graph mode"):
            samples(Dataset.from_tensor_slices(DATA))


def test_passes_over_a_shuffling_dataset_agree_even_when_they_overlap():
    stream = samples(Dataset.from_tensor_slices(DATA).shuffle(6, seed=1))
    same = [np.array_equal(a["input"], b["input"]) for a, b in zip(stream, stream, strict=True)]
    assert same == [True] * 6


def test_the_temporary_file_goes_with_the_last_view():
    gc.collect()
    before = len(os.listdir("/dev/fd"))
    view = samples(iter(DATA)).subset(lambda index: index == 5)
    gc.collect()
    assert_feeds(view, DATA[5:, None])
    del view
    gc.collect()
    assert len(os.listdir("/dev/fd")) == before


@pytest.mark.parametrize("name", ["array", "generator", "shards", "npy files"])
def test_a_subset_holds_the_samples_whose_index_passes(name):
    stream = samples(SOURCES[name]())
    odd = stream.subset(lambda index: index % 2 == 1)
    assert_feeds(odd, DATA[1::2, None])
    assert_feeds(odd.subset(lambda index: index > 0), DATA[3::2, None])
    assert_feeds(odd.subset(lambda index: False), [])
    assert_feeds(stream, DATA[:, None])
    assert (odd.inputs, odd.path) == (stream.inputs, stream.path)


def as_dataset(data):
    return Dataset.from_generator(lambda: data, output_signature=tf.TensorSpec(None))


@pytest.mark.parametrize("make", [iter, as_dataset, records, folder])
def test_ten_times_the_samples_take_the_same_memory(make, monkeypatch):
    graph = Graph(build(lambda x, w: x, (None, 128, 128, 3)))

    def peak(count):
        Path(str(count)).mkdir()
        monkeypatch.chdir(str(count))
        data = (np.full((128, 128, 3), index, np.float32) for index in range(count))
        source = make(map(tensor, data) if make is records else data)
        tracemalloc.start()
        assert sum(1 for _ in Samples(source, graph, ["output"])) == count
        result = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return result

    few = peak(10)
    # A dataset's own threads may hold a few samples more or less.
    assert peak(100) < few + 8 * 128 * 128 * 3 * 4


@pytest.mark.parametrize(("limit", "value"), [("MOST_ITEMS", 10), ("MOST_BYTES", 10_000)])
def test_only_a_source_of_unknown_length_is_limited(limit, value, monkeypatch):
    monkeypatch.setattr(iterables, limit, value)
    with pytest.raises(InputError, match="has not ended after"):
        samples(itertools.cycle(DATA))
    assert len(samples(list(DATA) * 3)) == 18


def cut(count, name="a.tfrecord"):
    path = Path(records(DATA, name))
    path.write_bytes(path.read_bytes()[:-count])
    return path


def flipped():
    data = bytearray(Path(records(DATA)).read_bytes())
    data[3000] ^= 1
    Path("a.tfrecord").write_bytes(data)
    return "a.tfrecord"


def failing_dataset():
    return Dataset.from_tensor_slices(["absent.png"]).map(lambda name: tf.io.read_file(name))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cut(50), "a.tfrecord is truncated"),
        (lambda: cut(2), "a.tfrecord is truncated"),
        (lambda: cut(50, "a.tfrecord.gz"), "a.tfrecord.gz is truncated"),
        (flipped, "a.tfrecord is truncated, corrupt"),
        (lambda: Path(records(DATA)).rename("a.tfrecord.gz"), "only if it is compressed"),
        (lambda: records([]), "a.tfrecord holds no samples"),
        (lambda: records([b"text"]), "record 0, is not a tf.train.Example"),
        (lambda: records([DATA[0], {"x": 1, "y": 2}]), r"record 1, has no feature.*\['x', 'y'\]"),
        (lambda: records([DATA[0, 1:]]), r"396 values for 'input', which takes \[\?, 12, 12, 3\]"),
        (lambda: records([DATA[:2]]), "864 values"),
        (lambda: records([DATA[0, :0]]), "0 values"),
        (lambda: records([tensor(DATA[0].T)]), r"record 0, has shape \[3, 12, 12\]"),
        (lambda: records([tensor("text")]), "object for 'input': save it as float32"),
        (lambda: records([{"input": tensor(DATA)["input"][:99]}]), "neither a tensor nor an image"),
        (lambda: records([{"input": png(0)[:99]}]), "neither a tensor nor an image"),
        (lambda: records([DATA[0], DATA[1] * np.nan]), "a.tfrecord holds NaN.*sample 1"),
        (lambda: folder([DATA[0], LABELS]), r"arrays/0001.npy has shape \[6\]"),
        (lambda: folder([{"x": DATA[0], "y": 1}]), "arrays/0000.npz has an array 'x'"),
        (lambda: iter([]), "the calibration data holds no samples"),
        (lambda: DATA[:0], "the calibration data holds no samples"),
        (lambda: {}, "no array for the input 'input'"),
        (lambda: 5, "is of type int"),
        (lambda: lambda: None, "is of type NoneType"),
        (lambda: [DATA[0], DATA[1] * np.nan], "the calibration data holds NaN.*sample 1"),
        (lambda: [DATA[0], DATA[0, 1:]], r"item 1 of the calibration data has shape \[11, 12, 3\]"),
        (lambda: [None], "NoneType for 'input' that is no array"),
        (lambda: [[[1, 2], [3]]], "list for 'input' that is no array"),
        (lambda: [tf.ragged.constant([[1, 2], [3]])], "RaggedTensor for 'input'"),
        (lambda: [tf.sparse.from_dense(DATA[0])], "SparseTensor for 'input'"),
        (lambda: ["cat.png"], "save it as float32"),
        (lambda: [[DATA[0], LABELS]], r"2 values, but the graph's inputs are \['input'\]"),
        (lambda: [{"x": DATA[0], "y": 1}], "'x', which is not an input"),
        (lambda: [DATA[0], {}], "give the same inputs each time"),
        (lambda: Dataset.from_tensor_slices(DATA).repeat(), "dataset is infinite"),
        (failing_dataset, "dataset cannot be read.*absent.png"),
    ],
)
def test_bad_data_is_refused_in_one_line(make, message):
    with pytest.raises(InputError, match=message) as error:
        list(samples(make()))
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("make", "shape", "message"),
    [
        (lambda: [DATA[0], DATA[1, 1:]], (2, None, 12, 3), "give each batch one shape"),
        (lambda: records(DATA), (None, None, None, 3), "several sizes open"),
    ],
)
def test_data_that_cannot_take_the_inputs_shape_is_refused(make, shape, message):
    with pytest.raises(InputError, match=message):
        samples(make(), shape)


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_a_cut_anywhere_in_a_record_is_noticed(name):
    whole = Path(records([[1.0, 2.0], [3.0, 4.0]], name)).read_bytes()
    # A plain file that ends between two records is a valid one.
    for size in set(range(1, len(whole))) - {len(whole) // 2}:
        Path(name).write_bytes(whole[:size])
        with pytest.raises(InputError, match="truncated"):
            samples(name, (None, 2))
