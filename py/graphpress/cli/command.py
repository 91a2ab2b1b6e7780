"""What the commands share: flags, help, and errors in one line.

Nothing here imports TensorFlow, and a command imports it only after its flags are read.
"""

import importlib
import os
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from absl import flags

from graphpress.errors import InputError, nearest
from graphpress.quiet import silenced_stderr

FAILURE = 255  # As in the original tools.


def run_command(usage: str | None, values: flags.FlagValues, main: Callable[[], None]) -> NoReturn:
    # `bazel run` starts a tool in its runfiles, and names the user's folder here.
    os.chdir(os.environ.pop("BUILD_WORKING_DIRECTORY", "."))
    if {"-h", "--help", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
        print(_help(usage or "", values))
        sys.exit(0)
    try:
        if stray := values(sys.argv)[1:]:
            raise InputError(f"{stray[0]!r} is not a flag: write --flag=value")
        main()
    except flags.UnrecognizedFlagError as error:
        fail(f"--{error.flagname} is not a flag; the nearest are {nearest(error.flagname, values)}")
    except (InputError, flags.Error) as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def fail(message: str) -> NoReturn:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(FAILURE)


def _help(usage: str, values: flags.FlagValues) -> str:
    lines = [usage]
    for name in values:
        flag = values[name]
        default = (
            "" if flag.default in (None, "", []) else f" ({flag.default_as_str.strip(chr(39))})"
        )
        text = f"  --{name:<30}{flag.help}{default}"
        lines += textwrap.wrap(text, 100, subsequent_indent=" " * 34)
    return "\n".join(lines)


def required_path(values: flags.FlagValues, name: str) -> Path:
    if not values[name].value:
        raise InputError(f"--{name} is required: see --help")
    return Path(values[name].value).expanduser()


def optional_path(values: flags.FlagValues, name: str) -> Path | None:
    return required_path(values, name) if values[name].value else None


def load_tensorflow(fastest_float: bool = False) -> None:
    """Imports it without its start-up notices, so that an error is the only line."""
    if fastest_float:  # oneDNN is off by default on some CPUs.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with silenced_stderr():
        importlib.import_module("tensorflow")
