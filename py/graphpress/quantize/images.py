"""Turns image files into a graph's input."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from graphpress.errors import InputError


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
    readable = {
        suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN
    }
    readable -= {".h5", ".hdf"}  # Pillow knows these, but in a data folder they are models.
    return [path for path in files if path.suffix.lower() in readable]


def read_image(
    source: Path | bytes,
    height: int | None,
    width: int | None,
    channels: int,
    options: ImageOptions,
) -> np.ndarray:
    """Returns [height, width, channels]. A size that is None is the image's own."""
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source)) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I;16"):  # Converting would clip it to white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
    except (OSError, ValueError, Image.DecompressionBombError):
        name = source if isinstance(source, Path) else "the data"
        raise InputError(f"{name} cannot be read as an image: remove or replace it") from None
    image = image.resize((width or image.width, height or image.height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image, np.float32).reshape(image.height, image.width, channels)
    if options.bgr and channels >= 3:
        pixels = pixels[..., [2, 1, 0, 3][:channels]]
    return ((pixels - options.mean) * options.scale).astype(np.float32)
