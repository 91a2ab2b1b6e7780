"""The error that bad input raises."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """Its message is one line that names the file, node or flag, and the cure."""


@contextlib.contextmanager
def refusing_malformed_nodes() -> Iterator[None]:
    """Code that walks a graph trusts each node to have the inputs and attributes of its op."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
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
