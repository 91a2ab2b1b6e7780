"""The flags that name a model's outputs and its calibration data."""

from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from graphpress.cli import model_flags
from graphpress.cli.command import optional_path, refuse_unused

if TYPE_CHECKING:
    from graphpress.data.images import ImageOptions
    from graphpress.data.samples import Samples
    from graphpress.quantize.pipeline import Job


def define(values: flags.FlagValues, data: str = "calibration_data") -> None:
    flags.DEFINE_list("output_node_names", [], "The graph's outputs, with commas.", values)
    flags.DEFINE_string(
        data, "", "A .npz keyed by input name, a .npy, a TFRecord or a folder.", values
    )
    flags.DEFINE_list(
        "image_mean", None, "Images and pixel arrays become (pixel - mean) * scale.", values
    )
    flags.DEFINE_list(
        "image_scale", None, "Like the mean, one value or one a channel. 1 feeds 0 to 255.", values
    )
    flags.DEFINE_bool("image_bgr", False, "Give the channels in BGR order.", values)


def read_job(
    values: flags.FlagValues, graph: Path, may_be_8_bit: bool = False
) -> "tuple[Job, Samples | None]":
    from graphpress.api.parts import job_of, samples_of

    path, options = optional_path(values, "calibration_data"), image_options(values)
    contents = model_flags.read_contents(values, graph, outputs=values.output_node_names)
    job = job_of(contents.main, may_be_8_bit)
    return job, samples_of(job, path, options, contents.main.inputs)


def image_options(values: flags.FlagValues) -> "ImageOptions":
    from graphpress.data.images import ImageOptions

    return ImageOptions.of(values.image_mean, values.image_scale, values.image_bgr)


def own_graph(values: flags.FlagValues) -> Path | None:
    """The --graph of a command that otherwise makes its own models."""
    if values.graph:
        networks = [name for name in ("network", "networks") if name in values]
        refuse_unused(values, networks, "does not go with --graph: leave out one")
    else:
        names = ["output_node_names", "calibration_data", "signature", "saved_model_tags"]
        names += ["image_mean", "image_scale", "image_bgr"]
        refuse_unused(values, names, "describes your own model: give that as --graph")
    return optional_path(values, "graph")
