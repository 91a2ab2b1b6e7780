"""A program outside the checkout builds against the installed C library."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from installs import output_of

import graphpress
from support import DATA, ROOT, build, examples, quantize, save, small_network


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """It is moved, as a package's files are."""
    folder = tmp_path_factory.mktemp("library")
    output_of(ROOT / "run", "install", "staged", cwd=folder)
    return (folder / "staged").rename(folder / "prefix")


@pytest.fixture(autouse=True)
def _project(in_scratch_folder):
    shutil.copy(ROOT / "tools/runtime/example.c", "app.c")
    save(quantize(build(small_network), DATA)[0], "model.pb")
    DATA.tofile("input.raw")


def assert_answers(program, **variables):
    command = [program, "model.pb", "input.raw", *map(str, DATA.shape)]
    expected = graphpress.load_graph("model.pb")(DATA).ravel()
    assert np.array_equal(
        np.frombuffer(subprocess.check_output(command, env=variables), "f"), expected
    )


def test_with_pkg_config(prefix):
    (command,) = (
        x for x in examples("docs/deploy.md", "sh", "C and C++").splitlines() if "pkg-config" in x
    )
    variables = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    output_of("sh", "-c", command, env=variables)
    assert_answers("./app", LD_LIBRARY_PATH=str(prefix / "lib"))


def test_with_cmake(prefix):
    start = "cmake_minimum_required(VERSION 3.16)\nproject(app C)\nadd_executable(app app.c)\n"
    Path("CMakeLists.txt").write_text(start + examples("docs/deploy.md", "cmake"))
    output_of("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", "build")
    assert_answers("build/app")
