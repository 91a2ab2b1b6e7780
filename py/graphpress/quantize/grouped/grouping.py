"""Decides what the grouped layers are calibrated on, and how small their error should be."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from tensorflow.core.framework.graph_pb2 import GraphDef
from tqdm import tqdm

from graphpress.data.samples import Samples
from graphpress.data.synthetic.probes import generated_feeds
from graphpress.graph import engine
from graphpress.graph.session import Feeds
from graphpress.opset.groups import GroupedWeights
from graphpress.quantize.grouped.matrices import Matrices
from graphpress.quantize.grouped.selection import grouped_layers
from graphpress.quantize.grouped.text import Decoder
from graphpress.quantize.match.fusion import Candidates
from graphpress.quantize.plan.options import DEFAULT_MAX_ERROR, Options
from graphpress.quantize.plan.plan_file import SavedPlan
from graphpress.quantize.plan.sharing import Roundings
from graphpress.runtime.generation import require_room

# Widths rise until the estimated error is this low: a KL divergence, or a share of the limit.
_KL_AIM, _SHARE_OF_LIMIT = 0.025, 0.5
_TEXTS, _TEXT_TOKENS = 32, 128
_MEASURED_SAMPLES, _MEASURED_TOKENS = 8, 48
_TEST_LENGTHS = (4, 8, 12, 16, 20, 24, 28, 32)


class Grouping:
    """`draft` gives the graph as it would be quantized now. A decoder writes its text with that."""

    def __init__(
        self,
        candidates: Candidates,
        options: Options,
        saved: SavedPlan,
        earlier: Roundings,
        draft: Callable[[], GraphDef],
    ) -> None:
        self._candidates, self._options, self._draft = candidates, options, draft
        layers = grouped_layers(candidates, options.weight_bits, saved.is_grouped)
        for layer in layers:
            candidates.group(layer)
        self.names = {layer.name for layer in layers}
        self._given = {name: bits for name, bits in saved.widths.items() if name in self.names}
        vocabularies = {(candidates.specs[name].shape or (0,))[-1] for name in candidates.logits}
        self._matrices = Matrices(candidates.graph, layers, earlier, vocabularies)
        self._decoder = Decoder.find(candidates) if layers else None

    def calibrate(self, samples: Samples | None, input_range: tuple[float, float] | None) -> None:
        if not self.names:
            return
        candidates, is_thorough = self._candidates, self._options.effort != "fast"
        chooses_widths = self._options.weight_bits < 8 and bool(self.names - self._given.keys())
        is_narrow = chooses_widths or any(bits < 8 for bits in self._given.values())
        given, self._given = self._given, {}  # The text comes from 8 bits, whatever a plan says.
        texts = self._texts_to_add(samples) if is_narrow and is_thorough else []
        self._given = given
        if count := len(samples or ()) + len(texts):
            every = itertools.chain(samples or (), map(self._prompt, texts))
            shown = tqdm(every, "Calibrating", count, False, unit="sample", disable=None)
            origin = samples.path if samples else "the model's own text"
            # In 8 bits, GPTQ would gain too little for its time and memory.
            self._matrices.calibrate(shown, count, origin, is_thorough and is_narrow)
        if not chooses_widths:
            return
        outputs = [name for name in candidates.outputs if name in candidates.specs]
        measured = (
            [self._prompt(x[:, :_MEASURED_TOKENS]) for x in texts[:_MEASURED_SAMPLES]]
            or [*(samples.spread(_MEASURED_SAMPLES) if samples else ())]
            or generated_feeds(candidates.graph, outputs, _MEASURED_SAMPLES, input_range)
        )
        logits = list(candidates.logits.values())
        self._matrices.measure(logits or sorted(outputs), bool(logits), measured)

    def check_lengths(self, samples: Iterable[Feeds]) -> None:
        if decoder := self._decoder:
            for feeds in (each for each in samples if decoder.tokens in each):
                require_room(feeds[decoder.tokens].shape[1], decoder.length)

    def _prompt(self, ids: np.ndarray) -> Feeds:
        assert self._decoder
        return self._decoder.prompt(ids)

    def _texts_to_add(self, samples: Samples | None) -> list[np.ndarray]:
        if not self._decoder:
            return []
        given = sum(np.size(feeds.get(self._decoder.tokens, ())) for feeds in samples or ())
        return self._write(_TEXTS - given // _TEXT_TOKENS, _TEXT_TOKENS, seed=0)

    def _write(self, count: int, length: int, seed: int) -> list[np.ndarray]:
        if not self._decoder or count <= 0 or engine.unsupported_ops(draft := self._draft()) != []:
            return []
        return self._decoder.write(draft, count, length, seed)

    def filled_share(self, sample: Feeds) -> float:
        """Of a decoder's cache, after this call."""
        if not (decoder := self._decoder) or not {decoder.tokens, decoder.index} <= sample.keys():
            return 1.0
        filled = int(sample[decoder.index]) + sample[decoder.tokens].shape[1]
        return min(max(filled, 1) / decoder.length, 1.0)

    def test_prompts(self) -> list[Feeds]:
        """For a decoder without samples: text of its own, which calibration has not seen."""
        texts = self._write(len(_TEST_LENGTHS), _TEST_LENGTHS[-1], seed=1)
        return [
            self._prompt(x[:, :length]) for x, length in zip(texts, _TEST_LENGTHS, strict=False)
        ]

    def weights(self, names: Sequence[str], widenings: int) -> dict[str, GroupedWeights]:
        limit = self._options.error_limit if self._options.has_own_limit else DEFAULT_MAX_ERROR
        aim = _KL_AIM if self._candidates.logits else (_SHARE_OF_LIMIT * limit) ** 2
        widths = self._matrices.widths(self._given, aim, widenings)
        return self._matrices.rounded({name: widths[name] for name in names})

    def roundings(self, weights: Mapping[str, GroupedWeights]) -> Roundings:
        return {self._matrices.keys[name]: each for name, each in weights.items()}
