"""tools/analysis/scaling. Its figures are times, so these check only what holds for any times."""

import subprocess

import pytest

from graphpress.base import native_files
from support import assert_refused, build, inputs, quantize, save


@pytest.fixture
def predict():
    data = inputs(4, 64, 64, 32)
    graph_def = build(lambda x, w: w.conv(w.conv(x, 64), 64), (None, *data.shape[1:]))
    save(quantize(graph_def, data, effort="fast")[0], "int8.pb")
    data[0].tofile("sample")
    data[:2].tofile("two_samples")
    command = [native_files.find("analysis/scaling"), "int8.pb"]
    return lambda sample: subprocess.run([*command, sample], capture_output=True, text=True)


def test_each_thread_count_has_a_barrier_for_each_layer(predict):
    result = predict("sample")
    rows = [line.split("|")[1:-1] for line in result.stdout.splitlines()[2:6]]
    assert [(int(row[0]), int(row[5])) for row in rows] == [(2, 3), (4, 3), (8, 3), (16, 3)]


def test_a_sample_of_another_size_is_refused(predict):
    assert_refused(predict("two_samples"), "524288 bytes")
