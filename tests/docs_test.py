"""The manual's Python examples run."""

from support import build, decibels, examples, inputs, quantize, run, save, small_network


def test_the_readme_runs_a_quantized_graph():
    network, images = build(small_network), inputs(2, 12, 12, 3)
    save(quantize(network, images)[0], "int8.pb")
    names = {"images": images}
    exec(examples("README.md").replace("logits:0", "output:0"), names)
    assert decibels(run(network, images), names["logits"]) > 30


def test_the_ops_page_calls_layers(capsys):
    exec(examples("docs/ops.md"), {})
    assert capsys.readouterr().out == "(1, 4, 4, 16)\n"


def test_the_pipeline_pages_examples():
    network, images = build(small_network), inputs(2, 12, 12, 3)
    names = {"graph_def": network}
    for page in ("docs/transforms.md", "docs/inspecting.md"):
        exec(examples(page).replace("logits", "output"), names)
    for name in ("optimized", "small"):
        assert decibels(run(network, images), run(names[name], images)) > 30
