"""How Bazel starts pytest."""

import sys

import pytest

if __name__ == "__main__":
    sys.exit(pytest.main(["-p", "no:cacheprovider", "-rs", *sys.argv[1:]]))
