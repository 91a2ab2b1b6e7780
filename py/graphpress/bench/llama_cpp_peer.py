"""Converts a Hugging Face decoder of the GPT-2 or the Llama form for llama.cpp, and runs it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np

from graphpress.base.errors import InputError

Weights = Mapping[str, np.ndarray]


def write_float(folder: Path, weights: Weights, path: Path) -> None:
    """`folder` has the model's config.json. The file gets no tokenizer, as ours have none."""
    config = json.loads((folder / "config.json").read_bytes())
    if (form := config["model_type"]) not in _FORMS:
        raise InputError(f"a model of type {form} cannot be converted: use one of gpt2 or llama")
    writer = gguf.GGUFWriter(path, form)
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config["vocab_size"])
    architecture, convert = _FORMS[form]
    tensors = dict(convert(config, weights, writer))
    names = gguf.get_tensor_name_map(
        architecture, config.get("n_layer") or config["num_hidden_layers"]
    )
    for key, values in tensors.items():
        if name := names.get_name(key, (".weight", ".bias")):
            writer.add_tensor(name, np.ascontiguousarray(values, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _gpt2(config: dict[str, Any], weights: Weights, writer: Any) -> Iterator[tuple[str, Any]]:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    for key, values in weights.items():
        key = f"transformer.{key.removeprefix('transformer.')}"
        if values.ndim <= 2:  # Others are masks.
            yield key, values.T if ".h." in key else values


def _llama(config: dict[str, Any], weights: Weights, writer: Any) -> Iterator[tuple[str, Any]]:
    heads = config["num_attention_heads"]
    depth = config["hidden_size"] // heads
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    # llama.cpp rotates neighbouring channels, where the checkpoint pairs a head's two halves.
    pairs = np.arange(depth).reshape(2, -1).T.ravel()
    for key, values in weights.items():
        if "q_proj" in key or "k_proj" in key:
            values = values.reshape(-1, depth, values.shape[1])[:, pairs].reshape(values.shape)
        yield key, values


_FORMS = {"gpt2": (gguf.MODEL_ARCH.GPT2, _gpt2), "llama": (gguf.MODEL_ARCH.LLAMA, _llama)}


def quantize(source: Path, kind: str) -> Path:
    settings, target = llama_cpp.llama_model_quantize_default_params(), source.with_stem(kind)
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama_cpp.llama_model_quantize(bytes(source), bytes(target), settings):
        raise InputError(f"llama.cpp cannot write {kind}: check that {target.parent} has room")
    return target


class Decoder:
    """Through the C API, since the package's own class needs a tokenizer."""

    def __init__(self, path: Path, threads: int, cache_length: int) -> None:
        defaults = llama_cpp.llama_model_default_params()
        self._model = llama_cpp.llama_model_load_from_file(bytes(path), defaults)
        if not self._model:
            raise InputError(f"llama.cpp cannot load {path}: upgrade llama-cpp-python and gguf")
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx, settings.n_threads, settings.n_threads_batch = (
            cache_length,
            threads,
            threads,
        )
        self._context = llama_cpp.llama_init_from_model(self._model, settings)
        vocabulary = llama_cpp.llama_model_get_vocab(self._model)
        self._size = llama_cpp.llama_vocab_n_tokens(vocabulary)

    def __call__(self, ids: Sequence[int], index: int) -> np.ndarray:
        """The logits after these tokens, which take the cache's places from `index` on."""
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(self._context), 0, index, -1)
        tokens = (llama_cpp.llama_token * len(ids))(*ids)
        if llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, len(ids))):
            raise InputError("llama.cpp failed on a step: upgrade llama-cpp-python")
        logits = llama_cpp.llama_get_logits_ith(self._context, -1)
        return np.ctypeslib.as_array(logits, [self._size]).copy()

    def close(self) -> None:
        llama_cpp.llama_free(self._context)
        llama_cpp.llama_model_free(self._model)
