"""Turns image files into a graph's input."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from graphpress.errors import InputError

# Pillow knows these, but in a data folder they are models, films or documents.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_TENSORFLOW_FORMATS = {"BMP", "GIF", "JPEG", "MPO", "PNG", "WEBP"}  # MPO is a camera's JPEG.


@dataclass(frozen=True)
class ImageOptions:
    """The graph's input is (pixel - mean) * scale. Each has one value, or one for each channel."""

    mean: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    bgr: bool = False

    def check(self, channels: int) -> None:
        for flag, values in (("--image_mean", self.mean), ("--image_scale", self.scale)):
            if len(values) not in (1, channels):
                raise InputError(f"{flag} has {len(values)} values: give 1, or {channels}")

    def refuse_for(self, path: Path) -> None:
        """For data without images, where they would do nothing and so leave wrong ranges."""
        if self != ImageOptions():
            raise InputError(
                f"{path} holds no images to decode: leave out --image_mean, --image_scale "
                "and --image_bgr"
            )


def files_in(folder: Path) -> list[Path]:
    """Every file below a folder, apart from hidden ones."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not any(part[0] == "." for part in path.relative_to(folder).parts)
    )


def images_among(files: list[Path]) -> list[Path]:
    kinds = Image.registered_extensions()
    readable = Image.OPEN.keys() - _NOT_IMAGES
    return [path for path in files if kinds.get(path.suffix.lower()) in readable]


def read_encoded_image(path: Path) -> bytes:
    """For a graph that decodes it, and whose own error would not name the file."""
    with _opened(path) as file:
        if file.format not in _TENSORFLOW_FORMATS:
            raise InputError(
                f"{path} is a {file.format} file, which the graph cannot decode: "
                "remove it, or save it as JPEG or PNG"
            )
        file.load()
    return path.read_bytes()


def read_image(
    source: Path | bytes,
    height: int | None,
    width: int | None,
    channels: int,
    options: ImageOptions,
) -> np.ndarray:
    """Returns [height, width, channels]. A size that is None is the image's own."""
    with _opened(source) as file:
        image = ImageOps.exif_transpose(file)
        # Converting would clip these to white.
        if image.mode.startswith("I;16") or (image.mode == "I" and file.format in ("PNG", "PPM")):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        elif image.mode in ("I", "F"):
            raise InputError(
                f"{_name_of(source)} has signed or 32-bit pixels, whose range is unknown: "
                "save it with 8 or 16 unsigned bits, or give arrays"
            )
        image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
    image = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image, np.float32).reshape(image.height, image.width, channels)
    if options.bgr and channels >= 3:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    return ((pixels - options.mean) * options.scale).astype(np.float32)


@contextlib.contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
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


def _name_of(source: Path | bytes) -> str:
    return str(source) if isinstance(source, Path) else "the data"
