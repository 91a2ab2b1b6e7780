"""Writing spares the inputs, other models, read-only files, and what users keep in a folder."""

import contextlib
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import graphpress
from graphpress import utility
from graphpress.base.errors import InputError
from support import DATA, assert_refused, build, load, save, tool

NETWORK = build(lambda x, w: tf.nn.relu(w.conv(tf.identity(x), 64)))
MODEL = graphpress.load(NETWORK, outputs="output")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextlib.contextmanager
def refused(message):
    before = everything()
    with pytest.raises(InputError, match=message):
        yield
    assert everything() == before


def write(path, text="mine"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.mark.parametrize("is_ours", [False, True])
@pytest.mark.parametrize(
    "name", ["assets/logo.png", "debug/.notes", "variables/variables.index", "saved_model.pb"]
)
def test_a_folder_with_a_users_file_is_not_replaced(name, is_ours):
    if is_ours:
        MODEL.save("app")
    write(f"app/{name}")
    with refused(f"would lose app/{name}"):
        MODEL.save("app")


def test_our_own_saved_model_is_replaced_even_after_a_move():
    MODEL.save("first")
    before = os.path.getsize("first/saved_model.pb")
    Path("first").rename("second")
    MODEL.quantize(DATA).save("second")
    assert os.path.getsize("second/saved_model.pb") != before


def test_what_is_read_only_stays():
    MODEL.save("model"), MODEL.save("net.pb")
    for path, file in (("model", "model/saved_model.pb"), ("net.pb", "net.pb")):
        Path(file).chmod(0o444)
        with refused(f"{file}, which is read-only"):
            MODEL.save(path)


@pytest.mark.parametrize(
    "name",
    [
        *("a.keras", "a.h5", "a.ckpt-5.index", "a.data-00000-of-00001", "a.meta", "checkpoint"),
        *("model/saved_model.pb", "model/assets/words.txt"),
    ],
)
def test_no_file_of_a_trained_model_is_replaced(name):
    write("model/saved_model.pb"), write(name)
    Path("link.pb").symlink_to(name)
    for path in (name, "link.pb"):
        with refused("belongs to a Keras model"):
            utility.write_graph(NETWORK, path)


def test_only_an_exact_rewrite_takes_the_place_of_its_input():
    MODEL.save("net.pb"), MODEL.save("model")
    Path("link.pb").symlink_to("net.pb")
    for source, target in (("net.pb", "link.pb"), ("model/saved_model.pb", "model")):
        model = graphpress.load(source)
        for result in (model.quantize(DATA).optimize(), model.transform("quantize_weights")):
            with refused("would destroy the input"):
                result.save(target)
        model.optimize().save(target)
    assert len(load("net.pb").node) < len(NETWORK.node)


def test_samples_and_plans_are_spared_but_earlier_results_beside_them_are_not():
    Path("photos").mkdir()
    for index in range(3):
        Image.fromarray(np.uint8(DATA[index] * 60 + 128)).save(f"{index}.png")
        Path(f"photos/{index}.png").symlink_to(f"../{index}.png")
    small = MODEL.quantize("photos", image_scale=1 / 255)
    for _ in range(2):
        small.save("photos/int8.pb"), small.save_plan("plan.json")
    with refused("would destroy the input .*photos"):
        small.save_plan("1.png")
    with refused(r"would destroy the input .*plan\.json"):
        MODEL.quantize(DATA, plan="plan.json").save_plan("plan.json")


@pytest.mark.parametrize(
    "line",
    [
        "quantize_graph --input=float.pb --output=x.npy --calibration_data=x.npy",
        "quantize_graph --input=float.pb --output=a.pb --labels=net.h --max_accuracy_drop=1 "
        "--report=net.h",
        "transform_graph --in_graph=float.pb --out_graph=float.pb --transforms=round_weights",
        "optimize_for_inference --input=float.pb --output=x.npy --verify_data=x.npy",
        "freeze_graph --input_graph=float.pb --output_graph=float.pb",
        "graph_to_dot --graph=float.pb --dot_output=float.pb",
        "compile_graph --graph=float.pb --cpp_class=Net --output_prefix=net",
        "benchmark_model --graph=float.pb --output_json=float.pb",
        "benchmark_model --device --graph=float.pb --output_json=float.pb",
        "demo --output_dir=.",
    ],
)
def test_no_command_writes_over_a_users_file(line):
    save(NETWORK, "float.pb"), np.save("x.npy", DATA), write("net.h")
    before = everything()
    assert_refused(tool("graphpress", *line.split()), "would")
    assert everything() == before
