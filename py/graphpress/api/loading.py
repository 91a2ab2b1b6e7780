"""`load` and `load_graph`."""

import os
from collections.abc import Sequence

from graphpress.api.boundary import public
from graphpress.api.function import Function
from graphpress.api.model import Model
from graphpress.base.input_files import InputFiles
from graphpress.models.reading import Choice, read_model, split_names
from graphpress.runtime.generation import require_count


@public()
def load(
    source: object,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    signature: str | None = None,
    tags: str | Sequence[str] = "serve",
    cache_length: int | None = None,
) -> Model:
    """Reads a model, and freezes it if it brings its weights.

    `source` is the path of a SavedModel, a Keras file, a GraphDef or a checkpoint with a .meta
    file; or a Keras model, a GraphDef, a tf.Graph, a tf.function or a tf.Module. `inputs` and
    `outputs` are tensors' names or a signature's keys. `signature` chooses the main one.
    A KerasHub CausalLM becomes one step, whose cache holds `cache_length` tokens.
    """
    if cache_length is not None:
        require_count("cache_length", cache_length, least=1)
    ends = split_names(inputs), split_names(outputs)
    choice = Choice(*ends, signature, split_names(tags), cache_length=cache_length)
    return Model(read_model(source, choice), InputFiles.of(source))


def load_graph(
    path: str | os.PathLike[str],
    use_xla: bool = False,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    signature: str | None = None,
) -> Function:
    """Loads a model to call it. With `use_xla`, XLA compiles its float parts on the first calls."""
    return load(path, inputs=inputs, outputs=outputs, signature=signature).function(use_xla=use_xla)
