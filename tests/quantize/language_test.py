"""From a CausalLM to text: the step, its cache, its error, and the generator."""

import json
import runpy
import sys
import types
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import graphpress
from decoders import DEPTH, KEY_HEADS, LAYERS, VOCABULARY, TinyLlama, prompts
from graphpress import InputError, runtime
from graphpress.graph.regions import region_body
from graphpress.quantize.verify.fidelity import OutputError, kl_divergences
from graphpress.runtime.generation import Sampler
from support import ROOT, decibels, examples, ops

CACHE = {"cache": "new_cache"}
EMPTY = np.zeros((1, LAYERS, 2, 24, KEY_HEADS, DEPTH), np.float32)
TEXT = np.random.default_rng(7).integers(VOCABULARY, size=(1, 24), dtype=np.int32)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """By bits, with 32 for float: the model and its folder."""
    folder, step = tmp_path_factory.mktemp("models"), graphpress.load(TinyLlama())
    found = {32: step, 8: step.quantize(prompts(6)), 4: step.quantize(prompts(6), weight_bits=4)}
    for bits, model in found.items():
        model.save(folder / str(bits))
    return {bits: (model, folder / str(bits)) for bits, model in found.items()}


@pytest.fixture(scope="module")
def expected():
    return TinyLlama().call_with_cache(TEXT, tf.constant(EMPTY), 0)[0].numpy()[0]


def inner_ops(model):
    regions = (region_body(node) for node in model.graph_def.node if node.op == "Int8Region")
    return Counter(node.op for region in regions for node in region.nodes.values())


def stepped(path, first=5):
    """The logits after a prompt, and after each further token."""
    model = runtime.load(path, state=CACHE)
    rows = [model(TEXT[:, :first], 0), *(model(TEXT[:, i, None], i) for i in range(first, 24))]
    return np.concatenate(rows)


def test_the_step_is_the_model(models, expected):
    step, path = models[32]
    assert (list(step.inputs), list(step.outputs)) == (
        ["token_ids", "cache", "index"],
        ["logits", "new_cache"],
    )
    np.testing.assert_allclose(stepped(path), expected[4:], atol=2e-3)


@pytest.mark.parametrize(("bits", "most"), [(8, 0.004), (4, 0.1)])
def test_a_quantized_step_stays_near_on_its_own_cache(models, expected, bits, most):
    model, path = models[bits]
    assert kl_divergences(expected[4:], stepped(path)).mean() < most
    assert "KL divergence" in model.result and "same next token in" in model.result
    wanted = {"Int8GroupMatMul": 15, "Int8GroupEmbedding": 1, "Int8CacheWrite": 4, "Int8Rotary": 4}
    wanted |= {"Int8Attention": 2, "Int8LayerNorm": 5, "XlaDynamicUpdateSlice": 0, "Softmax": 0}
    assert {op: inner_ops(model)[op] for op in wanted} == wanted


def test_the_table_is_stored_once_and_4_bits_are_smaller(models):
    def packed_bytes(model):
        nodes = region_body(next(n for n in model.graph_def.node if n.op == "Int8Region")).nodes
        tensors = (node.attr["value"].tensor for node in nodes.values() if node.op == "Const")
        return sum(len(x.tensor_content) for x in tensors if x.dtype == tf.uint8)

    assert packed_bytes(models[8][0]) == 64 * (208 + LAYERS * (64 + 32 + 32 + 64 + 3 * 128))
    assert packed_bytes(models[4][0]) < 0.8 * packed_bytes(models[8][0])


def test_in_place_and_copied_caches_give_the_same_bytes(models):
    model, path = models[8]
    kept, cache = runtime.load(path, 2, state=CACHE), np.concatenate([EMPTY, EMPTY])
    for index, end in ((0, 6), (6, 7), (7, 12), (3, 4)):
        ids = np.concatenate([TEXT, TEXT[:, ::-1]])[:, index:end]
        before, results = cache.copy(), model(token_ids=ids, cache=cache, index=np.int32(index))
        np.testing.assert_array_equal(cache, before)
        np.testing.assert_array_equal(kept(ids, index), results["logits"])
        np.testing.assert_array_equal(kept.state["cache"], cache := results["new_cache"])


@pytest.mark.parametrize("count", [1, 8])
def test_attention_reads_only_the_filled_part(models, count):
    model, poisoned = runtime.load(models[8][1], state=CACHE), np.full_like(EMPTY, np.nan)
    clean = model(TEXT[:, :count], 0)
    np.testing.assert_array_equal(model(TEXT[:, :count], 0, cache=poisoned), clean)


