"""What a user chooses, checked without TensorFlow."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphpress.base.errors import InputError

# XLA and g++ spell these alike.
TARGET_CPUS = ("x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4")

_KEYWORDS = re.compile(
    "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|char(8|16|32)_t|"
    "class|co_(await|return|yield)|compl|concept|const(|eval|expr|init|_cast)|continue|decltype|"
    "default|delete|do|double|(dynamic|reinterpret|static)_cast|else|enum|explicit|export|extern|"
    "false|float|for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|"
    "nullptr|operator|or|or_eq|private|protected|public|register|requires|return|short|signed|"
    "sizeof|static|static_assert|struct|switch|template|this|thread_local|throw|true|try|typedef|"
    "typeid|typename|union|unsigned|using|virtual|void|volatile|wchar_t|while|xor|xor_eq"
)
# The generated code uses these itself, without a leading "::".
_TAKEN = ("absl", "Eigen", "std", "tensorflow", "tsl", "xla", "Run", "StaticData")


@dataclass(frozen=True)
class Options:
    cpp_class: str
    input_shapes: Sequence[tuple[int, ...]] = ()
    target_cpu: str = TARGET_CPUS[0]

    def __post_init__(self) -> None:
        for word in self.cpp_class.split("::"):
            is_taken = word in _TAKEN or _KEYWORDS.fullmatch(word)
            if is_taken or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", word):
                raise InputError(
                    f"--cpp_class={self.cpp_class}: {word!r} is "
                    f"{'a reserved name' if is_taken else 'not a C++ name'}; "
                    "give one such as Classifier or app::Classifier"
                )


def parse_shapes(text: str) -> list[tuple[int, ...]]:
    """As benchmark_model has them: "1,224,224,3:1,10". A scalar's is empty."""
    shapes = text.replace(" ", "").split(":") if text else []
    if not all(re.fullmatch(r"([1-9][0-9]{0,8}(,[1-9][0-9]{0,8})*)?", each) for each in shapes):
        raise InputError(
            f"--input_shapes={text} must be positive sizes, with a colon between inputs: "
            "such as 1,224,224,3:1,10"
        )
    return [tuple(int(size) for size in each.split(",") if size) for each in shapes]
