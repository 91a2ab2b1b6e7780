"""Installs the wheels in dist/ as a user would. `./run package` runs these tests, not Bazel."""

import os
import subprocess
import sys
import venv

import pytest

from support import ROOT


def wheel(package, machine):
    found = sorted(ROOT.glob(f"dist/{package}-*_{machine}.whl"))
    if len(found) != 1:
        pytest.exit(f"dist/ must hold one {machine} wheel of {package}: empty it, ./run wheel", 1)
    return found[0]


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


class Environment:
    """A virtual environment, from which no checkout, Bazel or compiler is within reach."""

    def __init__(self, folder):
        self.folder, self.variables = folder, {"PATH": str(folder / "bin")}

    def pip(self, *arguments):
        variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
        python = f"--python={self.folder}/bin/python"
        return output_of(sys.executable, "-m", "pip", python, *arguments, env=variables)

    def run(self, *command):
        return subprocess.run(command, env=self.variables, capture_output=True, text=True)

    def python(self, script):
        return output_of("python", "-c", script, env=self.variables)


def new_environment(folder, *packages):
    venv.create(folder, symlinks=True)
    (environment := Environment(folder)).pip("install", "--quiet", *packages)
    return environment
