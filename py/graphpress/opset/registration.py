"""Writes the op table as C++ calls, which the build includes in tools/ops/definitions.cc."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

from graphpress.opset.int8 import OPS
from graphpress.opset.spec import Input, Op, Trait


def _declaration(tensor: Input) -> str:
    return f"{tensor.name}: {tensor.length and tensor.length + ' * '}{tensor.type}"


def _list(texts: Iterable[str]) -> str:
    return "{" + ", ".join(map(json.dumps, texts)) + "}"


def _call(op: Op) -> str:
    outputs = [op.output] if op.output else []
    tensors = (_list(map(_declaration, side)) for side in (op.inputs, outputs))
    shape = "ShapeOfFirstInput" if Trait.SAME_SHAPE in op.traits else "kUnknownShape"
    return f"Define({', '.join([json.dumps(op.name), *tensors, _list(op.attributes), shape])});\n"


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(map(_call, OPS.values())))
