"""Applies a step to each part of a model. Names and data that the user gives are for the first."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphpress.base.errors import InputError, nearest
from graphpress.base.input_files import InputFiles
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Samples, Source
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE, constant_size, constant_value
from graphpress.models.contents import Contents, Part
from graphpress.models.methods import is_method
from graphpress.quantize.pipeline import Job, Outcome
from graphpress.quantize.plan.options import Options
from graphpress.quantize.plan.sharing import Fingerprint, Roundings, fingerprint
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.strip import cut_at_inputs
from graphpress.transform import inference
from graphpress.transform.grammar import Step
from graphpress.transform.runner import Checking, run_steps

_LOG = logging.getLogger("graphpress")
_FILE_ARGUMENTS = ("calibration_data", "min_max_log_file", "input_checkpoint")
# Arguments that name nodes, or data for the inputs.
_OF_ONE_GRAPH = ("old_node_name", "name", "pin", "calibration_data", "min_max_log_file")
_LEAST_SHARED_WEIGHTS = 1024


class Record(NamedTuple):
    outcome: Outcome
    outputs: Sequence[str]
    samples: Samples | None


def optimize(
    contents: Contents,
    pins: Sequence[str],
    types: Sequence[int],
    toco_compatible: bool,
    checking: Checking,
) -> Contents:
    def apply(part: Part, pins: Sequence[str], types: Sequence[int], checking: Checking) -> Part:
        ends = part.inputs, part.outputs or part.guessed_outputs()
        edit = inference.optimize(part.graph(), *ends, types, pins, toco_compatible, checking)
        return _edited(part, edit)

    main = apply(contents.main, pins, types, checking)
    others = (apply(part, (), (1,), Checking(checking.enabled)) for part in contents.parts[1:])
    return replace(contents, parts=[main, *others])


def transform(contents: Contents, steps: Sequence[Step], checking: Checking) -> Contents:
    def apply(part: Part, steps: Sequence[Step], checking: Checking) -> Part:
        return _edited(part, run_steps(part.graph(), part.inputs, part.outputs, steps, checking))

    general = [step for step in steps if not any(map(step.arguments.get, _OF_ONE_GRAPH))]
    main = apply(contents.main, steps, checking)
    others = (apply(part, general, replace(checking, data=None)) for part in contents.parts[1:])
    return replace(contents, parts=[main, *others])


def files_of_steps(files: InputFiles, steps: Sequence[Step]) -> InputFiles:
    files = files.plus(*(step.arguments.get(name) for step in steps for name in _FILE_ARGUMENTS))
    return files.with_model_kept() if any(step.transform.lossy for step in steps) else files


def _edited(part: Part, edit: Edit) -> Part:
    return part.rewritten(edit.graph.to_graph_def(), edit.first_names)


def quantize(
    contents: Contents,
    options: Options,
    data: Source | None,
    signature_data: Mapping[str, Source],
    images: ImageOptions,
) -> tuple[Contents, Record]:
    """`signature_data` is for the signatures that take other inputs than the main one."""
    job, sources = job_of(contents.main), _by_part(contents, signature_data)
    check_all_used(options, has_samples=data is not None)
    samples = samples_of(job, data, images, contents.main.inputs)
    rounded: Roundings | None = {} if _share_weights(contents.parts) else None
    outcome = job.outcome(options, samples, rounded)
    parts = [contents.main.rewritten(outcome.graph_def)]
    for part, source in zip(contents.parts[1:], sources, strict=True):
        if source is None:
            parts.append(_quantize_without_samples(part, options, rounded))
            continue
        other = job_of(part)
        own = samples_of(other, source, ImageOptions(), part.inputs)
        result = other.outcome(_for_other_signature(options), own, rounded)
        outcome.summary.of_signatures[", ".join(part.signatures)] = result.summary
        parts.append(part.rewritten(result.graph_def))
    return replace(contents, parts=parts), Record(outcome, job.outputs, samples)


def _by_part(contents: Contents, signature_data: Mapping[str, Source]) -> list[Source | None]:
    others = [
        name for part in contents.parts[1:] for name in part.signatures if not is_method(name)
    ]
    for name in (name for name in signature_data if name not in others):
        cure = f"use {nearest(name, others)}" if others else "leave it out"
        if name in contents.signatures():
            cure = "--calibration_data serves it"
        raise InputError(f"--signature_data names {name!r}, which has no inputs of its own: {cure}")
    return [
        next((signature_data[name] for name in part.signatures if name in signature_data), None)
        for part in contents.parts[1:]
    ]


def _share_weights(parts: Sequence[Part]) -> bool:
    """Whether the main part has a large constant in common with another."""

    def weights(part: Part) -> set[Fingerprint]:
        nodes = (node for node in part.graph_def.node if node.op == "Const")
        large = (constant_value(x) for x in nodes if constant_size(x) >= _LEAST_SHARED_WEIGHTS)
        return {fingerprint(value) for value in large if value.dtype != object}

    return len(parts) > 1 and not weights(parts[0]).isdisjoint(
        set().union(*map(weights, parts[1:]))
    )


def _for_other_signature(options: Options) -> Options:
    """Without what speaks of the main signature's nodes or samples."""
    return replace(
        options, input_range=None, keep_float="", plan=None, max_accuracy_drop=None, labels=None
    )


def samples_of(
    job: Job, data: Source | None, images: ImageOptions, order: Sequence[str] = ()
) -> Samples | None:
    if data is None and images.changes_pixels:
        raise InputError(
            "--image_mean, --image_scale and --image_bgr are for samples: give --calibration_data"
        )
    return None if data is None else Samples(data, job.graph, job.outputs, images, order)


def check_all_used(options: Options, has_samples: bool) -> None:
    if has_samples and options.fallback_range:
        raise InputError(
            "--quantized_fallback_min gives ranges in place of --calibration_data: leave out one"
        )
    if not has_samples and options.effort != Options.effort:
        raise InputError("--effort needs samples: give --calibration_data")
    if not options.regions and options.portable:
        raise InputError("--regions=false has no use with --portable: leave out one")


def job_of(part: Part, may_be_8_bit: bool = False) -> Job:
    graph_def, outputs = part.graph_def, part.outputs or part.guessed_outputs()
    if part.inputs:
        graph = Graph.light_copy_of(graph_def)
        inputs, ends = graph.tensors(part.inputs, "--inputs"), graph.tensors(outputs, "--outputs")
        if computed := [tensor for tensor in inputs if graph[tensor].op not in FEEDABLE]:
            cut_at_inputs(Edit(graph, computed, ends), {}, {})
            graph_def = graph.to_graph_def()
    keys: dict[str, str] = {}
    for signature in part.signatures.values():
        for key, tensor in signature.outputs.items():
            keys.setdefault(tensor, key)
    return Job(graph_def, outputs, may_be_8_bit, keys)


def _quantize_without_samples(part: Part, options: Options, rounded: Roundings | None) -> Part:
    subject = f"The signatures {list(part.signatures)} take other inputs"
    if options.has_budget or options.plan or options.keep_float:
        _LOG.warning(f"{subject}, which your choice of layers says nothing of: they stay float")
        return part
    try:
        outcome = job_of(part).outcome(
            replace(options, calibration="auto", input_range=None), None, rounded
        )
    except InputError as error:
        _LOG.warning(f"{subject}, and stay float: {error}")
        return part
    advice = "so they were quantized without samples, which --signature_data gives"
    _LOG.warning(f"{subject}, {advice}:\n{outcome.summary}")
    return part.rewritten(outcome.graph_def)
