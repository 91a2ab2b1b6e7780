"""Joining C++ files into one."""

import subprocess
from pathlib import Path

import pytest

from graphpress.aot.amalgamation import amalgamate


@pytest.mark.parametrize("flags", [[], ["-DEARLY"]])
def test_a_file_is_there_once_whichever_branch_the_compiler_takes(flags):
    Path("a.h").write_text("// A header.\n#ifndef A_H\n#define A_H\nint a;\n#endif\n")
    Path("b.h").write_text('#ifndef B_H\n#define B_H\n#include "a.h"\nint b;\n#endif\n')
    source = '#ifdef EARLY\n#include "b.h"\n#endif\n#include "a.h"\n#include "b.h"\n'
    joined = amalgamate(source, [Path()], kept=())
    assert "#include" not in joined
    printed = subprocess.check_output(["cpp", "-P", *flags], input=joined, text=True)
    assert printed.split() == ["int", "a;", "int", "b;"]
