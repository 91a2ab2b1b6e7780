"""Starts the benchmark_model binary, and tells it where TensorFlow is."""

import os
import sys

from graphpress import native_files
from graphpress.cli.command import fail
from graphpress.errors import InputError


def run() -> None:
    try:
        binary = native_files.find("benchmark_model")
        environment = native_files.tensorflow_environment()
    except InputError as error:
        fail(str(error))
    os.execve(binary, [str(binary), *sys.argv[1:]], environment)
