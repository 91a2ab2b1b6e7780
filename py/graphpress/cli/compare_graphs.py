"""Prints the first difference between two graphs. Exits with 0 if there is none, else with 1.

With --data, it runs both graphs instead, and prints how far apart each shared tensor is.

example: compare_graphs actual.pb expected.pb
         compare_graphs int8.pb float.pb --data=samples.npz
"""

import sys
from pathlib import Path

from absl import flags

from graphpress.base.errors import InputError
from graphpress.cli import data_flags
from graphpress.cli.command import load_tensorflow, optional_path, run_command

FLAGS = flags.FlagValues()
data_flags.define(FLAGS, "data")


def _compare_values(actual: Path, expected: Path, data: Path) -> None:
    load_tensorflow()

    from graphpress.report.file_comparison import compare_files

    options = data_flags.image_options(FLAGS)
    print(compare_files(actual, expected, data, FLAGS.output_node_names, options))


def _main(actual: Path, expected: Path) -> None:
    if data := optional_path(FLAGS, "data"):
        return _compare_values(actual, expected, data)
    if given := [name for name in FLAGS if FLAGS[name].present]:
        raise InputError(f"--{given[0]} is for running the graphs: give samples as --data")
    load_tensorflow()

    from graphpress.describe.difference import first_difference
    from graphpress.models.reading import read_main_part

    difference = first_difference(*(read_main_part(x).graph_def for x in (actual, expected)))
    print(difference or "Graphs are equal.")
    sys.exit(1 if difference else 0)


def run() -> None:
    run_command(__doc__, FLAGS, _main, files=2)


if __name__ == "__main__":
    run()
