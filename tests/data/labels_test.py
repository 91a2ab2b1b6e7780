"""Class labels, as people save them."""

from pathlib import Path

import numpy as np
import pytest

from graphpress.base.errors import InputError
from graphpress.data.labels import read_labels

LABELS = np.int64([2, 0, 11])
MAPS = np.arange(12).reshape(3, 2, 2) % 3


def saved(contents):
    if isinstance(contents, bytes):
        Path("labels.txt").write_bytes(contents)
        return Path("labels.txt")
    np.save("labels.npy", contents)
    return Path("labels.npy")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    "text",
    ["2\n0\n11", "2\r\n0\r\n11\r\n\r\n", "2\r0\r11\r", " 2 \n\t0\n11\xa0\n \n", "2.0\n0\n1.1e1"],
)
def test_text_gives_the_same_labels_however_it_was_saved(text, encoding):
    np.testing.assert_array_equal(read_labels(saved(text.encode(encoding)), 3), LABELS, strict=True)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.uint8(LABELS), LABELS),
        (np.float32(LABELS), LABELS),
        (np.eye(12)[LABELS], LABELS),
        (MAPS, MAPS),
        (np.eye(3, dtype=np.float16)[MAPS], MAPS),
        (np.float32([[0], [1], [1]]), np.int64([[0], [1], [1]])),
    ],
)
def test_arrays_give_indices(array, expected):
    np.testing.assert_array_equal(read_labels(saved(array), 3), expected, strict=True)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "0 labels for 3 samples"),
        (b"1\n2\n", "2 labels for 3 samples"),
        (b"1\n\ncat\n", "'cat' on line 3"),
        (b"1\n2.5\n3", "'2.5' on line 2"),
        (b"1\n2\n1e30", "'1e30' on line 3"),
        (b"1\n2\n\xe9", "not UTF-8 or UTF-16"),
        (np.int64(1), "1 labels for 3 samples"),
        (np.array(["a", "b", "c"]), "as an integer"),
        (np.float32([1, np.nan, 2]), "nan, which is not a class"),
        (np.full((3, 2), 0.5), "0.5, which is not a class"),
        (np.ones((3, 2)), "not one-hot"),
    ],
)
def test_bad_labels_are_refused_by_name(contents, message):
    path = saved(contents)
    with pytest.raises(InputError, match=f"^{path} .*{message}.*$"):
        read_labels(path, 3)


def test_a_missing_file_is_refused():
    with pytest.raises(InputError, match=r"labels\.txt does not exist"):
        read_labels(Path("labels.txt"), 3)
