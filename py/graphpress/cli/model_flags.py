"""The flags that say which of a model is read, and in what form the result is written."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_replaceable, check_writable

if TYPE_CHECKING:
    from graphpress.api import Model
    from graphpress.models.contents import Contents

ANY_FORM = "A GraphDef, a SavedModel or a Keras file."


def define(values: flags.FlagValues, writes: bool = False) -> None:
    flags.DEFINE_string("signature", "", "Of a SavedModel, in place of its default one.", values)
    flags.DEFINE_string("saved_model_tags", "serve", "Which graph of a SavedModel.", values)
    if writes:
        forms = ["graph_def", "saved_model"]
        flags.DEFINE_enum("output_format", forms[0], forms, "A file or a folder.", values)


def writes_saved_model(values: flags.FlagValues) -> bool:
    return "output_format" in values and values.output_format == "saved_model"


def read_contents(
    values: flags.FlagValues,
    source: object,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    required: str = "",
    only_to_describe: bool = False,
) -> "Contents":
    """`required` is the outputs' flag, if a model without a signature needs that."""
    from graphpress.models.reading import Choice, read_model, split_names

    ends, tags = (split_names(inputs), split_names(outputs)), split_names(values.saved_model_tags)
    signature = values.signature or None
    choice = Choice(*ends, signature, tags, writes_saved_model(values), only_to_describe)
    contents = read_model(source, choice)
    if required and not contents.main.outputs:
        raise contents.main.graph().missing_outputs(required)
    return contents


def read(
    values: flags.FlagValues,
    source: object,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    required: str = "",
) -> "Model":
    from graphpress.api import Model

    return Model(read_contents(values, source, inputs, outputs, required), InputFiles.of(source))


def check_target(
    values: flags.FlagValues, path: Path, inputs: InputFiles, text_flag: str = ""
) -> None:
    """Before the work. `text_flag` is the flag that asks for the text form, if it was given."""
    inputs.check_spared(path)
    if writes_saved_model(values):
        if text_flag:
            raise InputError(f"{text_flag} is for a GraphDef: leave out it or --output_format")
        return check_replaceable(path)
    if path.is_dir():
        raise InputError(
            f"{path} is not a file: give the name of the file to write, or "
            "--output_format=saved_model"
        )
    check_writable(path)
