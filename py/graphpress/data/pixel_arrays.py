"""Applies the image options to pixels that come as arrays."""

import numpy as np

from graphpress.base.errors import InputError
from graphpress.data.image_inputs import ImageInput
from graphpress.data.images import ImageOptions
from graphpress.data.inputs import GraphInputs, Where
from graphpress.graph.session import Feeds

_CURE = "leave out --image_mean, --image_scale and --image_bgr"


class PixelArrays:
    def __init__(
        self, where: Where, inputs: GraphInputs, names: list[str], options: ImageOptions
    ) -> None:
        self._where, self._options = where, options
        numeric = [name for name in names if not inputs.is_string(name)]
        floats = [name for name in numeric if inputs.specs[name].dtype.is_floating]
        layouts = {name: ImageInput(inputs, name).layout for name in floats or numeric}
        # Of several inputs, the images. A lone one may also hold them flattened.
        self._axes = {name: each.channel_axis for name, each in layouts.items() if each}
        if not self._axes and len(numeric) == 1:
            self._axes = {numeric[0]: None}
        if not self._axes:
            raise InputError(f"{where} feeds no input that takes an image's pixels: {_CURE}")

    def scaled(self, feeds: Feeds) -> Feeds:
        return {**feeds, **{name: self._scaled(name, feeds[name]) for name in self._axes}}

    def _scaled(self, name: str, pixels: np.ndarray) -> np.ndarray:
        options, axis = self._options, self._axes[name]
        is_for_bytes = max(options.mean or [0]) > 1 or max(options.scale or [1]) < 1 / 16
        is_fractional = (
            pixels.dtype.kind == "f" and (np.abs(pixels) <= 1).all() and (pixels % 1).any()
        )
        if is_for_bytes and (is_fractional or (pixels < -64).any() or _is_centred(pixels)):
            raise InputError(
                f"{self._where} holds values for {name!r} from {pixels.min():.3g} to "
                f"{pixels.max():.3g}, which are scaled already: {_CURE}"
            )
        has_channels = axis is not None and pixels.ndim >= 3
        pixels = np.moveaxis(pixels, axis or -1, -1) if has_channels else pixels[..., None]
        options.check(pixels.shape[-1])
        result = options.applied_to(pixels)
        return np.moveaxis(result, -1, axis or -1) if has_channels else result[..., 0]


def _is_centred(pixels: np.ndarray) -> bool:
    """True if many values are negative. Bicubic resizing alone makes only a few so."""
    return bool(np.mean(pixels < 0) > 1 / 4)
