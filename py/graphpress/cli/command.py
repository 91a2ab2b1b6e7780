"""What the commands share: flags, help, and errors in one line.

Nothing here imports TensorFlow, and a command imports it only after its flags are read.
"""

import contextlib
import gc
import importlib
import io
import logging
import os
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NoReturn

from absl import flags

from graphpress.base.cpus import default_thread_count
from graphpress.base.errors import Error, InputError, nearest
from graphpress.base.interruptions import exiting_on_signals
from graphpress.base.quiet import silenced_stderr

FAILURE = 255  # As in the original tools.
_BOOL_WORDS = ("true", "false", "t", "f", "1", "0")  # Those that absl takes, in any case.


def run_command(
    usage: str | None, values: flags.FlagValues, main: Callable[..., None], files: int = 0
) -> NoReturn:
    """`main` takes the paths of as many `files` as the command has besides its flags."""
    # `bazel run` starts a tool in its runfiles, and names the user's folder here.
    os.chdir(os.environ.pop("BUILD_WORKING_DIRECTORY", "."))
    if {"-h", "--help", "--helpshort", "--helpfull"} & set(sys.argv[1:]):
        print(_help(usage or "", values))
        sys.exit(0)
    log = logging.getLogger("graphpress")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    with reporting_errors():
        try:
            words = values(_join_bool_values(sys.argv, values))[1:]
        except flags.UnrecognizedFlagError as error:
            name = error.flagname
            fail(f"--{name} is not a flag; the nearest are {nearest(name, values)}")
        if len(words) > files:
            raise InputError(f"{words[files]!r} is not a flag: write --flag=value")
        if len(words) < files:
            raise InputError(f"give {files} file{'s' * (files > 1)}: see --help")
        main(*(Path(word).expanduser() for word in words))
    sys.exit(0)


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    try:
        with exiting_on_signals(), _checked_stdout():
            yield
    except Error as error:
        fail(error.for_commands)
    except flags.Error as error:
        fail(str(error))
    except BrokenPipeError:  # As with `| head`.
        sys.exit(FAILURE)
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except MemoryError:
        fail("there is not enough memory: close other programs, or give smaller inputs")


@contextlib.contextmanager
def _checked_stdout() -> Iterator[None]:
    """Flushes here, so that a failed write gives our one-line error instead of Python's at exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # A file's name may be any bytes.
    try:
        yield
    finally:
        try:
            print(end="", flush=True)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise OSError(error.errno, error.strerror, "standard output") from None


def _join_bool_values(words: list[str], values: flags.FlagValues) -> list[str]:
    """Scripts for the argparse tools write `--input_binary true`."""
    joined = words[:1]
    for word in words[1:]:
        name = joined[-1].removeprefix("--")
        is_bool = name in values and name != joined[-1] and values[name].boolean
        if is_bool and word.lower() in _BOOL_WORDS:
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def is_set(values: flags.FlagValues, name: str) -> bool:
    return values[name].value != values[name].default


def refuse_unused(values: flags.FlagValues, names: Iterable[str], need: str) -> None:
    """For flags that would have no effect."""
    for name in names:
        if is_set(values, name):
            raise InputError(f"--{name} {need}")


def warn_unused(values: flags.FlagValues, names: Iterable[str], reason: str) -> None:
    """For such flags that the original tools took, so that their scripts still run."""
    for name in names:
        if is_set(values, name):
            logging.getLogger("graphpress").warning(f"--{name} has no effect {reason}")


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
        # absl adds a second line to the help of a flag that may be repeated.
        text = f"  --{name:<30}{flag.help.partition(';' + chr(10))[0]}{default}"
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
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(default_thread_count()))
    # NumPy's threads would spin for 2^28 cycles after each product, against TensorFlow's.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    os.environ["KERAS_BACKEND"] = "tensorflow"  # Only that one gives a GraphDef.
    # TensorFlow would import Keras too: seconds that few commands have a use for.
    sys.modules.setdefault("keras", None)  # type: ignore[arg-type]
    gc.disable()  # TensorFlow's objects are never freed, so scanning them is wasted time.
    with silenced_stderr():
        importlib.import_module("tensorflow")
    gc.freeze()
    gc.enable()
    if sys.modules["keras"] is None:
        del sys.modules["keras"]
