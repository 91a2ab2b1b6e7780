"""Has a language model write tokens, one by one."""

import math
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphpress.base.errors import InputError
from graphpress.runtime.arguments import TensorSpec, cast

_FIRST_CANDIDATES = 256


@dataclass(frozen=True)
class Sampler:
    temperature: float
    top_k: int | None
    top_p: float

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, numbers.Real) and 0 <= self.temperature < math.inf):
            raise InputError(f"temperature={self.temperature!r} is not a number from 0 up")
        if self.top_k is not None:
            require_count("top_k", self.top_k, least=1)
        if not (isinstance(self.top_p, numbers.Real) and 0 < self.top_p <= 1):
            raise InputError(f"top_p={self.top_p!r} is not a share above 0 and at most 1")

    def draw(self, logits: np.ndarray, random: "np.random.Generator") -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise InputError("the model's logits are not finite: check its state and its weights")
        if not self.temperature:
            return best
        ids = _largest(logits, self.top_k) if self.top_k else np.arange(len(logits))
        with np.errstate(over="ignore"):
            weights = np.exp((logits[ids] - logits[best]).astype(np.float64) / self.temperature)
        if self.top_p < 1:
            kept = _nucleus(weights, self.top_p * weights.sum())
            ids, weights = ids[kept], weights[kept]
        totals = weights.cumsum()
        return int(ids[totals[:-1].searchsorted(random.random() * totals[-1], "right")])


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """Their places, the largest first."""
    places = np.argpartition(-values, min(count, len(values)) - 1)[:count]
    return places[np.argsort(-values[places], kind="stable")]


def _nucleus(weights: np.ndarray, total: float) -> np.ndarray:
    """The places of the fewest weights that reach the total. Sorting all would slow each token."""
    places = _largest(weights, _FIRST_CANDIDATES)
    if weights[places].sum() < total:
        places = _largest(weights, len(weights))
    return places[: weights[places].cumsum().searchsorted(total) + 1]


def require_count(name: str, value: object, least: int = 0) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name}={value!r} is not a count from {least} up")


class Step(NamedTuple):
    """The keys of a model that takes tokens, their position and caches, and gives logits."""

    tokens: str
    position: str
    state: dict[str, str]
    logits: str

    @staticmethod
    def of(
        inputs: Mapping[str, TensorSpec], outputs: Collection[str], state: Mapping[str, str]
    ) -> "Step":
        """Without a `state`, the output "new_x" is the next value of the input "x"."""
        state = dict(state) or {key: f"new_{key}" for key in inputs if f"new_{key}" in outputs}
        others = {key: spec for key, spec in inputs.items() if key not in state}
        by_rank = {len(x.shape or ()): key for key, x in others.items() if x.dtype.kind in "iu"}
        results = [key for key in outputs if key not in state.values()]
        results = ["logits"] if "logits" in results else results
        if not state or len(others) != 2 or by_rank.keys() != {0, 2} or len(results) != 1:
            raise InputError(
                f"a model with the inputs {list(inputs)} and the outputs {list(outputs)} is not "
                "one step of a decoder: export it with graphpress.load(causal_lm), or load it with "
                "state={input: output} if its cache has other names"
            )
        return Step(by_rank[2], by_rank[0], state, results[0])

    def cache_length(self, inputs: Mapping[str, TensorSpec]) -> float:
        """As in KerasHub, a cache ends with [tokens, heads, depth]. An open size has no end."""
        shapes = (inputs[key].shape or () for key in self.state)
        return min((x[-3] or math.inf for x in shapes if len(x) > 3), default=math.inf)


def prompt_ids(prompt: Any, dtype: np.dtype, cache_length: float) -> np.ndarray:
    ids = None if isinstance(prompt, str | bytes) else cast(prompt, dtype)
    if ids is None or not ids.size or ids.shape not in ((ids.size,), (1, ids.size)):
        raise InputError("the prompt must be one list of token ids, with at least one")
    if (ids < 0).any():
        raise InputError(f"the prompt holds {ids.min()}, which is not a token's id")
    require_room(ids.size, cache_length)
    return ids.reshape(1, -1)


def require_room(tokens: int, cache_length: float) -> None:
    if tokens > cache_length:
        raise InputError(
            f"a prompt has {tokens} tokens, but the cache holds {cache_length}: shorten it, "
            "or export the model with a larger cache_length"
        )


def tokens_after(
    prompt: np.ndarray,
    logits_after: Callable[[np.ndarray, int], np.ndarray],
    draw: Callable[[np.ndarray], int],
    count: float,
    stops: Collection[int],
) -> Iterator[int]:
    """`logits_after` takes some ids and the position of the first."""
    ids, index = prompt, 0
    while (count := count - 1) >= 0:
        logits = logits_after(ids, index)
        if (token := draw(logits.reshape(-1, logits.shape[-1])[-1])) in stops:
            return
        yield token
        ids, index = np.array([[token]], ids.dtype), index + ids.size
