"""Inputs as people have them: text from any editor, untidy folders of images, and odd paths."""

import io
import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from PIL import ExifTags, Image

import graphpress
from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions
from graphpress.data.labels import read_labels
from graphpress.data.samples import Samples
from graphpress.graph.files import read_graph
from graphpress.graph.index import Graph
from support import DATA, build, load, save, tool, v1

NETWORK = build(lambda x, w: tf.nn.relu(w.conv(x, 16)))
GREY = Image.new("RGB", (8, 8), (100, 100, 100))
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8))
GREY_16 = np.full((8, 8), 100 * 256, np.uint16)

as_editors_save = pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode("utf-16-le"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: f"\n{text}\n\n".replace("\n", " \t\n").encode(),
        lambda text: text.rstrip().encode(),
    ],
    ids=["notepad", "powershell", "big-endian", "blanks", "no-last-newline"],
)


@as_editors_save
def test_a_text_graph_is_the_same_in_python_and_in_benchmark_model(saved):
    Path("net.pbtxt").write_bytes(saved(f"# modèle 😀\n{text_format.MessageToString(NETWORK)}"))
    assert read_graph(Path("net.pbtxt")) == NETWORK
    result = tool("benchmark_model", "--graph=net.pbtxt", "--runtime=engine", "--max_num_runs=1")
    assert result.returncode == 0 and "Input shapes: [1,12,12,3]" in result.stderr


@as_editors_save
def test_labels_are_the_same(saved):
    Path("labels.txt").write_bytes(saved("2\n0\n11\n"))
    assert read_labels(Path("labels.txt"), 3).tolist() == [2, 0, 11]


@as_editors_save
def test_a_plan_is_the_same(saved):
    model = graphpress.load(NETWORK, outputs="output")
    plan = json.dumps({"format_version": 1, "tensors": {"input": {"min": -9, "max": 9}}}, indent=1)
    Path("saved.json").write_bytes(saved(plan))
    Path("plain.json").write_text(plan)
    actual, expected, unplanned = (
        model.quantize(DATA[:2], plan=path).graph_def for path in ("saved.json", "plain.json", None)
    )
    assert actual == expected != unplanned


def encoded(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def samples_of(files, graph_def=None):
    for name, contents in files.items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(contents)
    graph_def = graph_def or build(lambda x, w: x, (1, None, None, 3))
    samples = Samples("photos", Graph(graph_def), ["output"], ImageOptions(scale=(1,)))
    return [feeds["input"] for feeds in samples]


def test_an_untidy_folder_gives_every_image_and_no_warning():
    see_through = Image.new("RGBA", (8, 8), (100, 100, 100, 128))
    images = {
        "grey.png": encoded(GREY.convert("L"), "PNG"),
        "grey and alpha.png": encoded(see_through.convert("LA"), "PNG"),
        "rgba.png": encoded(see_through, "PNG"),
        "palette.png": encoded(see_through.quantize(), "PNG"),
        "palette.gif": encoded(GREY.quantize(), "GIF"),
        "cmyk.jpeg": encoded(GREY.convert("CMYK"), "JPEG"),
        "été/IMG_1.JPG": encoded(GREY, "JPEG"),
        "really a png.jpg": encoded(GREY, "PNG"),
        "cut exif.jpg": encoded(GREY, "JPEG", exif=b"Exif\0\0MM\0*\0\0\0\x08\0\x05\x01\x12"),
        "16.png": encoded(Image.fromarray(GREY_16), "PNG"),
        "16.tif": encoded(Image.fromarray(GREY_16), "TIFF"),
        "16.pgm": b"P5 8 8 65535\n" + GREY_16.astype(">u2").tobytes(),
    }
    strays = (".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX/._a.jpg", "a.mpg", "a.eps", "a.h5")
    with warnings.catch_warnings(record=True, action="always") as caught:
        samples = samples_of(images | dict.fromkeys(strays, b"stray"))
    np.testing.assert_array_equal(samples, np.full((len(images), 1, 8, 8, 3), 100))
    assert not [each for each in caught if "PIL" in each.filename]


def test_a_photo_is_turned_as_its_camera_says():
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    (sample,) = samples_of({"a.png": encoded(NOISE, "PNG", exif=exif)})
    np.testing.assert_array_equal(sample[0], np.rot90(NOISE, -1))


BROKEN = {
    "empty.jpg": b"",
    "cut.jpg": encoded(NOISE, "JPEG")[:-200],
    "cut.png": encoded(NOISE, "PNG")[:-200],
    "page.jpg": b"<html>404</html>",
    "float.tif": encoded(GREY.convert("F"), "TIFF"),
}


@pytest.mark.parametrize("name", [*BROKEN, "exif.png"])
def test_an_unusable_image_is_named(name):
    contents = BROKEN.get(name, encoded(GREY, "PNG", exif=b"Exif\0\0nonsense"))
    with pytest.raises(InputError, match=f"^photos/{name} "):
        samples_of({"a.png": encoded(GREY, "PNG"), name: contents})


@pytest.mark.parametrize("name", BROKEN)
def test_an_image_that_the_graph_cannot_decode_is_named(name):
    decoder = build(lambda x, w: tf.io.decode_jpeg(x, 3), (), dtype=tf.string)
    assert samples_of({"a.png": (png := encoded(GREY, "PNG"))}, decoder) == [png]
    with pytest.raises(InputError, match=f"^photos/{name} "):
        samples_of({name: BROKEN[name]}, decoder)


@pytest.mark.parametrize(
    "environment",
    [{"LC_ALL": "C", "PYTHONUTF8": "0"}, {"LC_ALL": "C.UTF-8", "PYTHONIOENCODING": "utf-8:strict"}],
)
def test_paths_with_spaces_and_accents_in_any_locale(environment):
    (folder := Path("mes modèles 模型")).mkdir()
    save(NETWORK, folder / "réseau.pb")
    NOISE.save(folder / os.fsdecode("été.JPG".encode("latin-1")))
    result = tool(
        "quantize_graph",
        *("--image_scale=1", "--output_node_names=output", f"--calibration_data={folder}"),
        *(f"--input={folder}/réseau.pb", f"--output={folder}/léger.pb", f"--save_plan={folder}/é"),
        **environment,
    )
    assert f"Wrote {folder}/léger.pb" in result.stdout, result.stderr
    assert "Int8Region" in {node.op for node in load(folder / "léger.pb").node}
    assert json.loads((folder / "é").read_text())["layers"]


@pytest.mark.parametrize("form", ["model.ckpt", "exported"])
def test_variables_are_read_from_odd_paths_or_the_path_is_blamed(form):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None], "input")
        y = tf.multiply(x, v1.Variable(3.0), "output")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "plain/model.ckpt")
        v1.saved_model.simple_save(session, "plain/exported", {"x": x}, {"y": y})
    folder = shutil.copytree("plain", "modèles (copy 2) 100%")
    assert graphpress.load(Path(folder, form), outputs="output")([2.0]) == 6
    for folder in ("run [2]", os.fsdecode(b"caf\xe9")):
        with pytest.raises(InputError, match="rename that folder"):
            graphpress.load(Path(shutil.copytree("plain", folder), form), outputs="output")
