"""Starts the benchmark_model binary: here, with TensorFlow's libraries, or on a device."""

import os
import subprocess
import sys
from pathlib import Path

from graphpress.base import formats, native_files
from graphpress.base.children import tied
from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_writable
from graphpress.base.scratch import scratch_folder
from graphpress.cli.command import load_tensorflow, reporting_errors

_DEVICE_FLAGS = {"--device", "--device_abi", "--device_binary"}


def run() -> None:
    # `bazel run` starts a tool in its runfiles, and names the user's folder here.
    os.chdir(os.environ.pop("BUILD_WORKING_DIRECTORY", "."))
    flags = dict(word.partition("=")[::2] for word in sys.argv[1:])
    if flags.keys() & {"-h", "--help"}:
        flags = {}
    graph = Path(flags.get("--graph", "")).expanduser()
    with reporting_errors():
        if flags.keys() & _DEVICE_FLAGS:
            from graphpress.bench.device.benchmark import benchmark_on_device

            return benchmark_on_device(sys.argv[1:], load_tensorflow)
        if flags and len({word for word in sys.argv if word.startswith("--graph=")}) > 1:
            raise InputError("several --graph flags need --device: on a host, time one at a time")
        if flags.get("--output_json"):  # The binary sees only a frozen copy of a whole model.
            InputFiles().plus(flags.get("--graph")).check_spared(Path(flags["--output_json"]))
            check_writable(Path(flags["--output_json"]))
        command = [str(native_files.find("benchmark_model")), *sys.argv[1:]]
        if flags.get("--graph") and formats.is_whole_model(graph):
            sys.exit(_run_on_whole_model(command, graph))
        os.execve(command[0], command, native_files.tensorflow_environment())


def _run_on_whole_model(command: list[str], path: Path) -> int:
    """The binary reads only GraphDefs. Of a flag that is repeated, it takes the last."""
    environment = native_files.tensorflow_environment()
    load_tensorflow()

    from graphpress.graph.files import write_graph
    from graphpress.models.reading import read_main_part

    part = read_main_part(path)
    with scratch_folder() as folder:
        write_graph(part.graph_def, frozen := folder / f"frozen_{path.resolve().stem}.pb")
        outputs = f"--output_layer={','.join(part.outputs)}"
        words = tied(command[0], outputs, *command[1:], f"--graph={frozen}")
        return subprocess.run(words, env=environment).returncode
