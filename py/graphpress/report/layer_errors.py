"""How far each tensor in one graph is from the tensor of the same name in another."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from graphpress.graph.session import Feeds
from graphpress.quantize.verify.fidelity import OutputError
from graphpress.report.probe import Probe, Reading


@dataclass
class LayerError:
    actual: Reading
    expected: Reading
    error: OutputError = field(default_factory=OutputError)


def shared_tensors(actual: Probe, expected: Probe, conversions: bool = False) -> list[LayerError]:
    """In the order of `actual`. With `conversions`, a tensor comes once for each of its forms."""
    references = expected.best_readings(actual.floats)
    readings = (
        actual.readings(expected.floats)
        if conversions
        else actual.best_readings(expected.floats).values()
    )
    return [
        LayerError(reading, reference)
        for reading in readings
        if (reference := references.get(reading.tensor))
        and not (reading.edge in actual.inputs and reference.edge in expected.inputs)
    ]


def measure_errors(
    actual: Probe, expected: Probe, layers: Sequence[LayerError], samples: Iterable[Feeds]
) -> tuple[list[LayerError], dict[str, OutputError]]:
    """Returns those of `layers` whose shapes agree, and the errors of the shared outputs."""
    outputs = {name: OutputError() for name in expected.outputs if name in actual.outputs}
    run_actual = actual.runner([*outputs, *(e for x in layers for e in x.actual.fetches)])
    run_expected = expected.runner([*outputs, *(e for x in layers for e in x.expected.fetches)])
    for feeds in samples:
        results, references = run_actual(feeds), run_expected(feeds)
        for layer in layers:
            layer.error.add(layer.expected.value(references), layer.actual.value(results))
        for name, error in outputs.items():
            error.add(references[name], results[name])
    return [layer for layer in layers if layer.error.elements], outputs
