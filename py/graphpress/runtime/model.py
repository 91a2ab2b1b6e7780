"""A model in the engine, as a Python function."""

import contextlib
import numbers
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from graphpress.base.errors import InputError, nearest
from graphpress.runtime.arguments import Input, TensorSpec, in_order
from graphpress.runtime.files import ModelBytes, ModelFile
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


class _Contents(NamedTuple):
    """What the engine does not tell about a file."""

    signatures: Mapping[str, Signature]
    can_declare_scalars: bool


def load(
    path: str | os.PathLike[str],
    threads: int = 1,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    signature: str | None = None,
) -> "Model":
    """Opens a binary GraphDef, or a SavedModel that graphpress wrote.

    One call uses up to `threads` threads, or with 0, all CPUs. `inputs` and `outputs` are tensors'
    names or a signature's keys.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"give the path of a .pb file or a SavedModel, not {type(path).__name__}")
    if not isinstance(threads, numbers.Integral) or threads < 0:
        raise InputError(f"threads={threads!r} is not a count: give 1 or more, or 0 for all CPUs")
    file, threads = ModelFile(Path(path).expanduser()), min(int(threads), _MAX_THREADS)
    return _open(_Request(file, threads, signature, _split(inputs), _split(outputs)))


def _split(names: str | Sequence[str]) -> list[str]:
    names = names.split(",") if isinstance(names, str) else names
    return [name.strip() for name in names if name.strip()]


def _open(request: _Request) -> "Model":
    graph_def, signatures = memoryview(request.file.read()), {DEFAULT: Signature({}, {})}
    with _naming(request.file):
        if request.file.is_saved_model:
            graph_def, signatures = read_saved_model(graph_def)
        name = next(iter(signatures)) if request.signature is None else request.signature
        signature = _find(signatures, name)
        if request.inputs or request.outputs or not request.file.is_saved_model:
            graph = GraphDef(graph_def)
            signature = choose_tensors(graph, signature, request.inputs, request.outputs)
            signatures = {name: signature}
        if not signature.outputs:
            raise InputError("the graph has no clear output: name the outputs")
        contents = _Contents(signatures, can_declare_scalars(graph_def))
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
        self.outputs: tuple[str, ...] = tuple(keys.outputs)
        self._converters = [Input(key, spec) for key, spec in self.inputs.items()]
        self._original, self._state = handle, state  # It never runs: calls use its copies.
        self._stateful = handle.share(state=state) if handle.has_state else None
        self._idle: list[Handle] = []  # A list's pop and append are atomic.

    @property
    def signatures(self) -> list[str]:
        """The names that `function` takes."""
        return list(self._contents.signatures)

    def function(self, signature: str) -> "Model":
        """Another signature of the same model. It shares the weights and the state."""
        if signature == self._request.signature:
            return self
        with _naming(self._request.file):
            handle = self._original.share(_find(self._contents.signatures, signature))
        request = self._request._replace(signature=signature)
        return Model(request, self._contents, handle, self._state)

    def reset_state(self) -> None:
        """Sets the state that the model carries between calls back to what it was loaded with."""
        self._state.reset()

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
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

    def __reduce__(self) -> tuple[Any, ...]:
        return _open, (self._request,)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{key}: {x.dtype}{x.shape or ''}" for key, x in self.inputs.items())
        return f"<graphpress.runtime.Model {inputs} -> {', '.join(self.outputs)}>"
