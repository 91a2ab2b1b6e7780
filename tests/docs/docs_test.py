"""The manual's Python examples run."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np

from graphpress import runtime
from support import (
    DATA,
    ROOT,
    build,
    decibels,
    examples,
    inputs,
    ops,
    run,
    shell,
    small_keras_model,
    small_network,
)


def test_the_readme_goes_from_keras_to_the_runtime(monkeypatch):
    monkeypatch.setitem(sys.modules, "graphpress_runtime", runtime)  # tests/package has the wheel.
    code = examples("README.md")
    (model := small_keras_model()).save("model.keras")
    np.save("samples.npy", DATA)
    exec(code, names := {})
    assert ops(names["fast"].graph_def)["Int8Region"] == 1
    assert decibels(np.asarray(model(DATA[:1])), names["logits"]) > 30


def test_each_link_between_pages_finds_its_heading():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return ["", *(re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings)]

    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    assert len(pages) > 10
    for page in pages:
        for name, anchor in re.findall(r"\]\(([\w./]+\.md)?#?([\w-]*)\)", page.read_text()):
            assert anchor in anchors(page.parent / name if name else page), (page, name)


def test_the_python_page():
    (model := small_keras_model()).save("model.keras")
    exec(examples("docs/python.md", heading="Quantize a model"), names := {"samples": DATA})
    assert decibels(np.asarray(model(DATA)), names["scores"]) > 30


def test_the_saved_model_page():
    (model := small_keras_model()).export("model", verbose=False)
    np.savez("samples.npz", image=DATA)
    result = shell(examples("docs/model_files.md", "sh", "Using a SavedModel"))
    assert result.returncode == 0, result.stderr
    exec(examples("docs/model_files.md"), names := {"images": DATA})
    assert decibels(np.asarray(model(DATA)), names["outputs"]["output_0"].numpy()) > 30


def test_the_notebook(capsys):
    names = runpy.run_path(str(ROOT / "examples/notebook.py"))
    printed = capsys.readouterr().out
    sizes = {path.stem: path.stat().st_size for path in Path().glob("*.pb")}
    assert len(sizes) == printed.count("Op types used:") == 8
    for name, size in sizes.items():
        assert f"{size:,} bytes" in printed and "<svg" in Path(f"{name}.svg").read_text()
    assert sizes["linear_stripped"] < sizes["linear_frozen"]
    assert sizes["frozen"] > sizes["batch_norms_folded"] > 3 * max(sizes["weights"], sizes["int8"])
    np.testing.assert_allclose(names["linear"]([0, 10]), [2, 32], rtol=1e-4)
    assert np.mean(names["int8"](names["images"]).argmax(1) == names["labels"]) > 0.95


def test_the_ops_page_calls_layers(capsys):
    exec(examples("docs/engine.md"), {})
    assert capsys.readouterr().out == "(1, 4, 4, 16) True\n"


def test_the_pipeline_pages_examples():
    network, images = build(small_network), inputs(2, 12, 12, 3)
    names = {"graph_def": network}
    exec(examples("docs/graph_tools.md").replace("logits", "output"), names)
    for name in ("optimized", "small"):
        assert decibels(run(network, images), run(names[name], images)) > 30
