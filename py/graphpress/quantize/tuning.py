"""Accuracy-aware tuning: changes as few layers as it can, until the error is within the budget.

The most sensitive layers first get dynamic ranges. If that is not enough, the products inside
attention and recurrent layers fall back to float, and then some layers.
"""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from graphpress.quantize.eightbit import Quantizer
from graphpress.quantize.plan.plan import Plan
from graphpress.quantize.verify.attribution import LayerError, attribute_errors
from graphpress.quantize.verify.budget import Budget, Verdict
from graphpress.quantize.verify.guard import AIMS, fewest

REASON = "the budget needs it"
_RANKING_SAMPLES = 16
_INNER_PRODUCTS_MATTER = 0.7  # If the error without their rounding is below this share.
_COVERED_SHARE = 0.99  # The search covers the layers that make this share of the error.


@dataclass(frozen=True)
class Tuning:
    dynamic: Sequence[str] = ()  # Layers that find their input's range at run time.
    floats: Sequence[str] = ()  # Layers that fall back to float.


def tune(
    quantizer: Quantizer, budget: Budget, plan: Plan, untuned: Verdict
) -> tuple[Plan, Tuning] | None:
    """Returns None if the budget leaves no layer with weights in 8 bits."""
    if not (plan.rounded_attention or plan.recurrent_weights):
        return _tune_layers(quantizer, budget, untuned)
    # No error is attributed to the inner products, so they are tried in float all at once.
    quantizer.rounds_inner_products = False
    plan = quantizer.plan()
    without = budget.verdict(quantizer.apply(plan, budget.names), as_shipped=False)
    if without.error > _INNER_PRODUCTS_MATTER * untuned.error:
        quantizer.rounds_inner_products = True
        tuned = _tune_layers(quantizer, budget, untuned)
        if tuned and not tuned[1].floats:
            return tuned
        quantizer.rounds_inner_products = False
    return (plan, Tuning()) if without.holds() else _tune_layers(quantizer, budget, without)


def _tune_layers(
    quantizer: Quantizer, budget: Budget, untuned: Verdict
) -> tuple[Plan, Tuning] | None:
    with tqdm(desc="Tuning", unit=" tries", leave=False, disable=None) as progress:
        search = _Search(quantizer, budget, untuned, progress)
        tuning = search.run()
    return None if tuning is None else (search.plan(tuning), tuning)


class _Search:
    def __init__(
        self, quantizer: Quantizer, budget: Budget, untuned: Verdict, progress: tqdm
    ) -> None:
        self._quantizer, self._budget, self._progress = quantizer, budget, progress
        self._variances = untuned.variances()
        self._verdicts = {(frozenset[str](), frozenset[str]()): untuned}
        self._aims = AIMS if quantizer.options.max_error is None else (1.0,)

    def plan(self, tuning: Tuning) -> Plan:
        return self._quantizer.plan(dict.fromkeys(tuning.floats, REASON), tuning.dynamic)

    def _verdict(self, dynamic: Collection[str], floats: Collection[str]) -> Verdict:
        if (key := (frozenset(dynamic), frozenset(floats))) not in self._verdicts:
            graph = self._quantizer.apply(
                self.plan(Tuning([*dynamic], [*floats])), self._budget.names
            )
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
        whole = self.plan(Tuning())
        errors = self._layer_errors(whole)
        suspects = _most_of({x: errors[x].inputs for x in self._quantizer.fixed_ranges(whole)})
        for aim in self._aims:
            if self._verdict(suspects, ()).holds(aim):
                return Tuning(self._fewest_dynamic(suspects, (), aim))
        if self._verdict(suspects, ()).error < self._verdict((), ()).error:
            errors = self._layer_errors(whole := self.plan(Tuning(suspects)))
        else:
            suspects = []
        costs = {name: _cost(whole, name) for name in errors}
        # Rank by error for the speed that is lost. The mean cost keeps tiny layers from winning by
        # size alone.
        usual_cost = np.mean([*costs.values(), 1])
        order = sorted(errors, key=lambda name: -errors[name].total / (costs[name] + usual_cost))
        for aim in self._aims:
            floats = fewest(order, lambda x, aim=aim: self._verdict(suspects, x).holds(aim))  # type: ignore[misc]
            if floats is not None and self._has_weights(Tuning(suspects, floats)):
                rest = [name for name in suspects if name not in floats]
                dynamic = self._fewest_dynamic(rest, floats, aim)
                return Tuning(dynamic, floats)
        return None

    def _fewest_dynamic(self, order: list[str], floats: Collection[str], aim: float) -> list[str]:
        if self._verdict((), floats).holds(aim):
            return []
        return fewest(order, lambda some: self._verdict(some, floats).holds(aim)) or order

    def _has_weights(self, tuning: Tuning) -> bool:
        return any(layer.has_weights for layer in self.plan(tuning).layers.values())


def _most_of(errors: Mapping[str, float]) -> list[str]:
    """The layers that make nearly all of the error, the worst first."""
    order = sorted(errors, key=lambda name: -errors[name])
    totals = np.cumsum([errors[name] for name in order])
    return order[: np.searchsorted(totals, _COVERED_SHARE * totals[-1]) + 1] if order else []


def _cost(plan: Plan, name: str) -> float:
    """Estimates the speed that a layer loses in float, in multiply-adds."""
    layer = plan.layers[name]
    weights = layer.constants.get("table", layer.filter)
    # Converting a value, or loading a float weight, takes about as long as 16 multiply-adds.
    values = plan.size_of(name) + plan.size_of(layer.inputs[0])
    traffic = values + (0 if weights is None else weights.size)
    return float(plan.multiply_adds_of(layer) + 16 * traffic)
