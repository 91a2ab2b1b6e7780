"""Imports NumPy, if nothing else has, with threads that soon sleep when idle.

OpenBLAS starts a thread for each CPU, and by default each spins for 2^28 cycles. That takes more
CPU time than loading a model and answering once.
"""

import importlib
import os
import sys

_SETTING = "OPENBLAS_THREAD_TIMEOUT"

if "numpy" not in sys.modules and _SETTING not in os.environ:
    os.environ[_SETTING] = "22"  # About a millisecond, which still spans a series of products.
    try:
        importlib.import_module("numpy")
    finally:
        del os.environ[_SETTING]
