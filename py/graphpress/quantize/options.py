"""The settings of a quantization. It imports nothing heavy, so that --help stays quick."""

import math
from dataclasses import dataclass

from graphpress.errors import InputError

MODES = ("round", "quantize", "eightbit", "weights", "weights_rounded")


@dataclass(frozen=True)
class Options:
    mode: str = "eightbit"
    bitdepth: int = 8
    input_range: tuple[float, float] | None = None  # Makes the float Placeholders quint8.
    fallback_range: tuple[float, float] | None = None  # In place of ranges found at run time.
    strip_redundant_quantization: bool = True
    regions: bool = True

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise InputError(f"--mode={self.mode} is unknown: use one of {', '.join(MODES)}")
        if not 1 <= self.bitdepth <= 24:
            raise InputError(f"--bitdepth={self.bitdepth} is out of range: use 1 to 24")
        if self.bitdepth != 8 and self.mode not in ("round", "weights_rounded"):
            raise InputError("--bitdepth must be 8 unless --mode is round or weights_rounded")
        ranges = {"quantized_input": self.input_range, "quantized_fallback": self.fallback_range}
        for flag, bounds in ranges.items():
            if bounds is None:
                continue
            if not (bounds[0] < bounds[1] and math.isfinite(bounds[1] - bounds[0])):
                raise InputError(
                    f"--{flag}_min must be finite and below --{flag}_max, not {bounds}"
                )
            if self.mode != "eightbit":
                raise InputError(f"--{flag}_min and --{flag}_max need --mode=eightbit")
