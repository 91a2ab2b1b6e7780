"""Fuzzes the parser of transform strings. Start it with `./run fuzz transforms`."""

import sys
import zlib

import atheris

with atheris.instrument_imports(include=["graphpress"]):
    from grammar_properties import KEYS, TOKENS, VALUES, check

# Instrumented, this takes seconds. grammar_test.py tries longer ones.
LONGEST_REPETITION = 50_000


def raw_text(source):
    """Decoded as Python decodes a command's arguments."""
    return source.ConsumeBytes(source.ConsumeIntInRange(0, 40)).decode(errors="surrogateescape")


def token(source):
    return source.PickValueInList(list(TOKENS))


def step(source):
    """Coverage sees nothing inside a regular expression, so well-formed steps are given."""
    name = source.PickValueInList(list(KEYS))
    pairs = [
        f"{source.PickValueInList(KEYS[name])}={value(source)}"
        for _ in range(source.ConsumeIntInRange(0, 5))
    ]
    return f"{name}({', '.join(pairs)}) "


def value(source):
    if source.ConsumeBool():
        return source.PickValueInList(list(VALUES))
    return source.PickValueInList(["{}", '"{}"', "'{}'"]).format(raw_text(source))


def test_one_input(data):
    source = atheris.FuzzedDataProvider(data)
    is_long = zlib.crc32(data) % 2000 == 1  # These are slow, so mutants must not inherit it.
    where = source.ConsumeIntInRange(0, 255)
    pieces = []
    while source.remaining_bytes():
        pieces.append(source.PickValueInList([step, token, raw_text])(source))
    if is_long and pieces:
        start = where % len(pieces)
        repeated = "".join(pieces[start : start + 1 + where // 64])
        pieces.insert(start, repeated * (LONGEST_REPETITION // max(len(repeated), 1)))
    check("".join(pieces))


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
