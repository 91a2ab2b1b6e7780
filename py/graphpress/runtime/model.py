"""A model in the engine, as a Python function."""

import contextlib
import functools
import math
import numbers
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphpress.base.errors import InputError, nearest
from graphpress.runtime.arguments import Input, TensorSpec, in_order
from graphpress.runtime.files import ModelBytes, ModelFile
from graphpress.runtime.generation import Sampler, Step, prompt_ids, require_count, tokens_after
from graphpress.runtime.graph_def import GraphDef, can_declare_scalars
from graphpress.runtime.handle import Handle, State
from graphpress.runtime.signatures import DEFAULT, Signature, choose_tensors, read_saved_model
from graphpress.runtime.wire import DecodeError

_MAX_THREADS = 256  # The engine's limit.


class _Request(NamedTuple):
    """All that it takes to load a model again."""

    file: ModelBytes
    threads: int
    signature: str | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    state: Mapping[str, str]


class _Contents(NamedTuple):
    """What the engine does not tell about a file."""

    signatures: Mapping[str, Signature]
    output_specs: Mapping[str, TensorSpec]
    can_declare_scalars: bool
    graph_def: memoryview  # The engine reads it again for another signature.


def load(
    path: str | os.PathLike[str],
    threads: int = 1,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    signature: str | None = None,
    state: Mapping[str, str] = {},
) -> "Model":
    """Opens a binary GraphDef, or a SavedModel that graphpress wrote.

    One call uses up to `threads` threads, or with 0, all CPUs. `inputs` and `outputs` are tensors'
    names or a signature's keys. `state` maps an input's key to the output that is its next value.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"give the path of a .pb file or a SavedModel, not {type(path).__name__}")
    if not isinstance(threads, numbers.Integral) or threads < 0:
        raise InputError(f"threads={threads!r} is not a count: give 1 or more, or 0 for all CPUs")
    if not isinstance(state, Mapping):
        raise InputError(f'state={state!r} is not a dict: give {{"input": "output"}}')
    file, threads = ModelFile(Path(path).expanduser()), min(int(threads), _MAX_THREADS)
    return _open(_Request(file, threads, signature, _split(inputs), _split(outputs), dict(state)))


def _split(names: str | Sequence[str]) -> list[str]:
    names = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in names if name.strip()]


def _open(request: _Request) -> "Model":
    signatures = {DEFAULT: Signature({}, {})}
    output_specs: dict[str, TensorSpec] = {}
    with request.file.reading() as graph_def, _naming(request.file):
        if request.file.is_saved_model:
            graph_def, signatures, output_specs = read_saved_model(graph_def)
        name = next(iter(signatures)) if request.signature is None else request.signature
        signature = _find(signatures, name)
        if request.inputs or request.outputs or not request.file.is_saved_model:
            graph = GraphDef(graph_def)
            signature = choose_tensors(graph, signature, request.inputs, request.outputs)
            signatures = {name: signature}
        if not signature.outputs:
            raise InputError("the graph has no clear output: name the outputs")
        for keys, known in zip((request.state, request.state.values()), signature, strict=True):
            for key in (key for key in keys if not isinstance(key, str) or key not in known):
                raise InputError(f"state names {key!r}: use {nearest(str(key), known)}")
        contents = _Contents(signatures, output_specs, can_declare_scalars(graph_def), graph_def)
        handle = Handle.load(graph_def, signature, request.threads)
    return Model(request._replace(signature=name), contents, handle, State(handle))


@contextlib.contextmanager
def _naming(file: ModelBytes) -> Iterator[None]:
    """Puts the file's name in errors."""
    try:
        yield
    except DecodeError:
        kind = "SavedModel" if file.is_saved_model else "GraphDef"
        raise InputError(
            f"{file.path} is truncated or is not a binary {kind}: copy or export it again"
        ) from None
    except InputError as error:
        raise InputError(f"{file.path}: {error}") from None


def _find(signatures: Mapping[str, Signature], name: str) -> Signature:
    if name not in signatures:
        raise InputError(f"there is no signature {name!r}: use {nearest(str(name), signatures)}")
    return signatures[name]


