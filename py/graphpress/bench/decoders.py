"""Our language models against llama.cpp's: size, error, and the times of a token and a prompt."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras_hub
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tabulate import tabulate
from tokenizers import Tokenizer

from graphpress import runtime
from graphpress.base.errors import InputError
from graphpress.base.quiet import silenced_stderr
from graphpress.base.scratch import scratch_folder
from graphpress.bench import llama_cpp_peer, machine
from graphpress.bench.timing import median_milliseconds
from graphpress.quantize.verify.fidelity import kl_divergences

Step = Callable[[Sequence[int], int], np.ndarray]  # Takes tokens and the position of the first.
# Writes a KerasHub model to a folder, with so many bits or else in float, from these samples.
Export = Callable[[Any, int | None, list[list[int]], Path], None]

CACHE_LENGTH = 128
_PRESETS = {"SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}
_RIVALS = {8: "Q8_0", 4: "Q4_K_M"}
_PROMPT, _PAST = range(200, 264), range(100, 120)
_FIRST_TOKENS = 8  # Of a test passage. They go in as a prompt, and the others one by one.
_CALIBRATION = (
    "The ferry leaves at dawn, and reaches the northern islands before the fog has lifted.",
    "To change a tyre, loosen the nuts first, and only then raise the car with the jack.",
    "Prices rose more slowly last month, although rents kept climbing in the larger cities.",
    "She had never seen so many books in one room, and she did not know where to begin.",
)
_TESTS = (
    "Bees find their way home by the angle of the sun. On cloudy days they read the pattern of "
    "polarized light, which people cannot see, and they tell each other the direction by dancing.",
    "The council met on Tuesday to discuss the new bridge. Several residents said that the traffic "
    "was already too heavy, and the mayor promised a public vote before the end of the year.",
    "Melt the butter in a heavy pan, add the onions, and stir until they are soft and golden. Then "
    "pour in the stock, cover the pan, and let the soup simmer for about twenty minutes.",
    "A hash table stores each key in a slot that a function computes from it. When two keys get "
    "the same slot, the table either chains them in a list or looks for the next free place.",
    '"Where have you been all night?" asked his brother. He shook the snow from his coat, sat down '
    "by the stove, and said nothing for a long time. Outside, the dogs had started to bark again.",
    "In 1869 the canal was opened, and the voyage from London to Bombay became shorter by some "
    "7,000 kilometres. Steamships gained the most, since sailing ships had to be towed through it.",
)


def compare(names: Sequence[str], export: Export, thread_counts: Sequence[int], rounds: int) -> str:
    rows = []
    for name in names:
        with scratch_folder() as folder, silenced_stderr():
            files, passages = _convert(_PRESETS.get(name, name), export, folder)
            errors = _divergences(files, passages)
            for threads in thread_counts:
                for title, figures in _speeds({x: files[x] for x in errors}, threads, rounds):
                    known = {"MB": files[title].stat().st_size / 1e6, "KL": errors[title]}
                    rows.append(
                        {"model": name, "threads": threads, "engine": title} | known | figures
                    )
    table = tabulate(rows, "keys", "github", floatfmt=("", "", "", ".1f", ".4f", ".2f", ".1f"))
    return f"{table}\n\n{machine.describe_machine()}"


def _convert(preset: str, export: Export, folder: Path) -> tuple[dict[str, Path], list[list[int]]]:
    """Each engine's files by title, and the test passages."""
    try:
        names = ("config.json", "model.safetensors", "tokenizer.json")
        config, weights, tokenizer = (Path(hf_hub_download(preset, name)) for name in names)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot download {preset} ({type(error).__name__}): give {' or '.join(_PRESETS)}, "
            "or a repository of Hugging Face"
        ) from None
    encode = Tokenizer.from_file(str(tokenizer)).encode
    calibration, passages = ([encode(x).ids for x in texts] for texts in (_CALIBRATION, _TESTS))
    files = {"llama.cpp": folder / "float.gguf"}
    llama_cpp_peer.write_float(config.parent, load_file(weights), files["llama.cpp"])
    preset_folder = str(config.parent)
    model = keras_hub.models.CausalLM.from_preset(preset_folder, preprocessor=None, dtype="float32")
    for bits in (None, *_RIVALS):
        title = f"graphpress {bits} bits" if bits else "graphpress"
        export(model, bits, calibration, folder / title)
        files[title] = folder / title / "saved_model.pb"
        if bits:
            files[f"llama.cpp {_RIVALS[bits]}"] = llama_cpp_peer.quantize(
                files["llama.cpp"], _RIVALS[bits]
            )
    return files, passages


@contextlib.contextmanager
def _opened(path: Path, threads: int) -> Iterator[Step]:
    if path.suffix == ".gguf":
        with contextlib.closing(llama_cpp_peer.Decoder(path, threads, CACHE_LENGTH)) as decoder:
            yield decoder
    else:
        model = runtime.load(path, threads, state={"cache": "new_cache"})
        yield lambda ids, index: model(np.array([ids], np.int32), index)[0]


def _divergences(files: Mapping[str, Path], passages: Sequence[Sequence[int]]) -> dict[str, float]:
    """Of each quantized model from its own engine's float one. Each fills its own cache."""

    def logits(path: Path) -> np.ndarray:
        rows = []
        with _opened(path, 2) as step:
            for ids in passages:
                rows.append(step(ids[:_FIRST_TOKENS], 0))
                rows += (step(ids[i : i + 1], i) for i in range(_FIRST_TOKENS, len(ids)))
        return np.array(rows)

    results = {title: logits(path) for title, path in files.items()}
    return {
        title: float(kl_divergences(results[title.split()[0]], rows).mean())
        for title, rows in results.items()
        if " " in title
    }


def _speeds(
    files: Mapping[str, Path], threads: int, rounds: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    calls: dict[str, Callable[[], object]] = {}
    with contextlib.ExitStack() as stack:
        for title, path in files.items():
            step = stack.enter_context(_opened(path, threads))
            step(_PAST, 0)
            bandwidth = machine.Bandwidth(path.stat().st_size, threads)
            for streams in bandwidth.STREAMS:
                calls[f"{title} read {streams}"] = functools.partial(bandwidth.run, streams)
            calls[f"{title} token"] = functools.partial(step, _PROMPT[:1], len(_PAST))
            calls[f"{title} prompt"] = functools.partial(step, _PROMPT, 0)
        times = median_milliseconds(calls, rounds)
    for title in files:
        token, prompt = times[f"{title} token"], times[f"{title} prompt"]
        read = min(times[f"{title} read {streams}"] for streams in machine.Bandwidth.STREAMS)
        yield title, {"token ms": token, "prompt ms": prompt, "of bandwidth": f"{read / token:.0%}"}
