"""Float against 8 bits for one model: size, time and agreement."""

import io
from pathlib import Path

import numpy as np
from tabulate import tabulate

from graphpress.base.output_files import write_file, write_files
from graphpress.bench import networks
from graphpress.bench.machine import describe_machine
from graphpress.bench.timing import median_milliseconds
from graphpress.bench.trial import Trial
from graphpress.graph.files import serialize
from graphpress.graph.index import Graph
from graphpress.graph.session import Runner

Row = list[str]


def digits_trial(output_dir: Path | None) -> tuple[Trial, list[Row]]:
    """Also scores both graphs on images that neither training nor calibration saw."""
    model, images, labels = networks.digit_classifier()
    trial = Trial.of_model(model)
    if output_dir:
        np.savez(archive := io.BytesIO(), input=model.calibration)
        write_file([archive.getvalue()], output_dir / "calibration.npz")
    expected, actual = (
        Runner(Graph(graph_def), trial.outputs)({"input": images})[networks.OUTPUT].argmax(1)
        for graph_def in (trial.float_graph, trial.int8_graph)
    )
    accuracies = [f"{np.mean(classes == labels):.1%}" for classes in (expected, actual)]
    return trial, [
        [f"accuracy on {len(labels)} test digits", *accuracies, ""],
        ["agreement with float", "", f"{np.mean(expected == actual):.1%}", ""],
    ]


def agreement_rows(trial: Trial) -> list[Row]:
    rows = []
    for name, error in trial.summary.errors.items():
        if error.rows:
            rows.append(
                [
                    f"agreement of {name} on {trial.summary.samples}",
                    "",
                    f"{error.same_top / error.rows:.1%}",
                    "",
                ]
            )
        if error.elements:
            rows.append([f"signal-to-noise of {name}", "", f"{error.decibels:.1f} dB", ""])
    return rows


def report(trial: Trial, scores: list[Row], threads: int, output_dir: Path | None) -> str:
    if output_dir:
        graphs = {"float.pb": trial.float_graph, "int8.pb": trial.int8_graph}
        write_files({output_dir / name: serialize(graph) for name, graph in graphs.items()})
    before, after = trial.summary.input_bytes, trial.summary.output_bytes
    slow, fast = median_milliseconds(trial.calls(threads), rounds=5).values()
    rows = [
        ["size, bytes", f"{before:,}", f"{after:,}", f"{after / before:.2f} of float"],
        ["milliseconds a call", f"{slow:.3f}", f"{fast:.3f}", f"{slow / fast:.1f}x as fast"],
        *scores,
    ]
    alignment = ("left", "right", "right", "left")
    table = tabulate(rows, ["", "float", "8-bit", ""], colalign=alignment, disable_numparse=True)
    return f"{trial.summary}\n\n{table}\n\n{describe_machine()}; threads: {threads}"
