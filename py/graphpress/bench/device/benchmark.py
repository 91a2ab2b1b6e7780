"""benchmark_model --device, from the flags to the results."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphpress.base.errors import InputError
from graphpress.base.input_files import InputFiles
from graphpress.base.output_files import check_writable, write_files
from graphpress.base.scratch import scratch_folder
from graphpress.bench.device import abis
from graphpress.bench.device.build import device_binary
from graphpress.bench.device.graphs import binary_graph
from graphpress.bench.device.request import Request, parse_request
from graphpress.bench.device.runner import Runner
from graphpress.bench.device.selection import choose_device
from graphpress.bench.device.table import side_by_side

_ENTRY_PREFIX = "entry-"


def benchmark_on_device(words: list[str], load_tensorflow: Callable[[], None]) -> None:
    """`load_tensorflow` takes seconds, and is called only for a file that is no binary graph."""
    request = parse_request(words)
    inputs = InputFiles().plus(*request.graphs, request.device_binary)
    if request.output_json:
        inputs.check_spared(Path(request.output_json))
        check_writable(Path(request.output_json))
    if request.writes_entries:
        check_writable(Path(request.output_prefix + request.benchmark_name.replace("/", "__")))
    with scratch_folder() as scratch:
        graphs = [
            binary_graph(Path(name), scratch / f"{index}.pb", load_tensorflow)
            for index, name in enumerate(request.graphs)
        ]
        files, table = _benchmark(request, graphs, scratch / "results")
    inputs.check_spared(*files)
    write_files({path: [contents] for path, contents in files.items()})
    print(table, end="")


def _benchmark(
    request: Request, graphs: list[Path], results: Path
) -> tuple[dict[Path, bytes], str]:
    """Returns the files to write, and the table that compares several graphs."""
    device = choose_device(request.device)
    properties = device.properties()
    abi = _choose_abi(request, device.serial, abis.listed_abis(properties))
    binary = Path(request.device_binary) if request.device_binary else device_binary(abi)
    model = properties.get("ro.product.model", "Android device")
    heading = f"{model} ({device.serial}), {abi.name}"

    with device.temporary_folder() as folder:
        runner = Runner(device, abi, folder, several_graphs=len(graphs) > 1)
        runner.install(binary)
        for index, (graph, name) in enumerate(zip(graphs, request.graphs, strict=True)):
            flags = request.other_flags + _output_flags(request, index, runner.results)
            prefixes = {f"{runner.results}/{_ENTRY_PREFIX}": request.output_prefix}
            runner.run(graph, name, flags, prefixes)
            print(f"Device: [{heading}]\n", file=sys.stderr)
        if _needs_reports(request) or request.writes_entries:
            device.pull(runner.results, results)

    about_device = {"device": {"serial": device.serial, "model": model, "abi": abi.name}}
    reports = [
        _read_report(results / f"{index}.json", name) | about_device
        for index, name in enumerate(request.graphs if _needs_reports(request) else [])
    ]
    sizes = [path.stat().st_size for path in graphs]
    table = f"{heading}\n\n{side_by_side(reports, sizes)}\n" if len(graphs) > 1 else ""
    return _output_files(request, results, reports), table


def _choose_abi(request: Request, serial: str, listed: list[str]) -> abis.Abi:
    forced = abis.named_abi(request.device_abi) if request.device_abi else None
    if not request.device_binary:
        return forced or abis.native_abi(serial, listed)
    abi = abis.binary_abi(Path(request.device_binary))
    allowed = [forced.name] if forced else listed
    if abi.name not in allowed:
        raise InputError(
            f"--device_binary={request.device_binary} is for {abi.name}, but "
            f"{'--device_abi' if forced else f'device {serial}'} needs {' or '.join(allowed)}: "
            "give a binary that was built for that"
        )
    return abi


def _needs_reports(request: Request) -> bool:
    return bool(request.output_json) or len(request.graphs) > 1


def _output_flags(request: Request, index: int, folder: str) -> list[str]:
    flags = [f"--output_json={folder}/{index}.json"] if _needs_reports(request) else []
    if request.benchmark_name:
        number = f"_{index + 1}" if len(request.graphs) > 1 else ""
        flags.append(f"--benchmark_name={request.benchmark_name}{number}")
    if request.output_prefix:
        flags.append(f"--output_prefix={folder}/{_ENTRY_PREFIX}")
    return flags


def _read_report(path: Path, graph: str) -> dict[str, Any]:
    try:
        return json.loads(path.read_text("utf-8", "replace")) | {"graph": graph}
    except (FileNotFoundError, json.JSONDecodeError):
        raise InputError(
            f"the device gave no whole results for {graph}: "
            "check that --device_binary is graphpress's benchmark_model"
        ) from None


def _output_files(
    request: Request, results: Path, reports: list[dict[str, Any]]
) -> dict[Path, bytes]:
    files = {
        Path(request.output_prefix + entry.name.removeprefix(_ENTRY_PREFIX)): entry.read_bytes()
        for entry in results.glob(f"{_ENTRY_PREFIX}*")
    }
    if request.output_json:
        text = json.dumps(reports if len(reports) > 1 else reports[0], indent=1)
        files[Path(request.output_json)] = f"{text}\n".encode()
    return files
