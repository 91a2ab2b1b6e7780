"""Returns layers to float until the error on held-out samples is within the user's budget."""

import bisect
import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef
from tqdm import tqdm

from graphpress.errors import InputError, VerificationError
from graphpress.quantize.eightbit import Quantizer
from graphpress.quantize.fidelity import Model, OutputError, compare_outputs
from graphpress.quantize.labels import name_of, read_labels
from graphpress.quantize.options import Options
from graphpress.quantize.plan import Plan
from graphpress.quantize.samples import Samples

REASON = "the budget needs it"
_EVERY = 3  # One sample in so many is held out.
_RANKING_SAMPLES = 8


def is_held_out(index: int) -> bool:
    return index % _EVERY == _EVERY - 1


def split(samples: Samples) -> tuple[Samples, Samples]:
    """Those to calibrate on, and those to judge by."""
    if len(samples) < _EVERY:
        raise InputError(
            f"a budget is checked on held-out samples: give {samples.path} at least {_EVERY}"
        )
    return samples.subset(lambda index: not is_held_out(index)), samples.subset(is_held_out)


@dataclass
class Verdict:
    error: float
    accuracy_drop: float | None  # In percentage points.

    def meets(self, options: Options) -> bool:
        pairs = (
            (self.error, options.max_error),
            (self.accuracy_drop or 0, options.max_accuracy_drop),
        )
        return all(limit is None or found <= limit + 1e-12 for found, limit in pairs)

    def __str__(self) -> str:
        drop = (
            "" if self.accuracy_drop is None else f", accuracy drop {self.accuracy_drop:.2f} points"
        )
        return f"relative error {self.error:.3g}{drop}"


class Judge:
    """Compares models with the float one, on the held-out samples."""

    def __init__(self, reference: Model, samples: Samples, options: Options, output: str) -> None:
        self.reference, self._output, self._labels_name = reference, output, name_of(options.labels)
        self.calibration, self._held_out = split(samples)
        self._labels = None
        if options.labels is not None:
            rows = len(np.atleast_2d(reference(next(iter(samples)))[output]))
            labels = read_labels(options.labels, len(samples) * rows).reshape(len(samples), -1)
            self._labels = labels[[is_held_out(index) for index in range(len(samples))]]
            self._accuracy(reference)  # Refuses unsuitable labels before the work.

    def verdict(self, model: Model) -> Verdict:
        error = worst_error(compare_outputs(self.reference, model, self._held_out).values())
        if self._labels is None:
            return Verdict(error, None)
        return Verdict(error, self._accuracy(self.reference) - self._accuracy(model))

    def _accuracy(self, model: Model) -> float:
        assert self._labels is not None
        right = 0
        for feeds, labels in zip(self._held_out, self._labels, strict=True):
            classes = result = np.asarray(model(feeds)[self._output])
            if result.dtype.kind == "f":
                count = result.shape[-1] if result.ndim else 1
                classes = result.argmax(-1) if count > 1 else np.zeros(0)
                if classes.size == labels.size and not 0 <= labels.min() <= labels.max() < count:
                    raise InputError(f"{self._labels_name} must hold classes from 0 to {count - 1}")
            if classes.size != labels.size or classes.dtype.kind not in "iub":
                raise InputError(
                    f"{self._labels_name} does not suit {self._output!r}, of shape "
                    f"{list(result.shape)}: list first the output that gives classes or their "
                    "scores, and give a label for each"
                )
            right += int(np.sum(classes.ravel() == labels))
        return 100 * right / self._labels.size


def worst_error(errors: Iterable[OutputError]) -> float:
    return max(error.relative for error in errors)


def meet_budget(
    quantizer: Quantizer, judge: Judge, model_of: Callable[[GraphDef], Model]
) -> tuple[Plan, Verdict]:
    options = quantizer.options
    verdicts: dict[frozenset[str], Verdict] = {}

    def plan(floats: Collection[str], judges_speed: bool = True) -> Plan:
        return quantizer.plan(dict.fromkeys(floats, REASON), judges_speed)

    def model(plan: Plan) -> Model:
        return model_of(quantizer.apply(plan)[0].to_graph_def())

    def holds(floats: Collection[str]) -> bool:
        if (key := frozenset(floats)) not in verdicts:
            verdicts[key] = judge.verdict(model(plan(floats)))
        return verdicts[key].meets(options)

    whole = plan(())
    costs = _costs(whole)
    chosen: list[str] = []
    if not holds(chosen):
        few = judge.calibration.subset(lambda index: index < _RANKING_SAMPLES)
        noises = {}
        for name in tqdm(costs, "Ranking the layers", unit="layer", leave=False, disable=None):
            alone = model(plan(costs.keys() - {name}, judges_speed=False))
            noises[name] = worst_error(compare_outputs(judge.reference, alone, few).values()) ** 2
        order = sorted(costs, key=lambda name: -noises[name] / costs[name])
        chosen = order[: bisect.bisect(range(len(order)), False, key=lambda n: holds(order[:n]))]
        # The first layers of that order may have been cheap rather than needed.
        for name in tqdm(
            sorted(chosen, key=lambda name: -costs[name]), "Trimming", leave=False, disable=None
        ):
            if holds(fewer := [other for other in chosen if other != name]):
                chosen = fewer
    result = plan(chosen)
    if not holds(chosen) or (costs and not any(x.has_weights for x in result.layers.values())):
        raise VerificationError(
            f"the budget cannot be met with any layer in 8 bits (all of them: "
            f"{verdicts[frozenset()]}): raise --max_error or --max_accuracy_drop, or keep the "
            "float graph"
        )
    return result, verdicts[frozenset(chosen)]


def _costs(plan: Plan) -> dict[str, float]:
    """What each layer with weights gives up in float, in multiply-adds or their like."""

    def size(tensor: str) -> int:
        return math.prod(length or 1 for length in plan.call_specs[tensor].shape or ())

    costs = {}
    for layer in (layer for layer in plan.layers.values() if layer.has_weights):
        weights = layer.constants["table"] if layer.filter is None else layer.filter
        depth = 0 if layer.filter is None else math.prod(layer.grouped_filter().shape[1:3])
        # Converting a value, or loading a float weight, takes about as long as 16 multiply-adds.
        traffic = size(layer.name) + size(layer.inputs[0]) + weights.size
        costs[layer.name] = float(size(layer.name) * depth + 16 * traffic)
    return costs
