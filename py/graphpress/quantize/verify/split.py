"""Divides the samples into those that calibrate and those that measure the error."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from graphpress.base.errors import InputError
from graphpress.data.labels import read_labels
from graphpress.data.samples import Samples
from graphpress.data.synthetic.probes import generated_feeds
from graphpress.graph.index import Graph
from graphpress.graph.session import Feeds, Runner
from graphpress.quantize.plan.options import Options

# One sample in so many is held out. An accuracy needs more of them than an error does.
_EVERY, _EVERY_FOR_ACCURACY = 5, 3
_MOST_HELD_OUT = {"normal": 200, "fast": 16}
_MOST_WHEN_FAST = 64
_ENOUGH = 32
_GENERATED = 8


@dataclass
class Split:
    calibration: Samples | None
    held_out: Collection[Feeds] | Samples
    kind: str  # What the summary calls a held-out sample.
    inputs: Sequence[str] = ()  # The tensors that the user's samples feed.
    others: Iterable[Feeds] = ()  # Calibration samples to add, if few are held out.
    labels: np.ndarray | None = None  # A row for each one held out.
    given: int = 0  # How many samples the user gave, which shows that all were read.

    @property
    def are_real(self) -> bool:
        return bool(self.inputs)

    def __str__(self) -> str:
        count = len(self.held_out)
        whole = f" of the {self.given} given" if self.given > count else ""
        return f"{count} {self.kind}{'s' * (count != 1)}{whole}"

    @staticmethod
    def generated(
        graph: Graph, outputs: Sequence[str], bounds: tuple[float, float] | None
    ) -> "Split":
        return Split(None, generated_feeds(graph, outputs, _GENERATED, bounds), "generated input")

    @staticmethod
    def of(samples: Samples, graph: Graph, output: str, options: Options) -> "Split":
        if options.mode != "eightbit":  # Nothing is calibrated.
            return Split(None, samples.spread(_MOST_HELD_OUT["normal"]), "sample", samples.inputs)
        every = _EVERY if options.labels is None else _EVERY_FOR_ACCURACY
        if options.has_budget and len(samples) < _EVERY_FOR_ACCURACY:
            raise InputError(
                f"a budget is checked on held-out samples: give {samples.path} at least "
                f"{_EVERY_FOR_ACCURACY}"
            )
        if len(samples) == 1:
            return Split(samples, samples, "calibration sample", samples.inputs)
        # Counted from the end, so that few samples have their share too.
        is_held_out = np.arange(len(samples))[::-1] % every == 0
        if options.labels is None:
            places, most = np.flatnonzero(is_held_out), _MOST_HELD_OUT[options.effort]
            is_held_out[places] = np.arange(len(places)) * most % len(places) < most
        held_out = samples.subset(is_held_out.item)
        calibration = samples.subset((~is_held_out).item)
        if options.effort == "fast":
            calibration = calibration.spread(_MOST_WHEN_FAST)
        split = Split(calibration, held_out, "held-out sample", samples.inputs, given=len(samples))
        split.others = calibration.spread(max(_ENOUGH - len(held_out), 0))
        if options.labels is not None:
            run = Runner(graph, [output], optimized=False)
            rows = len(np.atleast_2d(run(next(iter(samples)))[output]))
            labels = read_labels(options.labels, len(samples) * rows, rows, samples.filler)
            split.labels = labels.reshape(len(samples), -1)[is_held_out]
        return split
