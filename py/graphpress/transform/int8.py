"""The quantize_int8 transform."""

from pathlib import Path

from graphpress.errors import InputError
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE
from graphpress.quantize.images import ImageOptions
from graphpress.quantize.options import Options
from graphpress.quantize.pipeline import Job
from graphpress.quantize.samples import Samples
from graphpress.rewrite.edit import Edit


def quantize_int8(
    edit: Edit,
    calibration_data: str | None,
    image_mean: tuple[float, ...],
    image_scale: tuple[float, ...],
    image_bgr: bool,
) -> None:
    before = edit.graph
    for name in (name for name in edit.inputs if before[name].op not in FEEDABLE):
        raise InputError(f"the input {name!r} is an inner node: put strip_unused_nodes first")
    job = Job(before.to_graph_def(), edit.outputs)
    samples = None
    if calibration_data:
        images = ImageOptions(image_mean, image_scale, image_bgr)
        samples = Samples(Path(calibration_data).expanduser(), job.graph, job.outputs, images)
    result, summary = job.run(Options(), samples)
    edit.graph = Graph(result)
    unread = before.ancestors(edit.inputs) - edit.graph.nodes.keys()
    edit.graph.nodes |= {name: before[name] for name in sorted(unread)}
    if summary.coverage:
        edit.note(f"{summary.coverage.share_text} of the multiply-adds in 8 bits")
    for name, error in summary.errors.items():
        edit.note(f"{name} on the calibration data: {error}")
    if not samples:
        edit.note("with calibration_data the graph would be faster")
