"""Imports point one way: a folder imports only from itself and from those before it."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).absolute().parents[1] / "py/graphpress"
# Each entry stands for the files directly in that folder. "." has the public modules.
FOLDERS = [
    "base",
    "runtime",
    "runtime/serving",
    "graph",
    "rewrite",
    "opset",
    "data",
    "data/synthetic",
    "freeze",
    "models",
    "quantize/match",
    "quantize/plan",
    "quantize/lower",
    "quantize/verify",
    "quantize/calibrate",
    "quantize/grouped",
    "quantize",
    "transform/native",
    "transform/old_quantizers",
    "transform",
    "describe",
    "bench",
    "bench/device",
    "report",
    "api",
    "aot",
    "utility",
    ".",
    "kernels",
    "cli",
]
FILES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))


def imported_names(file):
    """Those inside functions too. `from a import b` gives a.b."""
    for node in ast.walk(ast.parse((PACKAGE / file).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def file_of(name):
    path = Path(*name.split(".")[1:])
    candidates = (x for p in (path, *path.parents) for x in (Path(f"{p}.py"), p / "__init__.py"))
    return next(candidate for candidate in candidates if candidate in FILES)


def imports():
    """Pairs of a file of the package, and one that it imports."""
    return [
        (file, file_of(name))
        for file in FILES
        for name in imported_names(file)
        if name.split(".")[0] == "graphpress"
    ]


def test_every_folder_is_listed():
    assert Path("cli/dispatch.py") in FILES
    assert {str(file.parent) for file in FILES} <= set(FOLDERS)


def test_no_folder_imports_from_a_later_one():
    backwards = [
        f"{file} imports {imported}"
        for file, imported in imports()
        if FOLDERS.index(str(imported.parent)) > FOLDERS.index(str(file.parent))
    ]
    assert not backwards


def test_nothing_imports_the_root():
    assert not [file for file, imported in imports() if imported == Path("__init__.py")]
