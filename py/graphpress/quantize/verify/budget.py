"""The limits on a result's error, and the samples on which they are checked."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from graphpress.base.errors import InputError, VerificationError
from graphpress.base.heap import release_freed_memory
from graphpress.data.labels import name_of
from graphpress.graph.index import Graph
from graphpress.graph.nodes import attribute
from graphpress.graph.session import Feeds, Runner, tensor_specs
from graphpress.opset import int8
from graphpress.quantize.lower.builtin_modes import to_input_codes
from graphpress.quantize.match.language import find_logits
from graphpress.quantize.plan.options import Options
from graphpress.quantize.verify import judged
from graphpress.quantize.verify.fidelity import Model, OutputError, decibels_of
from graphpress.quantize.verify.guard import Evaluator
from graphpress.quantize.verify.saturation import gives_probabilities
from graphpress.quantize.verify.split import Split
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.folding import fold_filters
from graphpress.rewrite.quick_forms import in_quick_forms

_NOTHING_TO_OPTIMIZE = (int8.REGION, "Placeholder", "Identity", "IdentityN")


@dataclass
class Verdict:
    options: Options
    errors: Mapping[str, OutputError]  # By tensor, on the held-out samples.
    overall: Mapping[str, OutputError]  # Also on some calibration samples, if few are held out.
    judged: Collection[str]  # The tensors that the limit applies to.
    accuracy_drop: float | None  # In percentage points.

    @property
    def error(self) -> float:
        return max(map(self.error_of, self.judged), default=0.0)

    def error_of(self, tensor: str) -> float:
        return max(self.errors[tensor].relative, self.overall[tensor].relative)

    @property
    def worst_logits(self) -> OutputError | None:
        errors = [x[name] for x in (self.errors, self.overall) for name in x if x[name].are_logits]
        return max(errors, key=lambda error: error.kl, default=None)

    def holds(self, share_of_limit: float = 1.0) -> bool:
        if (self.accuracy_drop or 0) > (self.options.max_accuracy_drop or 0) + 1e-12:
            return False
        if (logits := self.worst_logits) and logits.kl > share_of_limit**2 * self.options.kl_limit:
            return False
        return self.error <= share_of_limit * self.options.error_limit + 1e-12

    def variances(self) -> dict[str, float]:
        """Returns the variances of the float outputs over the limit, or of all if none is."""
        floats = {name: error.variance for name, error in self.errors.items() if error.variance}
        limit = self.options.error_limit
        over = [name for name in floats if self.error_of(name) > limit]
        over += (name for name in floats if self.errors[name].kl > self.options.kl_limit)
        return {name: floats[name] for name in over} or floats

    def __str__(self) -> str:
        text = f"relative error {self.error:.3g}"
        if 0 < self.error < math.inf:
            text += f" ({decibels_of(self.error):.1f} dB)"
        if logits := self.worst_logits:
            text += f", KL divergence {logits.kl:.2g}"
            text += f", the same next token in {logits.same_top} of {logits.rows}"
        if self.accuracy_drop is not None:
            text += f", accuracy drop {self.accuracy_drop:.2f} points"
        return text


class Budget:
    """Measures graphs that were quantized from `source`, a lossless rewrite of `original`."""

    def __init__(
        self,
        original: Graph,
        source: Graph,
        outputs: Sequence[str],
        keys: Mapping[str, str],
        options: Options,
        split: Split,
    ) -> None:
        self._options, self.split, self._first_output = options, split, outputs[0]
        specs = tensor_specs(source)
        self.names = judged.names_of(source, [name for name in outputs if name in specs], keys)
        behind = {name: judged.scores_behind(source, specs, name) for name in self.names}
        # The user's own limit is for the outputs themselves.
        self._judged = [name for name in self.names if options.has_own_limit or not behind[name]]
        for output, tensors in behind.items():
            for tensor in (tensor for tensor in tensors if tensor not in self.names):
                self.names[tensor] = f"{tensor}, from which {self.names[output]} is picked"
            self._judged += () if options.has_own_limit else tensors
        # Only `source` has the names of the inner tensors.
        reference = source if any(behind.values()) else original
        self._coded = [
            node.name
            for node in reference.placeholders()
            if options.input_range and attribute(node, "dtype") == tf.float32
        ]
        logits = find_logits(source, specs, self.names)
        # Most of a vocabulary is unlikely, and in 4 bits its noise would be all that is measured.
        if options.weight_bits < 8 and options.kl_limit < math.inf:
            self._judged = [name for name in self._judged if name not in logits]
        self._logits = list(logits)
        run = self._runner(reference, False)
        probabilities = [name for name in self.names if gives_probabilities(source, name)]
        self._evaluator = Evaluator(run, split.held_out, split.others, logits, probabilities)
        if split.labels is not None:  # Unsuitable labels are refused before the work.
            self._float_accuracy = self._accuracy(self._evaluator.expected())

    def _runner(self, graph: Graph, as_shipped: bool) -> Runner:
        """Only `as_shipped` turns on Grappler, which is slow on a large graph."""
        if not as_shipped:
            fold_filters(
                Edit(graph := graph.light_copy(), list(self.split.inputs), list(self.names))
            )
            graph = in_quick_forms(graph)
        # It cannot look into a region, but it would copy the weights from pass to pass.
        has_float_ops = any(node.op not in _NOTHING_TO_OPTIMIZE for node in graph.nodes.values())
        return Runner(graph, list(self.names), optimized=as_shipped and has_float_ops)

    def _model(self, graph: Graph, as_shipped: bool) -> Model:
        """The result takes float samples, even if the graph's inputs are 8-bit."""
        run, bounds = self._runner(graph, as_shipped), self._options.input_range or (0, 0)
        return lambda feeds: run(
            {n: to_input_codes(x, *bounds) if n in self._coded else x for n, x in feeds.items()}
        )

    def verdict(self, graph: Graph, as_shipped: bool = True) -> Verdict:
        release_freed_memory()
        errors, drop = self._evaluator.errors(self._model(graph, as_shipped)), None
        if self.split.labels is not None:
            results = map(self._model(graph, as_shipped), self.split.held_out)
            drop = self._float_accuracy - self._accuracy(results)
        return Verdict(self._options, *errors, self._judged, drop)

    def refusal(self, untuned: Verdict) -> VerificationError:
        options = self._options
        worst = max([*self._judged, *self._logits], key=untuned.error_of)
        cure = "raise --max_error or --max_accuracy_drop"
        if options.max_accuracy_drop is None:
            cure = f"raise --max_error from {options.error_limit:g} (--max_error=inf is no limit)"
            if self._logits and options.kl_limit < math.inf:
                cure += f", which also lifts the KL limit of {options.kl_limit:g}"
        if not self.split.are_real:
            cure = f"give --calibration_data, {cure}"
        return VerificationError(
            f"the budget cannot be met with --mode={options.mode}, so nothing was written "
            f"({self.names[worst]!r} has {untuned} on {self.split}, and tuning does not "
            f"help): {cure}, or keep the float model"
        )

    def _accuracy(self, results: Iterable[Feeds]) -> float:
        all_labels = self.split.labels
        assert all_labels is not None
        right, source = 0, name_of(self._options.labels)
        for labels, outputs in zip(all_labels, results, strict=False):
            classes = result = np.asarray(outputs[self._first_output])
            if result.dtype.kind == "f":
                count = result.shape[-1] if result.ndim else 1
                classes = result.argmax(-1) if count > 1 else np.zeros(0)
                if classes.size == labels.size and not 0 <= labels.min() <= labels.max() < count:
                    raise InputError(f"{source} must hold classes from 0 to {count - 1}")
            if classes.size != labels.size or classes.dtype.kind not in "iub":
                raise InputError(
                    f"{source} does not suit {self._first_output!r}, of shape "
                    f"{list(result.shape)}: list first the output that gives classes or their "
                    "scores, and give a label for each"
                )
            right += int(np.sum(classes.ravel() == labels))
        return 100 * right / all_labels.size
