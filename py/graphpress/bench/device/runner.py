"""Runs the pushed binary once, relays its report, and explains a failure."""

import os
import shlex
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from graphpress.base.errors import InputError
from graphpress.bench.device.abis import Abi
from graphpress.bench.device.adb import Device

_FORWARDED_VARIABLE = "GRAPHPRESS_KERNELS"
_SIGNAL_STATUSES = {128 + number: number.name for number in signal.Signals}


@dataclass(frozen=True)
class Runner:
    device: Device
    abi: Abi
    folder: str
    several_graphs: bool

    @property
    def results(self) -> str:
        """The folder on the device for the files that a run writes."""
        return f"{self.folder}/results"

    @property
    def _program(self) -> str:
        return f"{self.folder}/benchmark_model"

    def install(self, binary: Path) -> None:
        self.device.push(binary, self._program, "benchmark_model")
        self.device.run(f"chmod 700 {self._program} && mkdir {self.results}")

    def run(self, graph: Path, name: str, flags: list[str], host_names: dict[str, str]) -> None:
        """`name` is the user's path of the graph, and `host_names` those of other paths."""
        copy = f"{self.folder}/graph.pb"  # Each replaces the last, so that only one needs room.
        self.device.push(graph, copy, name)
        errors: list[str] = []
        notices: list[str] = []

        def relay(line: str) -> None:
            if errors or line.startswith("error: "):
                errors.append(line.replace(copy, name))
            elif self._program in line:  # An error from the shell or the linker.
                notices.append(line)
            else:
                for path, host_name in {copy: name, **host_names}.items():
                    line = line.replace(path, host_name)
                print(line, file=sys.stderr)

        if status := self.device.stream(self._script([f"--graph={copy}", *flags]), relay):
            raise self._failure(status, " ".join(errors or notices), name)

    def _script(self, flags: list[str]) -> str:
        command = shlex.join([self._program, *flags])
        if value := os.environ.get(_FORWARDED_VARIABLE):
            command = f"{_FORWARDED_VARIABLE}={shlex.quote(value)} {command}"
        # If adb disconnects, only the shell gets a signal, and it handles that only during `wait`.
        on_hang_up = f"kill $!; rm -rf {self.folder}; exit"
        return f"trap {shlex.quote(on_hang_up)} HUP; {command} & wait $! 2>/dev/null"

    def _failure(self, status: int, error: str, name: str) -> InputError:
        where = f"on device {self.device.serial}"
        if f"cannot write {self.results}" in error:
            return self.device.full_disk("the results")
        if error.startswith("error: "):
            reason = error.removeprefix("error: ")
            needs_name = self.several_graphs and name not in reason
            return InputError(f"{name}: {reason}" if needs_name else reason)
        if ending := _SIGNAL_STATUSES.get(status):
            cure = {
                "SIGKILL": "it may be short of memory, so close its apps or use a smaller input",
                "SIGILL": f"its CPU lacks an instruction, so try {_FORWARDED_VARIABLE}=reference",
            }.get(ending, "see `adb logcat -d`, and check that the graph runs without --device")
            return InputError(f"benchmark_model died of {ending} {where}, running {name}: {cure}")
        reason = error.rpartition(f"{self._program}: ")[2] or f"exit status {status}"
        return InputError(
            f"benchmark_model for {self.abi.name} does not run {where} ({reason}): "
            "check --device_abi and --device_binary"
        )
