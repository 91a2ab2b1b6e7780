"""The error that bad input raises."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Its message is one line that names the file, node or flag, and the cure."""


def nearest(name: str, names: Iterable[str]) -> str:
    """Lists the names most like a mistyped one."""
    names = list(names)
    in_a_scope = [known for known in names if known.lower().endswith("/" + name.lower())]
    similar = difflib.get_close_matches(name, names, n=3, cutoff=0)
    return ", ".join(repr(known) for known in list(dict.fromkeys(in_a_scope + similar))[:3])
