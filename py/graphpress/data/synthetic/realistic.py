"""Made-up values that resemble real inputs.

A trained network answers white noise with nearly flat scores, against which any error looks large.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from graphpress.data.synthetic.input_hints import InputHints

Sampler = Callable[[np.random.Generator], np.ndarray]

_SHAPES_IN_A_PICTURE = 150
_SMALLEST_PICTURE, _SHORTEST_SOUND = 8, 4000
# A graph that shrinks an image this much expects pixels from 0 to 255.
_PIXEL_GAIN = 1 / 25
_WORDS = "the a of to and is it not good bad def return if for in ( ) = + , . : 0 1 2 x"


def sampler(
    hints: InputHints,
    name: str,
    dtype: tf.DType,
    sizes: Sequence[int],
    bounds: tuple[float, float] | None,
) -> Sampler | None:
    """Returns a generator of values for an input, or None if its meaning is unknown."""
    if dtype == tf.string:
        return lambda random: strings(hints.reading_ops(name), sizes, random)
    if not sizes or dtype.is_complex:
        return None
    if rows := hints.table_rows(name):
        return lambda random: random.integers(0, rows, sizes)
    if len(sizes) > 1 and (dtype.is_bool or "mask" in name.rpartition("/")[2].lower()):
        return lambda random: _mask(sizes, random)
    axes = _picture_axes(sizes)
    if axes and (dtype.is_floating or dtype in (tf.uint8, tf.quint8)):
        low, high = (bounds or _pixel_range(hints, name)) if dtype.is_floating else (0, 255)
        return lambda random: low + (high - low) * pictures(sizes, axes, random)
    if not dtype.is_floating or bounds:
        return None
    if max(sizes) >= _SHORTEST_SOUND and sorted(sizes[1:])[:-1] in ([], [1]):
        return lambda random: _sound(int(np.prod(sizes)), random).reshape(sizes)
    scale, shift, _ = hints.normalization(name)
    if not shift.any() or not scale.all() or {scale.size, shift.size} - {1, sizes[-1]}:
        return None
    return lambda random: (random.normal(size=sizes) - shift) / scale


def strings(reading_ops: set[str], sizes: Sequence[int], random: np.random.Generator) -> np.ndarray:
    # As an object, a file keeps the zero bytes at its end.
    return np.full(sizes, np.array(_file_or_text(reading_ops, random), object), object)


def _file_or_text(reading_ops: set[str], random: np.random.Generator) -> bytes:
    if "DecodeWav" in reading_ops:
        return tf.audio.encode_wav(_sound(16000, random)[:, None], 16000).numpy()
    if reading_ops & {"DecodeJpeg", "DecodePng", "DecodeImage"}:
        return tf.io.encode_png((255 * _picture(256, 256, 3, random)).astype(np.uint8)).numpy()
    return " ".join(random.choice(_WORDS.split(), 24)).encode()


def _mask(sizes: Sequence[int], random: np.random.Generator) -> np.ndarray:
    """Ones, then a little padding."""
    lengths = sizes[-1] - random.integers(0, sizes[-1] // 4 + 1, (*sizes[:-1], 1))
    return np.arange(sizes[-1]) < lengths


def _picture_axes(sizes: Sequence[int]) -> tuple[int, int, int] | None:
    """Those of the height, the width and the channels."""
    for axes in ((-3, -2, -1), (-2, -1, -3)) if len(sizes) > 2 else ():
        height, width, channels = (sizes[axis] for axis in axes)
        if min(height, width) >= _SMALLEST_PICTURE and channels <= 4:
            return axes if len(sizes) > 3 or (channels == 3 and axes[2] == -1) else None
    return None


def _pixel_range(hints: InputHints, name: str) -> tuple[float, float]:
    scale, shift, gain = hints.normalization(name)
    size = float(np.abs(scale).mean())
    centre = float(np.mean(-shift * np.sign(scale))) / (size or 1)
    if centre > 30 or size < _PIXEL_GAIN or size * gain < _PIXEL_GAIN / 2:
        return 0, 255
    return (0, 1) if centre > 0.1 or size > 100 else (-1, 1)


def pictures(
    sizes: Sequence[int], axes: tuple[int, int, int], random: np.random.Generator
) -> np.ndarray:
    result = np.empty(sizes, np.float32)
    view = np.moveaxis(result, axes, (-3, -2, -1))
    height, width, channels = view.shape[-3:]
    for index in np.ndindex(view.shape[:-3]):
        view[index] = _picture(height, width, channels, random)
    return result


def _picture(height: int, width: int, channels: int, random: np.random.Generator) -> np.ndarray:
    """From 0 to 1. Overlapping ellipses of all sizes and 1/f noise have a photo's statistics."""

    def colour() -> np.ndarray:
        return random.uniform(0.1, 0.9) + random.normal(0, 0.12, channels)

    picture = np.broadcast_to(colour(), (height, width, channels)).copy()
    for radius in np.sort(0.03 / np.sqrt(random.uniform(0.004, 1, _SHAPES_IN_A_PICTURE)))[::-1]:
        down, across = (
            (np.arange(n) / n - random.random()) / (radius * random.uniform(0.5, 1.5))
            for n in (height, width)
        )
        rows, columns = np.flatnonzero(np.abs(down) < 1), np.flatnonzero(np.abs(across) < 1)
        if rows.size and columns.size:
            box = picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
            box[down[rows, None] ** 2 + across[columns] ** 2 < 1] = colour()
    for axis in (0, 1):  # A lens softens edges.
        picture = (np.roll(picture, 1, axis) + 2 * picture + np.roll(picture, -1, axis)) / 4
    frequencies = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    frequencies[0, 0] = np.inf
    spectrum = np.fft.rfft2(random.normal(size=(height, width))) / frequencies
    texture = np.fft.irfft2(spectrum, (height, width))
    return np.clip(picture + 0.1 * texture[..., None] / texture.std(), 0, 1)


def _sound(length: int, random: np.random.Generator) -> np.ndarray:
    """A few notes with overtones, over faint noise."""
    sound = random.normal(0, 0.005, length)
    for part in np.array_split(sound, max(length // _SHORTEST_SOUND, 1)):
        phase = np.arange(len(part)) * random.uniform(0.04, 0.2)
        tone = sum(random.random() * np.sin(n * phase) / n for n in range(1, 9))
        part += random.uniform(0.05, 0.3) * np.hanning(len(part)) * tone
    return sound.astype(np.float32)
