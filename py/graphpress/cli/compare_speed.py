"""Times 8-bit graphs against float TensorFlow and other engines' int8, in one interleaved run.

example: compare_speed --networks=MobileNetV2,ResNet50 --threads=1,2
"""

from pathlib import Path

from absl import flags
from tqdm import tqdm

from graphpress.base.errors import InputError, InstallationError
from graphpress.cli import data_flags, model_flags
from graphpress.cli.command import load_tensorflow, refuse_unused, run_command

FLAGS = flags.FlagValues()
flags.DEFINE_list(
    "networks",
    "MobileNetV2,ResNet50,InceptionV3,Transformer,LSTM",
    "Keras applications, Transformer or LSTM.",
    FLAGS,
)
flags.DEFINE_list(
    "decoders",
    "",
    "Language models, against llama.cpp: SmolLM2, distilgpt2, or a repository of Hugging Face.",
    FLAGS,
)
flags.DEFINE_string("graph", "", "Your own float model, in their place.", FLAGS)
model_flags.define(FLAGS)
data_flags.define(FLAGS)
flags.DEFINE_list("peers", "litert", "Any or none of litert, onnxruntime and openvino.", FLAGS)
flags.DEFINE_bool("engine", False, "Also time both graphs in the engine that a phone runs.", FLAGS)
flags.DEFINE_list("threads", "1,2", "The thread counts to time.", FLAGS)
flags.DEFINE_integer("rounds", 7, "Turns for each engine.", lower_bound=1, flag_values=FLAGS)


def _compare_decoders(thread_counts: list[int]) -> str:
    from graphpress.api.loading import load

    try:
        from graphpress.bench import decoders
    except ModuleNotFoundError as error:
        raise InstallationError(
            f"--decoders needs {error.name}: pip install 'graphpress[decoders]'"
        ) from None

    def export(model: object, bits: int | None, samples: list[list[int]], folder: Path) -> None:
        step = load(model, cache_length=decoders.CACHE_LENGTH)
        (step.quantize(samples, weight_bits=bits) if bits else step).save(folder)

    return decoders.compare(FLAGS.decoders, export, thread_counts, FLAGS.rounds)


def _main() -> None:
    if not all(count.isdecimal() and 0 < int(count) <= 256 for count in FLAGS.threads):
        raise InputError("--threads takes numbers from 1 to 256, with commas, such as 1,2")
    graph = data_flags.own_graph(FLAGS)
    if FLAGS.decoders:
        refuse_unused(FLAGS, ["networks", "graph", "peers", "engine"], "has no use with --decoders")
    thread_counts = [int(count) for count in FLAGS.threads]
    load_tensorflow(fastest_float=True)
    if FLAGS.decoders:
        print(_compare_decoders(thread_counts))
        return

    from graphpress.bench.comparison import compare
    from graphpress.bench.networks import untrained
    from graphpress.bench.peers import PEERS
    from graphpress.bench.trial import Trial

    if not set(FLAGS.peers) <= PEERS.keys():
        raise InputError(f"--peers takes any of {', '.join(PEERS)}, with commas")

    def trial(name: str) -> Trial:
        if graph:
            return Trial.of_job(*data_flags.read_job(FLAGS, graph))
        return Trial.of_model(untrained(name))

    names = tqdm(
        [graph.stem] if graph else FLAGS.networks, unit="network", leave=False, disable=None
    )
    trials = ((name, trial(name)) for name in names)
    peers = [peer for name, peer in PEERS.items() if name in FLAGS.peers]
    print(compare(trials, peers, thread_counts, FLAGS.rounds, FLAGS.engine))


def run() -> None:
    run_command(__doc__, FLAGS, _main)


if __name__ == "__main__":
    run()
