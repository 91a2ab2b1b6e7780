"""Rates the GEMM inner loops of a cross-built ARM binary on llvm-mca's models of cores.

    python tools/analysis/inner_loops.py BINARY...

A loop's share of the peak is the cycles that its multiplies alone need on a model, over the cycles
that the whole loop takes there. The models assume that every load hits the first-level cache and
that every branch is predicted, so this shows how well a loop is scheduled, not how fast it runs.

The in-order models also make results arrive in order, so that a load or a branch stalls after any
multiply of longer latency. The bound is the share if only issue slots and pipelines were limits.
"""

import argparse
import bisect
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ITERATIONS = 200
LONGEST_LOOP = 400
# Plain NEON's mean run in mobilenet_v2 and in inception_v3. See tools/kernels/arm/int16_runs.h.
MEAN_RUN_STEPS = (2.0, 4.9)


@dataclass(frozen=True)
class Kernel:
    name: str
    multiply: str  # A pattern for an instruction that only its loops have. Binaries are stripped.
    cores: tuple[str, ...]  # On AArch64, an in-order core and then an out-of-order one.
    is_grouped: bool = False  # Such a loop also turns its sums into floats.


# LLVM has no in-order ARMv7 model that knows NEON's multiplies. Its cortex-a15 is its cortex-a9.
V7_CORES = ("cortex-a9", "cortex-a57")
V8_CORES = ("cortex-a53", "cortex-a57")
KERNELS = {
    "aarch64": (
        Kernel("neon", r"smlal2? v\d+\.8h", V8_CORES),
        Kernel("neon winograd", r"smlal2? .*\.h\[", V8_CORES),
        # LLVM's cortex-a76 is its cortex-a57. The A76's own model is that of its server twin.
        Kernel("dotprod", r"sdot .*\.4b\[", ("cortex-a55", "neoverse-n1")),
        Kernel("dotprod groups", r"sdot .*\.4b\[", ("cortex-a55", "neoverse-n1"), is_grouped=True),
        Kernel("i8mm", "smmla", ("cortex-a510", "neoverse-v1")),
        Kernel("float", r"fmla .*\.s\[", V8_CORES),
    ),
    "armv7": (
        Kernel("neon", r"vmlal\.s8", V7_CORES),
        Kernel("neon winograd", r"vmlal\.s16 .*\[", V7_CORES),
        Kernel("float", r"vmla\.f32 .*\[", V7_CORES),
    ),
}
FEATURES = {"aarch64": "+dotprod,+i8mm", "armv7": "+neon,+vfp4"}
BRANCH = re.compile(r"(b\.?(eq|ne|[hl][so]|hi|[gl][te]|mi|pl)?|[ct]bn?z) (.* )?0x(?P<to>\w+)$")
LOAD = re.compile(r"v?ld")
TO_FLOAT = re.compile(r"scvtf|vcvt")
FLUSH = re.compile(r"sadalp|vpadal")
# x29 is always the frame pointer. ARMv7's r11 may be one, or may not.
STACK = re.compile(r"\[(sp|x29)\b|\[r11, #-|\bv?(push|pop)\b")


@dataclass(frozen=True)
class Rating:
    architecture: str
    kernel: str
    core: str
    multiplies: int
    instructions: int
    stack_accesses: int
    share: float
    share_by_throughput: float  # If only issue slots and pipelines limited it.
    shares_with_flushes: list[float]  # At each of MEAN_RUN_STEPS, for a loop that has runs.


