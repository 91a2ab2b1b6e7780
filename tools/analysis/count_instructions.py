"""Counts the instructions that one inference executes under qemu, on one thread.

    python tools/analysis/count_instructions.py BENCHMARK_MODEL --cpu=cortex-a53 GRAPH... [FLAGS]

Other flags go to benchmark_model. It runs twice, once with one more inference, so loading and the
first call's preparations cancel out. A count compares work; it is not a time.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

EMULATORS = {40: "qemu-arm", 62: "qemu-x86_64", 183: "qemu-aarch64"}  # By ELF's e_machine.


class Block(NamedTuple):
    """Instructions that run in a row."""

    address: int
    instructions: int


def instructions_in(runs: Counter[Block]) -> int:
    return sum(count * block.instructions for block, count in runs.items())


def emulator_for(binary: Path) -> str:
    with binary.open("rb") as file:
        machine = int.from_bytes(file.read(20)[18:], "little")
    if machine not in EMULATORS:
        raise SystemExit(f"{binary} is no executable for ARM or x86-64")
    return EMULATORS[machine]


def build_plugin(emulator: str, folder: Path) -> Path:
    banner = subprocess.check_output([emulator, "--version"], text=True)
    major = int(re.findall(r"version (\d+)", banner)[0])
    version = 1 if major < 9 else 2  # The oldest that it accepts.
    source, plugin = Path(__file__).with_name("counter.c"), folder / "counter.so"
    flags = ["-O2", "-shared", "-fPIC", f"-DPLUGIN_VERSION={version}"]
    subprocess.run(["cc", *flags, source, "-o", plugin], check=True)
    return plugin


def executed(binary: Path, cpu: str, arguments: Sequence[str]) -> Counter[Block]:
    """How often the whole process runs each block."""
    emulator = emulator_for(binary)
    with tempfile.TemporaryDirectory() as folder:
        plugin, log = build_plugin(emulator, Path(folder)), Path(folder, "log")
        command = [emulator, "-cpu", cpu, "-plugin", str(plugin), "-d", "plugin", "-D", str(log)]
        result = subprocess.run([*command, binary, *arguments], capture_output=True, text=True)
        if result.returncode:
            raise SystemExit(f"{binary.name} failed under {emulator}:\n{result.stderr}")
        runs = Counter[Block]()
        for line in log.read_text().splitlines():
            address, instructions, count = map(int, line.split())
            runs[Block(address, instructions)] += count
        return runs


def blocks_per_inference(
    benchmark: Path, cpu: str, graph: Path, flags: Sequence[str] = ()
) -> Counter[Block]:
    common = [f"--graph={graph}", *flags, "--num_threads=1", "--max_num_runs=1"]
    fewer, more = (executed(benchmark, cpu, [*common, f"--warmup_runs={n}"]) for n in (0, 1))
    more.subtract(fewer)
    return more


def per_inference(benchmark: Path, cpu: str, graph: Path, flags: Sequence[str] = ()) -> int:
    return instructions_in(blocks_per_inference(benchmark, cpu, graph, flags))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("benchmark", type=Path, help="a benchmark_model built for Android with zig")
    parser.add_argument("graphs", nargs="+", type=Path)
    parser.add_argument("--cpu", required=True, help="as qemu names it")
    options, flags = parser.parse_known_args()
    for graph in options.graphs:
        count = per_inference(options.benchmark, options.cpu, graph, flags)
        print(f"{options.cpu} {graph.name}: {count / 1e6:.1f} million instructions", flush=True)


if __name__ == "__main__":
    main()
