"""Reads a pipeline: `name` or `name(key=value, key="a,b")`, with white space between them."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from graphpress.base.errors import InputError, nearest
from graphpress.transform.arguments import Argument
from graphpress.transform.table import IGNORE_ERRORS, TRANSFORMS, Transform

# A shell leaves the backslash of a continued line inside single quotes.
_SPACE = r"(?:\s|\\(?=\s|$))*+"
_NAME = re.compile(rf"(\w+){_SPACE}(\({_SPACE})?")
_ARGUMENT = re.compile(
    rf"""(\w+){_SPACE}={_SPACE}(?:"([^"]*)"|'([^']*)'|([^\s,()"'\\]+)){_SPACE},?{_SPACE}"""
)
_GAP = re.compile(_SPACE)
# No path or command holds a NUL, and no graph the surrogate that stands for a byte outside UTF-8.
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_LONGEST_ECHO = 60


@dataclass(frozen=True)
class Step:
    transform: Transform
    arguments: dict[str, Any]  # Each one that the transform declares.
    ignore_errors: bool = False


def parse(text: str) -> list[Step]:
    if stray := _NOT_TEXT.search(text):
        raise InputError(f"expected UTF-8 text at {_excerpt(text, stray.start())}: type it again")
    steps = []
    position = _skip_gap(text, 0)
    while position < len(text):
        head = _NAME.match(text, position)
        if not head:
            raise InputError(f"expected a transform's name at {_excerpt(text, position)}")
        name, position = _shortened(head[1]), head.end()
        if name not in TRANSFORMS:
            raise InputError(
                f"Transform '{name}' not recognized. The nearest are {nearest(name, TRANSFORMS)}; "
                "`transform_graph --list_transforms` shows all"
            )
        given = defaultdict(list)
        if head[2]:
            while argument := _ARGUMENT.match(text, position):
                given[argument[1]].append(next(v for v in argument.groups()[1:] if v is not None))
                position = argument.end()
            if not text.startswith(")", position):
                raise InputError(
                    f"{name}: expected key=value or the closing bracket at "
                    f"{_excerpt(text, position)}; quote a value that has commas or spaces"
                )
            position = _skip_gap(text, position + 1)
        steps.append(_step(TRANSFORMS[name], given))
    if not steps:
        raise InputError("the list of transforms is empty: see `transform_graph --list_transforms`")
    return steps


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _excerpt(text: str, position: int) -> str:
    return repr(text[position : position + 30]) if position < len(text) else "the end"


def _shortened(word: str) -> str:
    return word[:_LONGEST_ECHO] + "..." * (len(word) > _LONGEST_ECHO)


def _step(transform: Transform, given: dict[str, list[str]]) -> Step:
    declared = {each.name: each for each in (*transform.arguments, IGNORE_ERRORS)}
    for unknown in (_shortened(key) for key in given if key not in declared):
        raise InputError(
            f"{transform.name} has no argument {unknown!r}; "
            f"the nearest are {nearest(unknown, declared)}"
        )
    values = {key: _value(transform, each, given.get(key, [])) for key, each in declared.items()}
    ignore_errors = values.pop(IGNORE_ERRORS.name)
    return Step(transform, values, ignore_errors)


def _value(transform: Transform, argument: Argument, texts: list[str]) -> Any:
    if argument.required and not texts:
        raise InputError(f"{transform.name} needs an argument: add ({argument.name}=...)")
    if len(texts) > 1 and not argument.repeated:
        raise InputError(f"{transform.name} has {argument.name} {len(texts)} times: give it once")
    values = []
    for text in texts or ([] if argument.default is None else [argument.default]):
        try:
            values.append(argument.kind.read(text))
        except (ValueError, KeyError):
            raise InputError(
                f"{transform.name}: {argument.name} must be {argument.kind.description}, "
                f"not {_shortened(text)!r}"
            ) from None
    return values if argument.repeated else next(iter(values), None)