@pytest.mark.parametrize("options", [{"portable": True}, {"regions": False}])
def test_other_forms(models, options):
    other = models[32][0].quantize(prompts(6), **options)
    assert ops(other.graph_def)["Int8GroupMatMul"] == (0 if "portable" in options else 15)
    feeds = {"token_ids": TEXT[:, :9], "cache": EMPTY, "index": np.int32(0)}
    for key, value in models[8][0](feeds).items():
        assert decibels(value, other(feeds)[key]) > 35


def test_a_cache_for_each_layer_and_no_samples(expected):
    step = graphpress.load(TinyLlama(stacks_cache=False), cache_length=12)
    small = step.quantize()
    assert "8 generated prompts" in small.result and inner_ops(small)["Int8CacheWrite"] == 4
    small.save("small")
    tokens = list(runtime.load("small").generate(TEXT[0, :10]))
    assert len(tokens) == 3 and tokens[0] == expected[9].argmax()


@pytest.mark.parametrize("portable", [False, True])
def test_groups_of_queries_read_the_cache_in_place(expected, portable, tmp_path):
    small = graphpress.load(TinyLlama(has_groups=True)).quantize(prompts(6), portable=portable)
    small.save(tmp_path / "model")
    assert kl_divergences(expected[4:], stepped(tmp_path / "model")).mean() < 0.004
    found = inner_ops(small)
    assert portable or (found["Int8Attention"], found["XlaDynamicUpdateSlice"]) == (2, 0)


def test_a_plan_gives_the_same_graph_and_a_report_shows_the_widths(models):
    (small, _), step = models[4], models[32][0]
    small.save_plan("plan.json")
    plan = json.loads(Path("plan.json").read_text())
    assert plan["format_version"] == 2 and "int4" in {
        x["precision"] for x in plan["layers"].values()
    }
    assert step.quantize(prompts(6), plan="plan.json", weight_bits=4).graph_def == small.graph_def
    small.save_report("report.html")
    assert all(x in Path("report.html").read_text() for x in ("GroupMatMul", "in 4 bits", "KL"))


def test_the_guard_refuses_by_kl(models, monkeypatch):
    monkeypatch.setattr("graphpress.quantize.plan.options._KL_LIMITS", {8: 1e-14})
    with pytest.raises(graphpress.VerificationError, match=r"KL divergence .* same next token"):
        models[32][0].quantize(prompts(3))


def test_a_shift_of_all_logits_is_no_error_and_hides_none():
    logits, error = np.float32([[0, np.log(3), -np.inf]]), OutputError(are_logits=True)
    error.add(logits - 100, logits + 7)
    assert error.kl < 1e-9 and error.decibels > 80
    error.add(logits - 100, np.float32([[0, 0, -np.inf]]) - 100)
    assert error.kl == pytest.approx((0.25 * np.log(0.5) + 0.75 * np.log(1.5)) / 2, rel=1e-3)
    assert error.decibels < 6


@pytest.mark.parametrize(
    ("source", "length", "cause"),
    [
        (TinyLlama, 25, "past the 24 tokens"),
        (TinyLlama, 0, "cache_length=0"),
        (lambda: tf.keras.Sequential([tf.keras.Input([2])]), 8, "only for a KerasHub CausalLM"),
    ],
)
def test_a_wrong_cache_length_is_refused(source, length, cause):
    with pytest.raises(InputError, match=cause):
        graphpress.load(source(), cache_length=length)


def test_a_model_that_no_graph_holds_is_refused_before_it_is_traced(monkeypatch):
    table = types.SimpleNamespace(path="table", shape=(300_000, 2048), dtype="float32")
    monkeypatch.setattr(TinyLlama, "weights", [table])
    with pytest.raises(InputError, match=r"2,457,600,000 bytes.* 536 million float32 weights"):
        graphpress.load(TinyLlama())


@pytest.mark.parametrize("bits", [32, 8])
@pytest.mark.parametrize(("index", "count"), [(24, 1), (20, 5), (-1, 2)])
def test_a_step_past_the_cache_fails_and_writes_nothing(models, bits, index, count):
    model = runtime.load(models[bits][1], state=CACHE)
    model(TEXT, 0)
    before = model.state["cache"]
    with pytest.raises(InputError, match="tokens_must_fit_in_the_cache"):
        model(TEXT[:, :count], index)
    np.testing.assert_array_equal(model.state["cache"], before)


