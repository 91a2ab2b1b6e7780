"""The wheels of graphpress-runtime."""

import json
import os
import re
import shutil
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from installs import new_environment, output_of, wheel

import graphpress
from support import DATA, FIXTURES, ROOT, assert_refused, examples, small_keras_model

MACHINES = ["x86_64", "aarch64"]
RUNS_THE_FIXTURES = f"""
import pickle, platform, numpy as np, graphpress_runtime as runtime
recorded = np.load("{FIXTURES}/saved_model_1.npz")
model = runtime.load("{FIXTURES}/saved_model_1", threads=2)
for each in (model, pickle.loads(pickle.dumps(model))):
    assert np.array_equal(each(recorded["input"]), recorded["output"])
try:
    runtime.load("{FIXTURES}/format_1_layers.pb", outputs="absent")
except runtime.InputError:
    try:
        runtime.load("{FIXTURES}/saved_model_1")(recorded["input"][0])
    except runtime.InputError:
        print(platform.machine())"""


@pytest.mark.parametrize("machine", MACHINES)
def test_it_is_small_typed_and_has_the_tag_that_auditwheel_finds(machine):
    path = wheel("graphpress_runtime", machine)
    with zipfile.ZipFile(path) as archive:
        assert sum(entry.file_size for entry in archive.infolist()) < 5_000_000
        assert "graphpress_runtime/py.typed" in archive.namelist()
        assert all(name.startswith("graphpress_runtime") for name in archive.namelist())
    audit = " ".join(output_of("auditwheel", "show", path).split())
    tag = re.search(r'consistent with the following platform tag: "(manylinux\w+)"', audit)[1]
    assert path.name.endswith(f"{tag}.whl")


def test_it_needs_only_numpy(bare):
    installed = {entry["name"] for entry in json.loads(bare.pip("list", "--format=json"))}
    assert installed == {"graphpress-runtime", "numpy"}
    assert bare.python(RUNS_THE_FIXTURES) == "x86_64"
    assert_refused(bare.run("graphpress", "serve", "model.pb"), "[serve]")
    assert_refused(bare.run("graphpress", "quantize_graph"), "install graphpress itself")


def test_the_deployment_pages_example(bare):
    graphpress.load(small_keras_model()).quantize(DATA).save("small")
    np.save("images.npy", DATA)
    bare.python(examples("docs/deploy.md", heading="Python") + "np.save('scores.npy', scores)")
    np.testing.assert_array_equal(np.load("scores.npy"), graphpress.load_graph("small")(DATA))


def test_a_type_checker_sees_its_types(bare):
    Path("user.py").write_text("import graphpress_runtime as r\nr.load('a', threads='2')\n")
    check = [sys.executable, "-m", "mypy", f"--python-executable={bare.folder}/bin/python"]
    (error,) = re.findall("error: (.*)", bare.run(*check, "user.py").stdout)
    assert '"threads"' in error


@pytest.mark.parametrize("order", [1, -1])
def test_both_packages_work_side_by_side(order, tmp_path):
    environment = new_environment(tmp_path / "both", "numpy", "absl-py")
    for package in ["graphpress", "graphpress_runtime"][::order]:
        environment.pip("install", "--no-deps", wheel(package, "x86_64"))
    other = RUNS_THE_FIXTURES.replace("graphpress_runtime", "graphpress.runtime")
    assert environment.python(RUNS_THE_FIXTURES + other).split() == ["x86_64"] * 2
    assert "quantize_graph" in environment.run("graphpress", "--help").stdout


def test_both_packages_ask_for_the_same_server():
    full, small = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "packages/runtime")
    )
    (server,) = full["optional-dependencies"]["serve"]
    assert server in small["optional-dependencies"]["serve"]
    assert server in (ROOT / "py/graphpress/cli/serve.py").read_text()


def test_the_full_wheel_holds_a_benchmark_for_each_android_abi():
    with zipfile.ZipFile(wheel("graphpress", "x86_64")) as archive:
        for cpu, machine in {"arm": 40, "arm64": 183, "x86_64": 62}.items():
            assert archive.read(f"graphpress/native/android_{cpu}/benchmark_model")[18] == machine


@pytest.fixture(scope="module")
def arm_python(tmp_path_factory):
    """conda-forge's Python for aarch64, on glibc 2.28, with the wheel and its NumPy."""
    prefix = tmp_path_factory.mktemp("aarch64") / "python"
    if not (conda := shutil.which("micromamba") or shutil.which("conda")):
        pytest.skip("it needs micromamba or conda")
    flags = ["--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
    packages = ["--platform=linux-aarch64", "python=3.11", "sysroot_linux-aarch64=2.28"]
    output_of(conda, "create", *flags, "--prefix", prefix, *packages)
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 29)]
    target = [f"--target={prefix}/wheels", "--python-version=3.11", "--only-binary=:all:"]
    pip = [sys.executable, "-m", "pip", "install", *platforms, *target]
    output_of(*pip, wheel("graphpress_runtime", "aarch64"))
    return prefix


@pytest.mark.parametrize("cpu", ["cortex-a53", "neoverse-n1", "max"])
def test_the_aarch64_wheel_gives_the_same_bytes_under_qemu(arm_python, cpu):
    qemu = ["qemu-aarch64", "-cpu", cpu, "-L", arm_python / "aarch64-conda-linux-gnu/sysroot"]
    variables = {"PATH": os.environ["PATH"], "PYTHONPATH": str(arm_python / "wheels")}
    python = [arm_python / "bin/python", "-c", RUNS_THE_FIXTURES]
    assert output_of(*qemu, *python, env=variables) == "aarch64"
