"""Prints the first difference between two graphs. Exits with 0 if there is none, else with 1.

example: compare_graphs actual.pb expected.pb
"""

import sys
from pathlib import Path

from absl import flags

from graphpress.cli.command import load_tensorflow, run_command

FLAGS = flags.FlagValues()


def _main(actual: Path, expected: Path) -> None:
    load_tensorflow()

    from graphpress.describe.difference import first_difference
    from graphpress.graph.files import read_graph

    difference = first_difference(read_graph(actual), read_graph(expected))
    print(difference or "Graphs are equal.")
    sys.exit(1 if difference else 0)


def run() -> None:
    run_command(__doc__, FLAGS, _main, files=2)


if __name__ == "__main__":
    run()
