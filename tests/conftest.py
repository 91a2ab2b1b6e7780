import gc
import logging
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# As on most Intel CPUs: TensorFlow then runs NCHW, and prints a notice that our tools must hide.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
# Between NumPy's products its idle threads spin, which would take a third of the tests' CPU time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Set-up puts Graphviz beside the interpreter, and Bazel's PATH has neither.
os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """TensorFlow's objects all stay, so the garbage collector need never look through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log(caplog):
    """What the tools tell the user."""
    caplog.set_level(logging.INFO, "graphpress")
    return caplog