def test_a_calibration_prompt_past_the_cache_is_refused(models):
    with pytest.raises(InputError, match="30 tokens, but the cache holds 24"):
        models[32][0].quantize([[1] * 30, [2] * 5])


def test_greedy_text_follows_the_logits_and_ends(models):
    model = runtime.load(models[8][1])
    tokens = list(model.generate([5, 6, 7]))
    assert len(tokens) == 22 and {type(token) for token in tokens} == {int}
    for count in (0, 4, 21):
        logits = model(np.int32([[5, 6, 7, *tokens[:count]]]), EMPTY, 0)["logits"]
        assert logits[0, tokens[count]] > logits.max() - 0.2
    assert list(model.generate([5, 6, 7], 4)) == tokens[:4]
    assert list(model.generate([5, 6, 7], stop=tokens[3])) == tokens[: tokens.index(tokens[3])]


def test_texts_that_take_turns_do_not_mix(models):
    model = runtime.load(models[8][1], state=CACHE)
    settings = [{"temperature": 2, "top_p": 0.9, "seed": seed} for seed in (1, 2)]
    alone = [tuple(model.generate([9], **each)) for each in settings]
    in_turns = zip(*(model.generate([9], **each) for each in settings), strict=True)
    assert list(zip(*in_turns, strict=True)) == alone and alone[0] != alone[1]


@given(st.integers(0, 99), st.floats(0.5, 2), st.sampled_from([None, 1, 3]), st.floats(0.1, 1))
def test_tokens_are_drawn_by_their_shares(seed, temperature, top_k, top_p):
    random = np.random.default_rng(seed)
    logits = random.normal(size=6).astype(np.float32)
    shares = np.exp(np.float64(logits) / temperature)
    order = np.argsort(-shares)
    shares[order[top_k or 6 :]] = 0
    before = np.cumsum(shares[order]) - shares[order]
    shares[order[before >= top_p * shares.sum()]] = 0
    drawn = [Sampler(temperature, top_k, top_p).draw(logits, random) for _ in range(400)]
    counts = np.bincount(drawn, minlength=6)
    assert not counts[shares == 0].any()
    np.testing.assert_allclose(counts / 400, shares / shares.sum(), atol=0.11)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"prompt": [1] * 25}, "25 tokens, but the cache holds 24"),
        ({"prompt": []}, "at least one"),
        ({"prompt": "12"}, "token ids"),
        ({"prompt": [[1], [2]]}, "one list"),
        ({"prompt": [-1]}, "not a token's id"),
        ({"prompt": [VOCABULARY]}, "not in a table of 200"),
        ({"temperature": -1}, "temperature=-1"),
        ({"top_k": 0}, "top_k=0"),
        ({"top_p": 0}, "top_p=0"),
        ({"stop": "</s>"}, "stop='</s>'"),
    ],
)
def test_a_bad_request_for_text_is_refused(models, arguments, cause):
    with pytest.raises(InputError, match=cause):
        next(runtime.load(models[8][1]).generate(**{"prompt": [1]} | arguments))


def test_the_manuals_page(monkeypatch, capsys):
    preset = types.SimpleNamespace(from_preset=lambda *_, **__: TinyLlama())
    hub = types.SimpleNamespace(models=types.SimpleNamespace(CausalLM=preset))
    monkeypatch.setitem(sys.modules, "keras_hub", hub)
    names = {"sentences": prompts(6), "prompt": [5, 6, 7]}
    exec(examples("docs/language_models.md"), names)
    assert all(map(str.isdigit, capsys.readouterr().out.splitlines()[-22:]))
    assert names["logits"].shape == (1, VOCABULARY)


def test_the_example_streams_text(models, monkeypatch, capsys):
    """A letter stands for each token."""
    tokenizer = types.SimpleNamespace(
        encode=lambda text: types.SimpleNamespace(ids=[5, 6, 7]),
        decode=lambda ids: "".join(chr(256 + token) for token in ids),
        token_to_id=lambda token: None,
    )
    loader = types.SimpleNamespace(from_pretrained=lambda name: tokenizer)
    monkeypatch.setitem(sys.modules, "tokenizers", types.SimpleNamespace(Tokenizer=loader))
    monkeypatch.setattr(sys, "argv", ["chat.py", str(models[8][1]), "Hello", "--temperature=0"])
    runpy.run_path(str(ROOT / "examples/chat.py"), run_name="__main__")
    tokens = runtime.load(models[8][1]).generate([5, 6, 7])
    assert capsys.readouterr().out == tokenizer.decode(tokens) + "\n"
