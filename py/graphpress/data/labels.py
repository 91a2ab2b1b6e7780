"""The true classes of the calibration samples."""

import json
import math
from pathlib import Path

import numpy as np

from graphpress.base.errors import InputError
from graphpress.data.arrays import StoredArray, filled

_CURE = "give a .npy file, or a text file with one integer a line"


def read_labels(
    source: Path | np.ndarray, count: int, batch: int = 1, filler: int = 0
) -> np.ndarray:
    """Integer classes, with `count` rows. The last `filler` repeat the rest of their batch."""
    name = name_of(source)
    if not isinstance(source, Path):
        labels = _from_array(source, name)
    elif not source.is_file():
        raise InputError(
            f"{name} {'is a folder' if source.is_dir() else 'does not exist'}: {_CURE}"
        )
    elif source.suffix.lower() == ".npy":
        labels = _from_array(StoredArray(source).whole(), name)
    else:
        labels = _from_text(source)
    if len(labels) != count - filler:
        raise InputError(
            f"{name} has {len(labels)} labels for {count - filler} samples: "
            "give one for each sample, in the same order"
        )
    if filler:
        labels = np.concatenate([labels[: count - batch], filled(labels[count - batch :], batch)])
    return labels.astype(np.int64)


def name_of(source: Path | np.ndarray | None) -> str:
    return str(source) if isinstance(source, Path) else "the array of labels"


def _from_array(values: np.ndarray, name: str) -> np.ndarray:
    labels = np.atleast_1d(values)
    if labels.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {labels.dtype}: save each class's index, as an integer")
    if labels.dtype.kind != "f":
        return labels
    if not _is_whole(labels).all():
        raise InputError(
            f"{name} holds {labels[~_is_whole(labels)][0]:g}, which is not a class: "
            "save integers, or one-hot rows"
        )
    has_rows = labels.ndim > 1 and labels.shape[-1] > 1
    if has_rows and np.isin(labels, (0, 1)).all():
        if (labels.sum(-1) != 1).any():
            raise InputError(
                f"{name} holds rows of 0 and 1 that are not one-hot: put one 1 in each row, "
                "or save them as integers if each is a position's class"
            )
        return labels.argmax(-1)
    return labels


def _from_text(path: Path) -> np.ndarray:
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text: {_CURE}") from None
    labels = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line:
            continue
        try:
            label = float(line)  # numpy.savetxt writes 3 as 3.000000000000000000e+00.
        except ValueError:
            label = math.nan
        if not _is_whole(np.array(label)):
            raise InputError(
                f"{path} has {line[:40]!r} on line {number}: write one integer a line, "
                "the index of the sample's class"
            )
        labels.append(label)
    return np.array(labels)


def _is_whole(values: np.ndarray) -> np.ndarray:
    return (np.abs(values) < np.float64(2**53)) & (values == np.trunc(values))
