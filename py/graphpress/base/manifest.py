"""A folder's list of the files that graphpress wrote there, which it may replace."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

NAME = ".graphpress.json"


def listing(folder: Path, files: Iterable[Path]) -> bytes:
    """The contents of a manifest."""
    digests = {str(file.relative_to(folder)): _digest(file) for file in sorted(files)}
    return json.dumps({"sha256": digests}, indent=1).encode()


def first_foreign(folder: Path, files: Iterable[Path]) -> Path | None:
    """The first of the files that graphpress did not write, or that has changed since."""
    try:
        digests = dict(json.loads((folder / NAME).read_bytes())["sha256"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        digests = {}
    for file in files:
        digest = digests.get(str(file.relative_to(folder)))
        is_ours = digest and file.is_file() and not file.is_symlink() and _digest(file) == digest
        if not is_ours and not (digests and file == folder / NAME):
            return file
    return None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
