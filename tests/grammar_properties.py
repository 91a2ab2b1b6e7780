"""What holds for every transform string. The fuzzer and grammar_test.py both check it."""

from graphpress.base.errors import InputError
from graphpress.transform.grammar import parse
from graphpress.transform.table import IGNORE_ERRORS, TRANSFORMS

LONGEST_MESSAGE = 1000

VALUES = (
    *("0", "1", "-1", "256", "1.5", "1e400", "nan", "1_0", str(2**63), "true", "False", "float"),
    *("qint8", "Identity", "a:0", "é", '""', '" "', '"1,?,3"', "'0.5, 2'", "'a\"b'", '"a=b)"'),
)
MARKS = ("(", ")", "=", ",", " ", "\n", "\\", "\\\n", '"', "'", "\0", "\udc80", "\u2028")
KEYS = {
    name: [argument.name for argument in (*transform.arguments, IGNORE_ERRORS)]
    for name, transform in TRANSFORMS.items()
}
WORDS = (*TRANSFORMS, *sorted({f"{key}=" for keys in KEYS.values() for key in keys}))
TOKENS = (*WORDS, *VALUES, *MARKS)


def check(text):
    """It is refused in one short line, or it parses to steps that survive being printed."""
    try:
        steps = parse(text)
    except InputError as error:
        (line,) = str(error).splitlines()
        assert len(line) <= LONGEST_MESSAGE and line.isprintable()
        return
    printed = " ".join(map(_printed, steps))
    assert b"\0" not in printed.encode()
    assert parse(printed) == steps
    assert parse(f"{text}\n{text}") == steps * 2


def _printed(step):
    assert list(step.arguments) == [argument.name for argument in step.transform.arguments]
    pairs = [f"ignore_errors={step.ignore_errors}"]
    for argument in step.transform.arguments:
        given = step.arguments[argument.name]
        values = given if argument.repeated else [] if given is None else [given]
        assert values or not argument.required
        pairs += [f"{argument.name}={_quoted(value)}" for value in values]
    return f"{step.transform.name}({', '.join(pairs)})"


def _quoted(value):
    if isinstance(value, tuple):
        value = ",".join("?" if each is None else str(each) for each in value)
    return f"'{value}'" if '"' in str(value) else f'"{value}"'
