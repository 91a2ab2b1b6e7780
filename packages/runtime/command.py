"""usage: graphpress serve MODEL [FLAGS]      (graphpress serve --help lists the flags)

This is graphpress-runtime, which only runs models. The other tools come with graphpress itself.
"""

import importlib
import importlib.util
import sys


def run() -> None:
    # Both packages install this command, and pip keeps that of whichever came last.
    if importlib.util.find_spec("graphpress"):
        importlib.import_module("graphpress.cli.dispatch").run()
    elif sys.argv[1:] in ([], ["-h"], ["--help"]):
        print(__doc__, end="")
    elif (tool := sys.argv.pop(1)) != "serve":
        _fail(f"graphpress-runtime has only `serve`: for {tool!r}, install graphpress itself")
    elif not importlib.util.find_spec("absl"):
        _fail("the server is not installed: install graphpress-runtime with its extra [serve]")
    else:
        importlib.import_module("graphpress_runtime.cli.serve").run()


def _fail(message: str) -> None:
    print("error:", message, file=sys.stderr)
    sys.exit(255)


if __name__ == "__main__":
    run()
