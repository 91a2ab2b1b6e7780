"""The adb client: lists devices, and runs commands and copies files on one."""

import contextlib
import re
import shutil
import subprocess
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from graphpress.base.children import tied
from graphpress.base.errors import InputError

READY = "device"
_TEMPORARY_FILES = "/data/local/tmp"  # Where adb's user may both write and run programs.
_STATUS_MARK = "graphpress-exit-status:"
_DISK_FULL = "No space left on device"
_CLEAN_UP_SECONDS = 10


def device_states() -> dict[str, str]:
    """By serial."""
    status, output = _call("devices")
    if status:
        raise InputError(f"`adb devices` failed ({_reason(output)}): run `adb kill-server`")
    # The heading, and the lines of a server that is starting, have no tab.
    return dict(re.findall(r"^(.+?)\t(.+)$", output, re.MULTILINE))


@dataclass(frozen=True)
class Device:
    serial: str

    def properties(self) -> dict[str, str]:
        return dict(re.findall(r"^\[(.+?)\]: \[(.*)\]$", self.run("getprop"), re.MULTILINE))

    def run(self, script: str) -> str:
        """Returns the output of a script that should succeed."""
        lines: list[str] = []
        if self.stream(script, lines.append):
            raise self._failure(f"run `{script}`", "\n".join(lines))
        return "\n".join(lines)

    def stream(self, script: str, on_line: Callable[[str], None]) -> int:
        """Returns the exit status. adb quotes nothing: the caller quotes the script's words."""
        # Before Android 7, adb loses the status, merges the streams and ends lines with \r\n.
        # So the script prints its status and merges them itself, and text mode fixes the newlines.
        status = None
        command = f"exec 2>&1; {script}; echo {_STATUS_MARK}$?"
        with _start("-s", self.serial, "shell", command) as process:
            assert process.stdout and process.stderr
            for line in process.stdout:
                text, mark, number = line.removesuffix("\n").partition(_STATUS_MARK)
                if text or not mark:
                    on_line(text)
                if number.isdigit():
                    status = int(number)
            complaint = process.stderr.read()
        if status is None:
            raise self._failure("run a command", complaint)
        return status

    def push(self, source: Path, target: str, name: str) -> None:
        status, output = _call("-s", self.serial, "push", str(source.resolve()), target)
        if status and _DISK_FULL in output:
            raise self.full_disk(f"{name} ({source.stat().st_size:,} bytes)")
        if status:
            raise self._failure(f"push {name}", output)

    def pull(self, source: str, target: Path) -> None:
        status, output = _call("-s", self.serial, "pull", source, str(target))
        if status and _DISK_FULL in output:
            raise InputError("this computer has no room for the results: free some, or set TMPDIR")
        if status:
            raise self._failure("pull the results", output)

    @contextlib.contextmanager
    def temporary_folder(self) -> Iterator[str]:
        """Its path needs no quotes."""
        folder = f"{_TEMPORARY_FILES}/graphpress-{uuid.uuid4().hex[:12]}"
        try:
            self.run(f"mkdir {folder} && chmod 700 {folder}")
            yield folder
        finally:  # The device may be gone, and that must not hide the first error.
            with contextlib.suppress(subprocess.TimeoutExpired):
                _call("-s", self.serial, "shell", f"rm -rf {folder}", timeout=_CLEAN_UP_SECONDS)

    def full_disk(self, contents: str) -> InputError:
        return InputError(
            f"device {self.serial} has no room for {contents} in {_TEMPORARY_FILES}: "
            "free some of its storage"
        )

    def _failure(self, action: str, output: str) -> InputError:
        if _DISK_FULL in output:
            return self.full_disk("new files")
        if not output.strip() or device_states().get(self.serial) != READY:
            return InputError(
                f"device {self.serial} was disconnected: check its cable, and run this again"
            )
        return InputError(f"cannot {action} on device {self.serial}: {_reason(output)}")


@contextlib.contextmanager
def _start(*arguments: str) -> Iterator[subprocess.Popen[str]]:
    program = shutil.which("adb")
    if not program:
        raise InputError(
            "--device needs adb, which is not on PATH: install Android's platform tools, "
            "for example with `apt install adb`"
        )
    with subprocess.Popen(
        tied(program, *arguments),
        stdin=subprocess.DEVNULL,  # Or `adb shell` would use up the input of a calling script.
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            yield process
        except BaseException:
            process.terminate()
            raise


def _call(*arguments: str, timeout: float | None = None) -> tuple[int, str]:
    """Both streams, since releases of adb differ in where they write errors."""
    with _start(*arguments) as process:
        output = "\n".join(process.communicate(timeout=timeout))
    return process.returncode, output


def _reason(output: str) -> str:
    """The last error: even a push that fails may end with "1 file pushed"."""
    lines = output.strip().splitlines() or ["no reason given"]
    errors = [line.partition("error: ")[2] for line in lines if "error: " in line]
    return (errors or lines)[-1]
