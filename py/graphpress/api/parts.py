"""Applies a step to each part of a model. Names and data that the user gives are for the first."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.data.images import ImageOptions
from graphpress.data.samples import Samples, Source
from graphpress.graph.index import Graph
from graphpress.graph.nodes import FEEDABLE
from graphpress.models.contents import Contents, Part
from graphpress.quantize.pipeline import Job, Outcome
from graphpress.quantize.plan.options import Options
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.strip import cut_at_inputs
from graphpress.transform import inference
from graphpress.transform.grammar import Step
from graphpress.transform.runner import Checking, run_steps

_LOG = logging.getLogger("graphpress")
_FILE_ARGUMENTS = ("calibration_data", "min_max_log_file", "input_checkpoint")
# Arguments that name nodes, or data for the inputs.
_OF_ONE_GRAPH = ("old_node_name", "name", "pin", "calibration_data", "min_max_log_file")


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
    contents: Contents, options: Options, data: Source | None, images: ImageOptions
) -> tuple[Contents, Record]:
    job = job_of(contents.main)
    check_all_used(options, has_samples=data is not None)
    samples = samples_of(job, data, images, contents.main.inputs)
    outcome = job.outcome(options, samples)
    main = contents.main.rewritten(outcome.graph_def)
    others = (_quantize_without_samples(part, options) for part in contents.parts[1:])
    return replace(contents, parts=[main, *others]), Record(outcome, job.outputs, samples)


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
        graph = Graph(graph_def)
        inputs, ends = graph.tensors(part.inputs, "--inputs"), graph.tensors(outputs, "--outputs")
        if computed := [tensor for tensor in inputs if graph[tensor].op not in FEEDABLE]:
            cut_at_inputs(Edit(graph, computed, ends), {}, {})
            graph_def = graph.to_graph_def()
    keys: dict[str, str] = {}
    for signature in part.signatures.values():
        for key, tensor in signature.outputs.items():
            keys.setdefault(tensor, key)
    return Job(graph_def, outputs, may_be_8_bit, keys)


def _quantize_without_samples(part: Part, options: Options) -> Part:
    subject = f"The signatures {list(part.signatures)} take other inputs"
    if options.has_budget or options.plan or options.keep_float:
        _LOG.warning(f"{subject}, which your choice of layers says nothing of: they stay float")
        return part
    try:
        graph_def, summary = job_of(part).run(
            replace(options, calibration="auto", input_range=None)
        )
    except InputError as error:
        _LOG.warning(f"{subject}, and stay float: {error}")
        return part
    _LOG.warning(f"{subject}, so they were quantized without samples:\n{summary}")
    return part.rewritten(graph_def)
