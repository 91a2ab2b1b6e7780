"""The ARM kernels: their sweep on each emulated CPU, and their loops on llvm-mca's models."""

import functools
import os
import re
import subprocess

import pytest

import count_instructions
import inner_loops
from cross import cross_built

SWEEP = "//tests/engine:sweep_test"
THINNING = "5"

# The paths that each CPU must offer, best first. An instruction that it lacks would end the sweep.
CPUS = {
    "cortex-a9": ("arm", ["neon"]),
    "cortex-a15": ("arm", ["neon_fma", "neon"]),
    "cortex-a53": ("arm64", ["neon"]),
    "cortex-a76": ("arm64", ["dotprod", "neon"]),
    "max": ("arm64", ["i8mm", "dotprod", "neon"]),
}
ARCHITECTURES = {"arm": "armv7", "arm64": "aarch64"}
LOOPS = [
    (abi, kernel.name, core)
    for abi, architecture in ARCHITECTURES.items()
    for kernel in inner_loops.KERNELS[architecture]
    for core in kernel.cores
]
# Loops that are short of 80%, and the share that they must keep. The in-order models stall each
# load until the multiplies before it have finished. ARMv7's float loop is short of issue slots.
# A loop on groups also unpacks its weights and scales its sums.
SHORTFALLS = {
    ("arm64", "dotprod groups", "cortex-a55"): 0.33,
    ("arm64", "dotprod groups", "neoverse-n1"): 0.57,
    ("arm64", "i8mm", "cortex-a510"): 0.65,
    ("arm64", "float", "cortex-a53"): 0.4,
    ("arm", "float", "cortex-a57"): 0.79,
}


@functools.cache
def sweep(abi, cpu):
    binary = cross_built(abi, SWEEP)
    command = [count_instructions.emulator_for(binary), "-cpu", cpu, binary, THINNING]
    environment = {**os.environ, "GRAPHPRESS_KERNELS": ""}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def reported(name, abi, cpu):
    return re.findall(rf"^{name}: (.+)", sweep(abi, cpu), re.MULTILINE)


@functools.cache
def ratings(abi):
    return {(each.kernel, each.core): each for each in inner_loops.ratings(cross_built(abi, SWEEP))}


@pytest.mark.parametrize("cpu", CPUS)
def test_each_cpu_takes_its_best_path_and_all_match_the_reference(cpu):
    abi, paths = CPUS[cpu]
    assert reported("path", abi, cpu) == [*paths, "reference"]
    assert reported("chosen", abi, cpu) == paths[:1]


@pytest.mark.parametrize("cpu", CPUS)
def test_the_codes_are_those_of_x86(cpu):
    (checksum,) = reported("checksum", "x86_64", "Nehalem")
    assert reported("checksum", CPUS[cpu][0], cpu) == [checksum]


@pytest.mark.parametrize(("abi", "kernel", "core"), LOOPS)
def test_inner_loops_near_the_peak_without_spills(abi, kernel, core):
    rating = ratings(abi)[kernel, core]
    assert rating.stack_accesses == 0
    if SHORTFALLS.get((abi, kernel, core), 0.8) <= rating.share < 0.8:
        pytest.xfail(f"{rating.share:.1%} of the peak")
    assert rating.share >= 0.8
