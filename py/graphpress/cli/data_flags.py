"""The flags that name a model's outputs and its calibration data."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from graphpress.cli import model_flags
from graphpress.cli.command import optional_path
from graphpress.errors import InputError

if TYPE_CHECKING:
    from graphpress.quantize.images import ImageOptions
    from graphpress.quantize.pipeline import Job
    from graphpress.quantize.samples import Samples


def define(values: flags.FlagValues, data: str = "calibration_data") -> None:
    flags.DEFINE_list("output_node_names", [], "The graph's outputs, with commas.", values)
    flags.DEFINE_string(
        data, "", "A .npz keyed by input name, a .npy, a TFRecord or a folder.", values
    )
    flags.DEFINE_list("image_mean", "0", "Images become (pixel - mean) * scale.", values)
    flags.DEFINE_list("image_scale", "1", "Like the mean, one value or one a channel.", values)
    flags.DEFINE_bool("image_bgr", False, "Give the channels in BGR order.", values)


def read_job(
    values: flags.FlagValues, graph: Path, may_be_8_bit: bool = False
) -> "tuple[Job, Samples | None]":
    from graphpress.api.parts import job_of
    from graphpress.quantize.samples import Samples

    path, options = optional_path(values, "calibration_data"), image_options(values)
    contents = model_flags.read_contents(values, graph, outputs=values.output_node_names)
    job = job_of(contents.main, may_be_8_bit)
    return job, None if path is None else Samples(path, job.graph, job.outputs, options)


def image_options(values: flags.FlagValues, data: str = "calibration_data") -> "ImageOptions":
    from graphpress.quantize.images import ImageOptions
    from graphpress.quantize.records import is_record_file

    path = optional_path(values, data)
    for name in ("image_mean", "image_scale", "image_bgr"):
        if values[name].present and (path is None or (path.is_file() and not is_record_file(path))):
            raise InputError(
                f"--{name} is for a folder of images or a TFRecord: give one as --{data}"
            )
    mean, scale = _numbers(values, "image_mean"), _numbers(values, "image_scale")
    return ImageOptions(mean, scale, values.image_bgr)


def own_graph(values: flags.FlagValues) -> Path | None:
    """The --graph of a command that otherwise makes its own models."""
    for name in ("output_node_names", "calibration_data", "signature"):
        if values[name].value and not values.graph:
            raise InputError(f"--{name} describes your own model: give that as --graph")
    return optional_path(values, "graph")


def _numbers(values: flags.FlagValues, name: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, values[name].value))
    except ValueError:
        numbers = ()
    if not numbers or not all(map(math.isfinite, numbers)):
        raise InputError(f"--{name} takes numbers with commas between them, such as 0.5,0.5,0.5")
    return numbers
