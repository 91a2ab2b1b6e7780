"""compare_variants. Nothing here depends on how long anything takes."""

from pathlib import Path

import numpy as np
import pytest
from tensorflow.compat.v1.graph_util import extract_sub_graph

from support import (
    DATA,
    assert_refused,
    build,
    held_out,
    quantize,
    run,
    save,
    small_network,
    spread_decibels,
    tool,
)

NETWORK = build(small_network)


def table(*flags):
    result = tool("compare_variants", "--rounds=1", *flags)
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stdout.splitlines() if line.startswith("| ")]
    headers, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(headers, row, strict=True)) for row in rows}, result.stdout


def test_each_row_has_its_graphs_nodes_size_and_error():
    save(NETWORK, "float.pb"), np.save("data.npy", DATA)
    rows, text = table("--graph=float.pb", "--calibration_data=data.npy")
    assert list(rows) == ["frozen", "optimised", "XLA", "8-bit weights", "8-bit"]
    assert "2 held-out samples" in text
    int8, _ = quantize(NETWORK, DATA)
    for name, graph_def in {
        "frozen": extract_sub_graph(NETWORK, ["output"]),
        "8-bit": int8,
    }.items():
        assert rows[name]["nodes"] == str(len(graph_def.node))
        assert int(rows[name]["bytes"].replace(",", "")) == pytest.approx(
            graph_def.ByteSize(), abs=2
        )
    assert rows["XLA"]["bytes"] == rows["optimised"]["bytes"]
    errors = {name: float(row["relative error"]) for name, row in rows.items()}
    error = 10 ** (-spread_decibels(*(run(x, held_out(DATA)) for x in (NETWORK, int8))) / 20)
    assert errors["8-bit"] == pytest.approx(error, rel=0.05)
    assert errors["frozen"] == 0 and max(errors["optimised"], errors["XLA"]) < 1e-5
    assert 1e-4 < errors["8-bit weights"] < 0.125
    assert all(float(row["ms"]) > 0 for row in rows.values())


def test_it_needs_no_data():
    save(NETWORK, "float.pb")
    rows, text = table("--graph=float.pb")
    assert len(rows) == 5 and "random inputs" in text


def test_an_8_bit_graph_is_refused():
    Path("int8.pb").write_bytes(quantize(NETWORK, DATA)[0].SerializeToString())
    assert_refused(tool("compare_variants", "--graph=int8.pb"), "float")
