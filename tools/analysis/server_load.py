"""Measures `graphpress serve` beside direct calls, in turns, and then its memory under load.

usage: python server_load.py MODEL SAMPLE.npz MINUTES      (with graphpress-runtime[serve])
"""

import http.client
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphpress_runtime
import numpy as np
from kserve.utils.numpy_codec import from_np_dtype

ROUNDS, SECONDS = 3, 4
Call = Callable[[], object]


def poster(port: int, path: str, body: bytes, headers: dict[str, str]) -> Call:
    """The body is made once, so that the clients take little of the CPU."""
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def post() -> None:
        connection.request("POST", path, body, headers)
        response = connection.getresponse()
        if (answer := response.read()) and response.status != 200:
            sys.exit(answer.decode())

    return post


def latencies(calls: list[Call], seconds: float) -> list[float]:
    """Each client sends its next request as soon as it has an answer."""
    end = time.perf_counter() + seconds

    def keep_calling(call: Call) -> list[float]:
        times = [time.perf_counter()]
        while times[-1] < end:
            call()
            times.append(time.perf_counter())
        return list(np.diff(times))

    with ThreadPoolExecutor(len(calls)) as pool:
        return [each for times in pool.map(keep_calling, calls) for each in times]


def clients_by_way(
    path: str, sample: dict[str, np.ndarray], port: int
) -> dict[str, Callable[[], Call]]:
    model = graphpress_runtime.load(path)
    text = json.dumps({"inputs": {key: array.tolist() for key, array in sample.items()}}).encode()
    inputs = [
        {"name": key, "shape": x.shape, "datatype": from_np_dtype(x.dtype)}
        | {"parameters": {"binary_data_size": x.nbytes}}
        for key, x in sample.items()
    ]
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    binary = b"".join([head, *(array.tobytes() for array in sample.values())])
    length = {"Inference-Header-Content-Length": str(len(head))}
    return {
        "Direct calls": lambda: lambda: model(sample),
        "JSON": lambda: poster(port, "/v1/models/model:predict", text, {}),
        "Raw bytes": lambda: poster(port, "/v2/models/model/infer", binary, length),
    }


def main(path: str, sample_path: str, minutes: str) -> None:
    serve = [sys.executable, "-m", "graphpress_runtime", "serve", path, "--model_name=model"]
    server = subprocess.Popen([*serve, "--port=0"], stderr=subprocess.PIPE, text=True)
    try:
        line = server.stderr.readline() if server.stderr else ""
        port = int((re.findall(r":(\d+)/", line) or sys.exit(line))[0])
        ways = clients_by_way(path, dict(np.load(sample_path)), port)
        times: dict[tuple[int, str], list[float]] = {(n, way): [] for n in (1, 8) for way in ways}
        for _ in range(ROUNDS):
            for (count, way), seen in times.items():
                seen += latencies([ways[way]() for _ in range(count)], SECONDS)
        for (count, way), seen in times.items():
            rate, slow = count / np.mean(seen), 1000 * np.percentile(seen, 99)
            print(f"{way}, {count} clients: {rate:.1f} a second, 99% within {slow:.1f} ms")
        for minute in range(int(minutes)):
            seen = latencies([ways[way]() for way in ("JSON", "Raw bytes") * 4], 60)
            status = Path(f"/proc/{server.pid}/status").read_text()
            size = int(re.findall(r"VmRSS:\s+(\d+)", status)[0]) * 1024e-6
            print(f"Minute {minute + 1}: {len(seen)} requests, {size:.1f} MB", flush=True)
    finally:
        server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
