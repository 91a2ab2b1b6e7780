"""The manual's Python examples run."""

import re
from pathlib import Path

from support import build, decibels, inputs, quantize, run, save, small_network

ROOT = Path(__file__).absolute().parent.parent


def examples(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_readme_runs_a_quantized_graph():
    network, images = build(small_network), inputs(2, 12, 12, 3)
    save(quantize(network, images)[0], "int8.pb")
    names = {"images": images}
    exec(examples("README.md").replace("logits:0", "output:0"), names)
    assert decibels(run(network, images), names["logits"]) > 30


def test_the_ops_page_calls_layers(capsys):
    exec(examples("docs/ops.md"), {})
    assert capsys.readouterr().out == "(1, 4, 4, 16)\n"