class Model:
    """Takes arrays by position or by key. Gives an array, or a dict if there are several outputs.

    Any number of threads may call it at once. If it carries state, they take turns.
    """

    def __init__(
        self, request: _Request, contents: _Contents, handle: Handle, state: State
    ) -> None:
        """Not for callers: use `runtime.load`."""
        self._request, self._contents = request, contents
        keys = contents.signatures[request.signature or ""]
        self.inputs: dict[str, TensorSpec] = {
            key: TensorSpec(dtype, shape if shape or contents.can_declare_scalars else None)
            for key, (dtype, shape) in zip(keys.inputs, handle.input_specs, strict=True)
        }
        self._fed_back = {
            key: output
            for key, output in request.state.items()
            if key in keys.inputs and output in keys.outputs
        }
        self.outputs = tuple(key for key in keys.outputs if key not in self._fed_back.values())
        # Only a SavedModel declares the types and shapes of its outputs.
        self.declared_outputs: dict[str, TensorSpec] = {
            key: contents.output_specs[keys.outputs[key]]
            for key in self.outputs
            if keys.outputs[key] in contents.output_specs
        }
        self._converters = [Input(key, spec) for key, spec in self.inputs.items()]
        self._required = [key for key in self.inputs if key not in self._fed_back]
        self._original, self._state = handle, state  # It never runs: calls use its copies.
        is_stateful = handle.has_state or self._fed_back
        self._stateful = handle.share(None, state, self._fed_back) if is_stateful else None
        self._idle: list[Handle] = []  # A list's pop and append are atomic.

    @property
    def signatures(self) -> list[str]:
        """The names that `function` takes."""
        return list(self._contents.signatures)

    def function(self, signature: str) -> "Model":
        """Another signature of the same model. It shares the weights and the state."""
        if signature == self._request.signature:
            return self
        with self._request.file.reading(), _naming(self._request.file):
            handle = self._original.share(_find(self._contents.signatures, signature))
        request = self._request._replace(signature=signature)
        return Model(request, self._contents, handle, self._state)

    def with_own_state(self) -> "Model":
        """The same model for another caller. It shares the weights, and its state starts anew."""
        return Model(self._request, self._contents, self._original, State(self._original))

    @property
    def has_state(self) -> bool:
        """Whether a call can change the answers of later ones."""
        return self._stateful is not None

    @property
    def state(self) -> dict[str, np.ndarray]:
        """A copy of each input that is fed back, once it has a value."""
        return self._stateful.fed_back_values(self._state) if self._stateful else {}

    def reset_state(self) -> None:
        """Sets the state that the model carries between calls back to what it was loaded with."""
        self._state.reset()

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        if self._fed_back:
            values = self._values_beside_state(arrays, named)
        else:
            values = [*map(Input.convert, self._converters, in_order(self.inputs, arrays, named))]
        if self._stateful:
            results = self._stateful.call(values, self._state)
        else:
            try:
                handle = self._idle.pop()
            except IndexError:
                handle = self._original.share()
            try:
                results = handle.call(values)
            finally:
                self._idle.append(handle)
        # With `strict`, zip would add a third of a microsecond.
        return results[0] if len(results) == 1 else dict(zip(self.outputs, results))  # noqa: B905

    def _values_beside_state(self, arrays: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
        """State is given only by key, and is None where it is not."""
        if len(arrays) == 1 and isinstance(arrays[0], Mapping):
            named = {**arrays[0], **named}
            arrays = ()
        given = {key: named.pop(key) for key in self._fed_back if key in named}
        given |= zip(self._required, in_order(self._required, arrays, named), strict=True)
        pairs = zip(self.inputs, self._converters, strict=True)
        return [each.convert(given[key]) if key in given else None for key, each in pairs]

    def generate(
        self,
        prompt: Sequence[int] | np.ndarray,
        max_tokens: int | None = None,
        *,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        stop: int | Collection[int] = (),
        seed: int | None = None,
        cache_length: int | None = None,
    ) -> Iterator[int]:
        """Yields the ids of the tokens that follow, until a `stop` token or the end of the cache.

        At temperature 0 it takes the likeliest. Each text has a cache of its own.
        """
        declared = self._contents.signatures[self._request.signature or ""].outputs
        step = Step.of(self.inputs, declared, self._fed_back)
        sampler = Sampler(temperature, top_k, top_p)
        is_one = isinstance(stop, str) or not isinstance(stop, Collection)
        stops: Any = [stop] if is_one else stop
        counts = {"max_tokens": max_tokens, "seed": seed, "cache_length": cache_length}
        for name, value in (*counts.items(), *(("stop", each) for each in stops)):
            require_count(name, 0 if value is None else value)
        length = cache_length or step.cache_length(self.inputs)
        ids = prompt_ids(prompt, self.inputs[step.tokens].dtype, length)
        request = self._request._replace(state=step.state)
        writer = Model(request, self._contents, self._original, State(self._original))

        def logits_after(ids: np.ndarray, index: int) -> np.ndarray:
            results = writer({step.tokens: ids, step.position: index})
            return results[step.logits] if isinstance(results, dict) else results

        draw = functools.partial(sampler.draw, random=np.random.default_rng(seed))
        count = min(length + 1 - ids.size, math.inf if max_tokens is None else max_tokens)
        return tokens_after(ids, logits_after, draw, count, stops)

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self._request,)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{key}: {x.dtype}{x.shape or ''}" for key, x in self.inputs.items())
        return f"<{__package__}.Model {inputs} -> {', '.join(self.outputs)}>"
