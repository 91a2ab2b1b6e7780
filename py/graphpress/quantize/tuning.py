"""Accuracy-aware tuning: changes as few layers as it can, until the error is within the budget.

Weights under 8 bits get more. In 8 bits, the most sensitive layers first get dynamic ranges. If
that is not enough, the products inside attention and recurrent layers fall back to float, and then
some layers.
"""

import bisect
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from graphpress.quantize.eightbit import Quantizer
from graphpress.quantize.plan.plan import Plan
from graphpress.quantize.verify.attribution import LayerError, attribute_errors
from graphpress.quantize.verify.budget import Budget, Verdict
from graphpress.quantize.verify.guard import AIMS, fewest

REASON = "the budget needs it"
_RANKING_SAMPLES = 16
_WIDENINGS_TO_8_BITS = 9  # Four bits take away all but a 256th of the error.
_INNER_PRODUCTS_MATTER = 0.7  # If the error without their rounding is below this share.
_COVERED_SHARE = 0.99  # The search covers the layers that make this share of the error.


@dataclass(frozen=True)
class Tuning:
    dynamic: Sequence[str] = ()  # Layers that find their input's range at run time.
    floats: Sequence[str] = ()  # Layers that fall back to float.
    rounds_inner_products: bool = True
    widenings: int = 0

    def plan(self, quantizer: Quantizer) -> Plan:
        floats = dict.fromkeys(self.floats, REASON)
        return quantizer.plan(floats, self.dynamic, self.rounds_inner_products, self.widenings)


def tune(quantizer: Quantizer, budget: Budget, plan: Plan, untuned: Verdict) -> Tuning | None:
    """Returns None if the budget leaves no layer with weights in 8 bits."""
    if all(weights.bits == 8 for weights in plan.grouped_weights.values()):
        return _tune_8_bits(quantizer, budget, Tuning(), plan, untuned)
    tuned: Tuning | None = (widest := Tuning(widenings=_WIDENINGS_TO_8_BITS))
    if not (verdict := _verdict_of(quantizer, budget, widest)).holds():
        tuned = _tune_8_bits(quantizer, budget, widest, plan, verdict)
    if not tuned:
        return None
    tries = [replace(tuned, widenings=count) for count in range(_WIDENINGS_TO_8_BITS + 1)]
    first = bisect.bisect(
        tries[:-1], False, key=lambda each: _verdict_of(quantizer, budget, each).holds()
    )
    return tries[first]


def _verdict_of(quantizer: Quantizer, budget: Budget, tuning: Tuning) -> Verdict:
    return budget.verdict(quantizer.apply(tuning.plan(quantizer), budget.names), as_shipped=False)


def _tune_8_bits(
    quantizer: Quantizer, budget: Budget, base: Tuning, plan: Plan, untuned: Verdict
) -> Tuning | None:
    if not plan.has_inner_products:
        return _tune_layers(quantizer, budget, base, untuned)
    # No error is attributed to the inner products, so they are tried in float all at once.
    start = replace(base, rounds_inner_products=False)
    without = _verdict_of(quantizer, budget, start)
    if without.error > _INNER_PRODUCTS_MATTER * untuned.error:
        tuning = _tune_layers(quantizer, budget, base, untuned)
        if tuning and not tuning.floats:
            return tuning
    return start if without.holds() else _tune_layers(quantizer, budget, start, without)


def _tune_layers(
    quantizer: Quantizer, budget: Budget, start: Tuning, untuned: Verdict
) -> Tuning | None:
    with tqdm(desc="Tuning", unit=" tries", leave=False, disable=None) as progress:
        return _Search(quantizer, budget, start, untuned, progress).run()


class _Search:
    def __init__(
        self, quantizer: Quantizer, budget: Budget, start: Tuning, untuned: Verdict, progress: tqdm
    ) -> None:
        self._start = start
        self._quantizer, self._budget, self._progress = quantizer, budget, progress
        self._variances = untuned.variances()
        self._verdicts = {(frozenset[str](), frozenset[str]()): untuned}
        self._aims = AIMS if quantizer.options.max_error is None else (1.0,)

    def _tuning(self, dynamic: Collection[str] = (), floats: Collection[str] = ()) -> Tuning:
        return replace(self._start, dynamic=[*dynamic], floats=[*floats])

    def _plan(self, dynamic: Collection[str] = (), floats: Collection[str] = ()) -> Plan:
        return self._tuning(dynamic, floats).plan(self._quantizer)

    def _verdict(self, dynamic: Collection[str], floats: Collection[str]) -> Verdict:
        if (key := (frozenset(dynamic), frozenset(floats))) not in self._verdicts:
            graph = self._quantizer.apply(self._plan(dynamic, floats), self._budget.names)
            self._verdicts[key] = self._budget.verdict(graph, as_shipped=False)
            self._progress.update()
        return self._verdicts[key]

    def _layer_errors(self, plan: Plan) -> dict[str, LayerError]:
        split = self._budget.split
        samples = list(
            itertools.islice(itertools.chain(split.held_out, split.others), _RANKING_SAMPLES)
        )
        return attribute_errors(self._quantizer.graph, plan, self._variances, samples)

    def run(self) -> Tuning | None:
        whole = self._plan()
        errors = self._layer_errors(whole)
        suspects = _most_of({x: errors[x].inputs for x in whole.with_fixed_ranges()})
        for aim in self._aims:
            if self._verdict(suspects, ()).holds(aim):
                return self._tuning(self._fewest_dynamic(suspects, (), aim))
        if self._verdict(suspects, ()).error < self._verdict((), ()).error:
            errors = self._layer_errors(whole := self._plan(suspects))
        else:
            suspects = []
        costs = {name: _cost(whole, name) for name in errors}
        # Rank by error for the speed that is lost. The mean cost keeps tiny layers from winning by
        # size alone.
        usual_cost = np.mean([*costs.values(), 1])
        order = sorted(errors, key=lambda name: -errors[name].total / (costs[name] + usual_cost))
        for aim in self._aims:
            floats = fewest(order, lambda x, aim=aim: self._verdict(suspects, x).holds(aim))  # type: ignore[misc]
            if floats is not None and _has_weights(self._plan(suspects, floats)):
                rest = [name for name in suspects if name not in floats]
                dynamic = self._fewest_dynamic(rest, floats, aim)
                return self._tuning(dynamic, floats)
        return None

    def _fewest_dynamic(self, order: list[str], floats: Collection[str], aim: float) -> list[str]:
        if self._verdict((), floats).holds(aim):
            return []
        return fewest(order, lambda some: self._verdict(some, floats).holds(aim)) or order


def _has_weights(plan: Plan) -> bool:
    return any(layer.has_weights for layer in plan.layers.values())


def _most_of(errors: Mapping[str, float]) -> list[str]:
    """The layers that make nearly all of the error, the worst first."""
    order = sorted(errors, key=lambda name: -errors[name])
    totals = np.cumsum([errors[name] for name in order])
    return order[: np.searchsorted(totals, _COVERED_SHARE * totals[-1]) + 1] if order else []


def _cost(plan: Plan, name: str) -> float:
    """Estimates the speed that a layer loses in float, in multiply-adds."""
    layer = plan.layers[name]
    # Converting a value, or loading a float weight, takes about as long as 16 multiply-adds.
    values = plan.size_of(name) + plan.size_of(layer.inputs[0])
    traffic = values + layer.weight_count
    return float(plan.multiply_adds_of(layer) + 16 * traffic)
