"""Makes the errors that leave the API ours, and has them name arguments in place of flags."""

import contextlib
import re
from collections.abc import Iterator

from graphpress.base.errors import Error, InputError

_RENAMED = {
    **dict.fromkeys(("output_node_names", "output_names"), "outputs"),
    **dict.fromkeys(("quantized_input_min", "quantized_input_max"), "input_range"),
    **dict.fromkeys(("quantized_fallback_min", "quantized_fallback_max"), "fallback_range"),
    "input_names": "inputs",
    "input_checkpoint": "checkpoint",
    "output_format": "format",
    "placeholder_to_const_names": "pins",
    "placeholder_type_enum": "input_types",
    "saved_model_tags": "tags",
}
_SAME = (
    *("inputs", "outputs", "signature", "verify", "verify_data", "calibration_data", "mode"),
    *("calibration", "effort", "max_error", "max_accuracy_drop", "labels", "keep_float", "plan"),
    *("portable", "bitdepth", "image_mean", "image_scale", "image_bgr", "scope", "max_boxes"),
    "regions",
)
_FLAG = re.compile(rf"(?<![^\s(])--({'|'.join([*_RENAMED, *_SAME])})\b(=false)?")


def _argument(flag: re.Match[str]) -> str:
    return _RENAMED.get(flag[1], flag[1]) + (flag[2] or "").title()


@contextlib.contextmanager
def public() -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (_FLAG.sub(_argument, error.for_commands),)
        raise
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        raise InputError(message) from error
