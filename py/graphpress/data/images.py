"""Turns image files into a graph's input."""

import contextlib
import io
import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageOps

from graphpress.base.errors import InputError

# Pillow knows these, but in a data folder they are models, films or documents.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_TENSORFLOW_FORMATS = {"BMP", "GIF", "JPEG", "MPO", "PNG", "WEBP"}  # MPO is a camera's JPEG.
_BANDS_TAG = 277  # TIFF's SamplesPerPixel.

ImageSource = Path | bytes | Image.Image


@dataclass(frozen=True)
class ImageOptions:
    """The graph's input is (pixel - mean) * scale. Each has one value, or one for each channel."""

    mean: tuple[float, ...] | None = None  # None: not given.
    scale: tuple[float, ...] | None = None
    bgr: bool = False

    def __post_init__(self) -> None:
        for flag, values in self._flags():
            if not values or not all(map(math.isfinite, values)):
                raise InputError(f"{flag} takes finite numbers: one, or one for each channel")
        if self.scale and 0 in self.scale:
            raise InputError("--image_scale multiplies each pixel, so it cannot be 0")

    @property
    def changes_pixels(self) -> bool:
        return self.bgr or any(self.mean or ()) or any(each != 1 for each in self.scale or ())

    @property
    def is_for_16_bits(self) -> bool:
        return max(self.mean or [0]) > 255 or max(map(abs, self.scale or [1])) < 1 / 1000

    def check(self, channels: int) -> None:
        for flag, values in self._flags():
            if len(values) not in (1, channels):
                raise InputError(f"{flag} has {len(values)} values: give 1, or {channels}")
        if self.bgr and channels < 3:
            raise InputError("--image_bgr needs an input with colour channels: leave it out")

    def applied_to(self, pixels: np.ndarray) -> np.ndarray:
        """The channels are last, in RGB order."""
        if self.bgr:
            pixels = pixels[..., [2, 1, 0, *range(3, pixels.shape[-1])]]
        centred = pixels - np.array(self.mean or 0.0, float)
        return (centred * np.array(self.scale or 1.0)).astype(np.float32)

    def _flags(self) -> list[tuple[str, tuple[float, ...]]]:
        flags = {"--image_mean": self.mean, "--image_scale": self.scale}
        return [(flag, values) for flag, values in flags.items() if values is not None]

    @staticmethod
    def of(mean: ArrayLike | None, scale: ArrayLike | None, bgr: bool) -> "ImageOptions":
        def numbers(values: ArrayLike | None) -> tuple[float, ...] | None:
            try:
                return None if values is None else tuple(np.asarray(values, float).flat)
            except (TypeError, ValueError):
                return ()

        return ImageOptions(numbers(mean), numbers(scale), bgr)


def images_among(files: list[Path]) -> list[Path]:
    kinds = Image.registered_extensions()
    readable = Image.OPEN.keys() - _NOT_IMAGES
    return [x for x in files if kinds.get(x.suffix.lower()) in readable or _starts_as_image(x)]


def is_image(data: bytes) -> bool:
    with contextlib.suppress(InputError), _opened(data) as file:
        return file.load() is not None
    return False


def _starts_as_image(path: Path) -> bool:
    """Checks a file's header, since downloads and caches often have no suffix."""
    with contextlib.suppress(Exception), Image.open(path, formats=["JPEG", "PNG", "WEBP"]):
        return True
    return False


def read_encoded_image(path: Path) -> bytes:
    """Returns a file's bytes, checked here because the graph's own error would not name it."""
    with _opened(path) as file:
        if file.format not in _TENSORFLOW_FORMATS:
            raise InputError(
                f"{path} is a {file.format} file, which the graph cannot decode: "
                "remove it, or save it as JPEG or PNG"
            )
        file.load()
    return path.read_bytes()


def read_image(
    source: ImageSource,
    height: int | None,
    width: int | None,
    channels: int,
    options: ImageOptions,
    keeps_16_bits: bool = False,
) -> np.ndarray:
    """Returns [height, width, channels]. A size that is None is the image's own."""
    with _opened(source) as file:
        if channels == 4 and len(file.getbands()) < getattr(file, "tag_v2", {}).get(_BANDS_TAG, 0):
            raise InputError(
                f"{_name_of(source)} has a fourth channel that Pillow does not read: "
                "save it as an RGBA PNG, or give arrays"
            )
        image = ImageOps.exif_transpose(file)
        # Converting would clip these to white.
        if image.mode.startswith("I;16") or (image.mode == "I" and file.format in ("PNG", "PPM")):
            grey = np.asarray(image)
            image = Image.fromarray(grey.astype("f") if keeps_16_bits else (grey >> 8).astype("B"))
        elif image.mode in ("I", "F"):
            raise InputError(
                f"{_name_of(source)} has signed or 32-bit pixels, whose range is unknown: "
                "save it with 8 or 16 unsigned bits, or give arrays"
            )
        elif keeps_16_bits:
            raise InputError(
                f"{_name_of(source)} is read with 8 bits, but the input's type or the image "
                "options are for 16: give 16-bit grey images, or arrays"
            )
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
        bands = [image] * channels if keeps_16_bits else image.convert(mode).split()
    # One at a time, or Pillow would multiply the colours by the fourth channel.
    size = width or image.width, height or image.height
    resized = [np.asarray(band.resize(size, Image.Resampling.BILINEAR)) for band in bands]
    return options.applied_to(np.rint(np.stack(resized, -1)))


@contextlib.contextmanager
def _opened(source: ImageSource) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
        return
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # About metadata, which we do not use.
            Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as file,
        ):
            yield file
    except (InputError, MemoryError):
        raise
    except Exception:  # Each of Pillow's decoders raises kinds of its own.
        raise InputError(
            f"{_name_of(source)} cannot be read as an image: remove or replace it"
        ) from None


def _name_of(source: ImageSource) -> str:
    return str(source) if isinstance(source, Path) else "the data"
