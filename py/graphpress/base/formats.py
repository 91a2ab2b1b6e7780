"""Tells a model's form from its path. It imports nothing heavy."""

import re
from pathlib import Path

KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_SAVED_MODEL_FOLDERS = ("variables", "assets", "assets.extra")
_MODEL_FILE = re.compile(
    r"(saved_model|fingerprint|keras_metadata)\.pb(txt)?|checkpoint"
    r"|.*\.(meta|index|ckpt(-\d+)?|data-\d+-of-\d+)"
)


def is_saved_model(path: Path) -> bool:
    """True for its folder or its .pb. Also for a folder of versions, which gets its own error."""
    if path.is_dir():
        return any((path / name).is_file() for name in _SAVED_MODEL_FILES) or any(
            path.glob("*/saved_model.pb")
        )
    return path.name in _SAVED_MODEL_FILES and path.is_file()


def is_keras(path: Path) -> bool:
    return path.suffix.lower() in KERAS_SUFFIXES and not is_saved_model(path)


def is_whole_model(path: Path) -> bool:
    """True if the model has its own weights and signatures."""
    return is_saved_model(path) or is_keras(path)


def is_checkpoint(path: Path) -> bool:
    """True for a .meta file, the prefix of one, or a folder that holds one."""
    if path.is_dir():
        return any(path.glob("*.meta"))
    return path.suffix == ".meta" if path.exists() else Path(f"{path}.meta").is_file()


def is_model_file(path: Path) -> bool:
    """A Keras file, or a part of a checkpoint or a SavedModel."""
    above = [folder.parent for folder in path.parents if folder.name in _SAVED_MODEL_FOLDERS]
    is_inside = any((folder / name).is_file() for folder in above for name in _SAVED_MODEL_FILES)
    return is_inside or is_keras(path) or bool(_MODEL_FILE.fullmatch(path.name))
