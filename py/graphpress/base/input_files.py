"""Tracks the input files of a result, so that writing the result cannot overwrite them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphpress.base.errors import InputError

# In a folder of samples, these are earlier results.
OUTPUT_SUFFIXES = (".pb", ".pbtxt", ".json", ".html", ".dot")


@dataclass(frozen=True)
class InputFiles:
    """Paths are absolute, since the working folder may change before the result is written."""

    model: Path | None = None  # A lossless rewrite may overwrite it.
    others: tuple[Path, ...] = ()

    @staticmethod
    def of(model: object) -> "InputFiles":
        """Here and in `plus`, an argument that is not a path is in memory, and is ignored."""
        return InputFiles(next(_paths(model), None))

    def plus(self, *others: object) -> "InputFiles":
        return InputFiles(self.model, (*self.others, *_paths(*others)))

    def with_model_kept(self) -> "InputFiles":
        """Protects the model's file too, for a result that loses some of its content."""
        return InputFiles().plus(self.model, *self.others)

    def check_spared(self, *targets: Path | None) -> None:
        for target in filter(None, targets):
            for source in self.others if os.path.exists(target) else ():
                if _would_harm(target, source):
                    raise InputError(
                        f"writing {target} would destroy the input {source}: choose another path"
                    )


def files_below(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Lists the files that are not hidden. Follows links, except those to a parent folder."""
    real = Path(os.path.realpath(folder))
    if any(each.is_relative_to(real) for each in above):
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from files_below(path, (*above, real)) if path.is_dir() else [path]


def _paths(*sources: object) -> Iterator[Path]:
    for source in sources:
        if isinstance(source, str | os.PathLike) and os.fspath(source):
            yield Path(source).expanduser().absolute()


def _would_harm(target: Path, source: Path) -> bool:
    places = [source, *Path(os.path.realpath(source)).parents]
    if source.is_dir() and target.is_file() and target.resolve().suffix not in OUTPUT_SUFFIXES:
        places += files_below(source)
    return any(os.path.exists(place) and target.samefile(place) for place in places)
