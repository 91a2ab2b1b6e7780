"""Gets benchmark_model for a device: from the wheel, or in a checkout from Bazel."""

import shutil
import subprocess
import sys
from pathlib import Path

from graphpress.base import native_files
from graphpress.base.children import tied
from graphpress.base.errors import InputError, InstallationError
from graphpress.bench.device.abis import Abi

_TARGET = "//tools:benchmark_model"
# The host's tools are found through bazel-bin, which a build would otherwise point elsewhere.
_KEEP_LINKS = "--experimental_convenience_symlinks=ignore"


def device_binary(abi: Abi) -> Path:
    checkout = native_files.checkout()
    if not checkout:
        try:
            return native_files.find(f"{abi.config}/benchmark_model")
        except InstallationError:
            raise InputError(
                f"this installation has no benchmark_model for {abi.name}: "
                "install graphpress again without GRAPHPRESS_ANDROID, or give --device_binary"
            ) from None
    flags = ["-c", "opt", f"--config={abi.config}"]
    by_hand = f"`bazel build {' '.join(flags)} {_TARGET}`"
    bazel = shutil.which("bazel") or shutil.which(checkout / ".venv/bin/bazel")
    if not bazel:
        raise InputError(f"bazel is not on PATH: run `./run setup` in {checkout}")

    def call(*arguments: str, quiet: bool = True) -> str:
        result = subprocess.run(
            tied(bazel, *arguments),
            cwd=checkout,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if quiet else None,
            text=True,
        )
        if result.returncode:
            sys.stderr.write(result.stderr or "")
            raise InputError(
                f"{by_hand} failed in {checkout}: see Bazel's errors above, or give --device_binary"
            )
        return result.stdout.partition("\n")[0]

    call("build", *flags, _KEEP_LINKS, _TARGET, quiet=False)
    output = call("cquery", *flags, _KEEP_LINKS, "--output=files", _TARGET)
    return Path(call("info", "execution_root"), output)
