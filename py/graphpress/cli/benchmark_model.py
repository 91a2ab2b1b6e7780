"""Starts the benchmark_model binary, and tells it where TensorFlow is."""

import importlib.util
import os
import sys

from graphpress import native_files
from graphpress.cli.command import fail
from graphpress.errors import InputError


def run() -> None:
    try:
        binary = native_files.find("benchmark_model")
    except InputError as error:
        fail(str(error))
    tensorflow = importlib.util.find_spec("tensorflow")
    if tensorflow is None or not tensorflow.submodule_search_locations:
        fail("TensorFlow is not installed: run `pip install tensorflow`")
    folders = [*tensorflow.submodule_search_locations, os.environ.get("LD_LIBRARY_PATH")]
    environment = os.environ | {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders))}
    os.execve(binary, [str(binary), *sys.argv[1:]], environment)
