"""The Python interface of TensorFlow's old quantize_graph tool."""

from collections.abc import Sequence

from tensorflow.core.framework.graph_pb2 import GraphDef

from graphpress.api.parts import check_all_used, samples_of
from graphpress.base.errors import InputError
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Source
from graphpress.graph.index import Graph
from graphpress.graph.limits import within_limits
from graphpress.quantize.lower.builtin_modes import quantize_array
from graphpress.quantize.pipeline import Job
from graphpress.quantize.plan.options import Options

__all__ = ["GraphRewriter", "quantize_array"]


class GraphRewriter:
    """Quantizes a GraphDef as the command does. Bad ranges and duplicate names raise ValueError."""

    def __init__(
        self,
        input_graph: GraphDef,
        mode: str,
        quantized_input_range: Sequence[float] | None,
        fallback_quantization_range: Sequence[float] | None = None,
    ) -> None:
        Graph(within_limits(input_graph))  # Refuses a malformed graph now, as the original did.
        self._graph_def = input_graph
        self._options = Options(
            mode,
            input_range=_pair(quantized_input_range),
            fallback_range=_pair(fallback_quantization_range),
        )

    def rewrite(
        self,
        output_node_names: Sequence[str],
        calibration_data: Source | None = None,
        *,
        image_mean: float | Sequence[float] | None = None,
        image_scale: float | Sequence[float] | None = None,
        image_bgr: bool = False,
    ) -> GraphDef:
        """The data is a path, arrays, a dataset, an iterable, or a function that returns one."""
        job = Job(self._graph_def, output_node_names)
        check_all_used(self._options, has_samples=calibration_data is not None)
        images = ImageOptions.of(image_mean, image_scale, image_bgr)
        return job.run(self._options, samples_of(job, calibration_data, images))[0]


def _pair(bounds: Sequence[float] | None) -> tuple[float, float] | None:
    if bounds is not None and len(bounds) != 2:
        raise InputError(f"a range is [min, max], not {bounds}")
    return None if bounds is None else (float(bounds[0]), float(bounds[1]))
