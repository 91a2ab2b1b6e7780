"""The errors that graphpress raises."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class Error(Exception):
    """Its message is one line that names the file, node or flag, and says what to do."""

    def __init__(self, message: str) -> None:
        message = " ".join(message.splitlines())  # A damaged graph's names may hold line breaks.
        super().__init__(message)
        self.for_commands = message  # The API rewrites its flags as arguments.


class InputError(Error, ValueError):
    """A model, its data or an argument is at fault."""


class VerificationError(InputError):
    """A rewrite changed the graph's answers, or no 8-bit graph meets the budget."""


class InstallationError(Error, RuntimeError):
    """A part of graphpress or of what it needs is missing, or does not load."""


@contextlib.contextmanager
def refusing_malformed_nodes() -> Iterator[None]:
    """Turns the errors of code that meets a node with missing inputs or attributes into ours."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        cause = " ".join(repr(error).split())[:200]
        raise InputError(
            f"the graph seems to have a malformed node ({cause}): export it again"
        ) from error


def nearest(name: str, names: Iterable[str]) -> str:
    """Lists the names most like a mistyped one."""
    names = list(names)
    in_a_scope = [known for known in names if known.lower().endswith("/" + name.lower())]
    similar = difflib.get_close_matches(name, names, n=3, cutoff=0)
    return ", ".join(repr(known) for known in list(dict.fromkeys(in_a_scope + similar))[:3])
