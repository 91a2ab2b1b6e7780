"""Each 8-bit layer's time, as the engine reports it. tools/ops/observer.h is the other side."""

import contextlib
import ctypes
from collections.abc import Iterator
from dataclasses import dataclass, field

from graphpress.bench import machine


class _LayerRun(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("node", "layer", "op")),
        *((name, ctypes.c_int64) for name in ("nanoseconds", "output_bytes", "multiply_adds")),
    )


@dataclass
class LayerTime:
    op: str = ""
    output_bytes: int = 0
    multiply_adds: int = 0
    seconds: list[float] = field(default_factory=list)  # One for each call.


@contextlib.contextmanager
def observing(layers: dict[str, LayerTime]) -> Iterator[None]:
    """Adds each layer that runs within the block to `layers`, under its node's name."""

    def note(run: _LayerRun) -> None:
        first = LayerTime(run.op.decode(), run.output_bytes, run.multiply_adds)
        layers.setdefault(run.layer.decode(), first).seconds.append(run.nanoseconds / 1e9)

    callback = ctypes.CFUNCTYPE(None, ctypes.POINTER(_LayerRun))(lambda run: note(run[0]))
    set_observer = machine.kernel_library().GraphpressSetObserver
    set_observer(callback)
    try:
        yield
    finally:
        set_observer(None)
