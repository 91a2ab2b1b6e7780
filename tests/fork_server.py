"""Runs commands in forks of a process that has imported TensorFlow, which saves seconds on each.

A command still has its own process, folder, environment, output and exit status. It does not
inherit the test's resource limits, or the variables that TensorFlow reads at import.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from graphpress.cli import dispatch
from graphpress.cli.command import load_tensorflow

_FIRST_ENVIRONMENT = dict(os.environ)  # Before any test changes it.


@functools.cache
def _server():
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    server = subprocess.Popen(
        [sys.executable, __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd="/",
        env=_FIRST_ENVIRONMENT | {"PYTHONPATH": path},
        text=True,
    )
    atexit.register(server.communicate)
    return server


def call(words, environment):
    """Like subprocess.run of `graphpress WORDS`, with its output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = [os.path.join(folder, name) for name in ("stdout", "stderr")]
        request = [list(map(os.fspath, words)), os.getcwd(), environment, outputs]
        print(json.dumps(request), file=_server().stdin, flush=True)
        status = int(_server().stdout.readline())
        return subprocess.CompletedProcess(words, status, *(Path(x).read_text() for x in outputs))


def _serve():
    load_tensorflow()
    importlib.import_module("graphpress.api.loading")  # With it, most of what commands need.
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            return _run_command(*json.loads(line))  # It then exits as any Python process does.
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _run_command(words, folder, environment, outputs):
    for descriptor, path in enumerate([os.devnull, *outputs]):
        with open(path, "w" if descriptor else "r") as file:
            os.dup2(file.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # It is found again, from TMPDIR.
    sys.argv = ["graphpress", *words]
    dispatch.run()


if __name__ == "__main__":
    _serve()
