"""Joins C++ files into one, so that compiling it does not depend on the include path."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_INCLUDE = re.compile(r'\s*#\s*include\s+"(.+?)"')
_IF = re.compile(r"\s*#\s*if")
_ELSE = re.compile(r"\s*#\s*el")
_END_IF = re.compile(r"\s*#\s*endif")
_GUARD = re.compile(r"(?:\s|//.*|/\*[\s\S]*?\*/)*+#ifndef (\w+).*\n#define \1\b")


def amalgamate(source: str, folders: Sequence[Path], kept: tuple[str, ...]) -> str:
    """Replaces each quoted #include with its file, from the first of the folders that has it.

    An #include stays if its name starts with one of `kept`, or if no folder has the file.
    """

    def expand(text: str, included: set[str]) -> Iterator[str]:
        # One set for each open #if. The compiler may skip a branch, so a file that a branch
        # includes counts as included only until that branch ends. An include guard is no branch.
        scopes = [included]
        before_guard = bool(_GUARD.match(text))
        for line in text.splitlines():
            if _IF.match(line):
                scopes.append(included if before_guard else set(scopes[-1]))
                before_guard = False
            elif _END_IF.match(line):
                scopes.pop()
            elif _ELSE.match(line):
                scopes[-1] = set(scopes[-2])
            elif (include := _INCLUDE.match(line)) and not (name := include[1]).startswith(kept):
                if name in scopes[-1]:
                    continue
                if path := next((x / name for x in folders if (x / name).is_file()), None):
                    scopes[-1].add(name)
                    yield from expand(path.read_text(encoding="utf-8"), scopes[-1])
                    continue
            yield line

    return "\n".join(expand(source, set())) + "\n"
