"""Measures what a process takes to give its first answer, and what four workers take together.

usage: python start_up.py MODEL SAMPLE.npz      (in an environment with graphpress-runtime)
"""

import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS, WORKERS = 15, 4
ANSWER = """
import os, sys, graphpress_runtime, numpy as np
model, sample = graphpress_runtime.load(sys.argv[1]), dict(np.load(sys.argv[2]))
model(sample)
"""
WORK = """
any(os.fork() == 0 for _ in range(int(sys.argv[3]) - 1))
for _ in range(10):
    model(sample)
os.write(1, b"%d\\n" % os.getpid())
sys.stdin.read()
"""


def first_answer(files: list[str], script: str) -> tuple[float, float, float]:
    """Seconds of CPU, seconds on the clock, and peak megabytes, up to the process's end."""
    start = time.perf_counter()
    command = [sys.executable, "-c", script, *files]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    if status:
        sys.exit(1)
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss * 1024e-6


def workers_megabytes(files: list[str], processes: int) -> float:
    """The sum of their proportional set sizes, which counts a shared page once."""
    forks = WORKERS // processes
    command = [sys.executable, "-c", ANSWER + WORK, *files, str(forks)]
    started = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        for _ in range(processes)
    ]
    ids = [int(each.stdout.readline()) for each in started if each.stdout for _ in range(forks)]
    texts = "".join(Path(f"/proc/{each}/smaps_rollup").read_text() for each in ids)
    for each in started:
        each.communicate()
    return sum(map(int, re.findall(r"^Pss: +(\d+)", texts, re.MULTILINE))) * 1024e-6


def main(files: list[str]) -> None:
    for case, start in {"The runtime first": "", "NumPy first": "import numpy"}.items():
        rounds = [first_answer(files, start + ANSWER) for _ in range(ROUNDS)]
        cpu, clock, peak = map(statistics.median, zip(*rounds, strict=True))
        print(f"{case}: {cpu:.3f} s of CPU, {clock:.3f} s, {peak:.0f} MB")
    print(f"{WORKERS} workers forked after loading: {workers_megabytes(files, 1):.0f} MB")
    print(f"{WORKERS} that each load the model: {workers_megabytes(files, WORKERS):.0f} MB")


if __name__ == "__main__":
    main(sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
