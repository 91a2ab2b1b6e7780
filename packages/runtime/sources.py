"""Makes the modules of graphpress_runtime from those of graphpress, by renaming their imports."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
PACKAGE = HERE.parents[1] / "py/graphpress"
# The wheel holds these, and what they import.
ROOTS = ("runtime/__init__.py", "cli/serve.py")


def files() -> Iterator[tuple[str, str]]:
    """The path of each file in the wheel, and its text."""
    yield "graphpress_runtime/py.typed", ""
    yield "graphpress_runtime/__main__.py", (HERE / "command.py").read_text("utf-8")
    for path in sorted(_needed()):
        name = path.relative_to(PACKAGE).as_posix().removeprefix("runtime/")
        text = path.read_text("utf-8")
        text = re.sub(r"(?m)^( *from graphpress)(\.runtime)?\b", r"\1_runtime", text)
        yield f"graphpress_runtime/{name}", text


def _needed() -> set[Path]:
    needed: set[Path] = set()
    waiting = [PACKAGE / name for name in ROOTS]
    while waiting:
        path = waiting.pop()
        if path.is_file() and path not in needed and path.parent != PACKAGE:
            needed.add(path)
            waiting.append(path.with_name("__init__.py"))
            for module in _imported_modules(path):
                waiting += [module.with_suffix(".py"), module / "__init__.py"]
    return needed


def _imported_modules(path: Path) -> Iterator[Path]:
    """Of graphpress, without a suffix. What `from a import b` names may be a module too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("graphpress."):
            module = PACKAGE.joinpath(*str(node.module).split(".")[1:])
            yield from (module, *(module / alias.name for alias in node.names))
