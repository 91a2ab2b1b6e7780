"""What every lossy rewrite uses to stay within --max_error: a judge, and a search."""

import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from graphpress.errors import InputError
from graphpress.graph.session import Feeds
from graphpress.quantize.fidelity import Model, OutputError
from graphpress.quantize.spool import Spool

T = TypeVar("T")

_MOST_TRIMS = 6  # Each runs the model again.


class Judge:
    """Compares models with a reference, which runs only once. `samples` is read for each model.

    `others` are further samples, which only help to tell each output's spread.
    """

    def __init__(
        self,
        reference: Model,
        samples: Iterable[Feeds],
        others: Iterable[Feeds] = (),
    ) -> None:
        self._samples = samples
        self._expected = Spool()
        for feeds in samples:
            self._expected.append(reference(feeds))
        for feeds in others:
            self._expected.append(reference(feeds))
        self._blanks = blank_results(reference, next(iter(samples)))

    def expected(self) -> Iterator[Feeds]:
        """The reference's results, those for `samples` first."""
        return self._expected.read(itertools.repeat(True))

    def errors(self, model: Model) -> dict[str, OutputError]:
        errors: dict[str, OutputError] = {}
        for expected, actual in itertools.zip_longest(self.expected(), map(model, self._samples)):
            for name, value in expected.items():
                error = errors.setdefault(name, OutputError())
                if actual is None:
                    error.add_expected(value)
                else:
                    error.add(value, actual[name])
        for name, value in self._blanks.items():
            errors[name].add_blank(value)
        return errors


def blank_results(model: Callable[[Feeds], Feeds], sample: Feeds) -> Feeds:
    """For zeros in the place of a sample's tensors. Nothing, if the model refuses those."""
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
    """Few of `order`, the likeliest first, for which `holds` is true. None if all are too few.

    It is known to be false for none. It is called about twice the logarithm of the result's length,
    and a few times more.
    """
    failing, enough = 0, 1
    while not holds(order[:enough]):
        if enough >= len(order):
            return None
        failing, enough = enough, min(2 * enough, len(order))
    count = bisect.bisect(range(enough), False, failing + 1, key=lambda n: holds(order[:n]))
    chosen = list(order[:count])
    # The last is needed, but some before it may be innocent.
    for item in chosen[-2::-1][:_MOST_TRIMS]:
        if holds(fewer := [other for other in chosen if other != item]):
            chosen = fewer
    return chosen