def llvm(tool: str, *arguments: str, text: str = "") -> str:
    """Debian adds the version to a tool's name, and conda-forge does not."""
    program = shutil.which(f"llvm-{tool}-19") or shutil.which(f"llvm-{tool}")
    if not program:
        raise SystemExit(f"llvm-{tool} is missing: install llvm-19")
    return subprocess.run(
        [program, *arguments], input=text, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def disassembly(binary: Path, architecture: str) -> dict[int, str]:
    """The instruction at each address."""
    options = [f"--triple={architecture}", f"--mattr={FEATURES[architecture]}"]
    listing = llvm("objdump", "-d", "--no-show-raw-insn", *options, str(binary))
    lines = re.findall(r"^ +(\w+):[ \t]+([^<@/\n]*)", listing, re.MULTILINE)
    return {int(address, 16): " ".join(text.split()) for address, text in lines}


def loops(binary: Path, architecture: str) -> Iterator[list[str]]:
    """Yields what lies between each backward branch and its target."""
    listing = disassembly(binary, architecture)
    addresses, code = list(listing), list(listing.values())
    for end, instruction in enumerate(code):
        if branch := BRANCH.match(instruction):
            start = bisect.bisect_left(addresses, int(branch["to"], 16))
            if 0 < end - start < LONGEST_LOOP:
                yield code[start : end + 1]


def matching(pattern: str | re.Pattern[str], loop: list[str]) -> list[str]:
    return [instruction for instruction in loop if re.match(pattern, instruction)]


def modelled(figure: str, code: list[str], architecture: str, core: str) -> float:
    source = "\n".join(["top:", *(re.sub(r" 0x\w+$", " top", line) for line in code), ""])
    target = [f"-mtriple={architecture}", f"-mcpu={core}", f"-mattr={FEATURES[architecture]}"]
    report = llvm("mca", *target, f"-iterations={ITERATIONS}", text=source)
    return float(report.partition(f"{figure}:")[2].split()[0])


def rate(kernel: Kernel, candidates: list[list[str]], architecture: str) -> Iterator[Rating]:
    """Rates the full tile's loop, which is the one with the most multiplies."""
    candidates = [x for x in candidates if bool(matching(TO_FLOAT, x)) == kernel.is_grouped]
    innermost = [loop for loop in candidates if len(matching(BRANCH, loop)) == 1]
    loop = max(innermost, key=lambda each: len(matching(kernel.multiply, each)), default=[])
    multiplies = matching(kernel.multiply, loop)
    if not multiplies:
        raise SystemExit(f"found no loop of {kernel.name} for {architecture}")
    flushing = [each for each in candidates if matching(FLUSH, each) and set(loop) <= set(each)]
    for core in kernel.cores:
        peak = modelled("Block RThroughput", multiplies, architecture, core)
        cycles = modelled("Total Cycles", loop, architecture, core) / ITERATIONS
        with_flushes = []
        if flushing:
            # Straight through, the loop over runs takes three steps. The inner loop takes two.
            # The load of its length is left out: that crashes llvm-mca 19 on the cortex-a9.
            run = [line for line in min(flushing, key=len) if not line.startswith("ldrb")]
            of_three = modelled("Total Cycles", run, architecture, core) / ITERATIONS
            with_flushes = [peak * n / (2 * of_three + (n - 3) * cycles) for n in MEAN_RUN_STEPS]
        stack_accesses = sum(bool(STACK.search(instruction)) for instruction in loop)
        yield Rating(
            architecture,
            kernel.name,
            core,
            len(multiplies),
            len(loop),
            stack_accesses,
            peak / cycles,
            peak / modelled("Block RThroughput", loop, architecture, core),
            with_flushes,
        )


def ratings(binary: Path) -> Iterator[Rating]:
    architecture = "aarch64" if "aarch64\n" in llvm("objdump", "-f", str(binary)) else "armv7"
    # The loops that measure a core's peak load nothing.
    candidates = [loop for loop in loops(binary, architecture) if matching(LOAD, loop)]
    for kernel in KERNELS[architecture]:
        yield from rate(kernel, candidates, architecture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("binaries", nargs="+", type=Path, help="any that link the kernels")
    binaries = parser.parse_args().binaries
    print("| Loop | Model | Multiplies | Instructions | Spills | Of peak | Bound | With flushes |")
    print("|-" * 8 + "|")
    for binary in binaries:
        for each in ratings(binary):
            flushed = ", ".join(f"{share:.0%}" for share in each.shares_with_flushes)
            print(
                f"| {each.architecture} {each.kernel} | {each.core} | {each.multiplies} "
                f"| {each.instructions} | {each.stack_accesses} | {each.share:.0%} "
                f"| {each.share_by_throughput:.0%} | {flushed} |"
            )


if __name__ == "__main__":
    main()
