"""Measures a model against its reference, and searches for the fewest layers to change."""

import bisect
import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from graphpress.base.errors import InputError
from graphpress.data.spool import Spool
from graphpress.graph.session import Feeds
from graphpress.quantize.verify.fidelity import Model, OutputError
from graphpress.quantize.verify.saturation import Saturation

T = TypeVar("T")

# Shares of the limit to aim at. A search overfits its samples, so it first tries 3 dB better.
AIMS = (0.7, 1.0)
_MOST_TRIMS = 6  # Each attempt to drop an item runs the model again.


Errors = dict[str, OutputError]


class Evaluator:
    """Compares models with a reference, which runs only once. The samples are read for each model.

    `others` are samples that calibration saw, for when those held out are too few to tell much.
    """

    def __init__(
        self,
        reference: Model,
        held_out: Iterable[Feeds],
        others: Iterable[Feeds],
        logits: Collection[str] = (),
        probabilities: Collection[str] = (),
    ) -> None:
        self._logits, self._probabilities = logits, probabilities
        self._held_out, self._others, self._expected = held_out, others, Spool()
        for feeds in itertools.chain(held_out, others):
            self._expected.append(reference(feeds))
        self._blanks = blank_results(reference, next(iter(held_out)))

    def expected(self) -> Iterator[Feeds]:
        """The reference's results, those for the held-out samples first."""
        return self._expected.read(itertools.repeat(True))

    def errors(self, model: Model) -> tuple[Errors, Errors]:
        """On the held-out samples, and on the others too."""
        expected, held_out = self.expected(), defaultdict[str, OutputError](OutputError)
        held_out |= {name: OutputError(are_logits=True) for name in self._logits}
        held_out |= {name: OutputError(saturation=Saturation()) for name in self._probabilities}
        for actual, wanted in zip(map(model, self._held_out), expected, strict=False):
            for name, value in wanted.items():
                held_out[name].add(value, actual[name])
        overall = copy.deepcopy(held_out)
        for actual, wanted in zip(map(model, self._others), expected, strict=False):
            for name, value in wanted.items():
                held_out[name].add_expected(value)
                overall[name].add(value, actual[name])
        for errors, (name, value) in itertools.product((held_out, overall), self._blanks.items()):
            errors[name].add_blank(value)
        return dict(held_out), dict(overall)


def blank_results(model: Callable[[Feeds], Feeds], sample: Feeds) -> Feeds:
    """Returns the outputs for all-zero inputs, or nothing if the model refuses those."""
    is_data = {name: x.ndim > 1 and x.dtype.kind in "fiu" for name, x in sample.items()}
    try:
        return (
            model({n: np.zeros_like(x) if is_data[n] else x for n, x in sample.items()})
            if any(is_data.values())
            else {}
        )
    except InputError:
        return {}


def fewest(order: Sequence[T], holds: Callable[[Sequence[T]], bool]) -> list[T] | None:
    """Returns a small subset of `order` for which `holds` is true, or None if even all of it fails.

    `order` has the likeliest items first, and `holds` is known to fail for the empty set. The
    search doubles a prefix and then bisects, so it needs about 2 log n calls, and a few more to
    drop items.
    """
    failing, enough = 0, 1
    while not holds(order[:enough]):
        if enough >= len(order):
            return None
        failing, enough = enough, min(2 * enough, len(order))
    count = bisect.bisect(range(enough), False, failing + 1, key=lambda n: holds(order[:n]))
    chosen = list(order[:count])
    # The last item is needed, but some before it may not be.
    for item in chosen[-2::-1][:_MOST_TRIMS]:
        if holds(fewer := [other for other in chosen if other != item]):
            chosen = fewer
    return chosen
