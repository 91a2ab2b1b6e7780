"""The hook through which pip has Bazel build the native files of either wheel."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = "//tools/runtime:libgraphpress.so"
BENCHMARK = "//tools:benchmark_model"
TOOLS = [BENCHMARK, LIBRARY, "//tools/transform:transform"]
OP_LIBRARIES = ["//tools/ops:_quantized_ops.so", "//tools/ops:_quantized_kernels.so"]
ANDROID_CPUS = ("arm", "arm64", "x86_64")
# Of the parts that zig links into the cross builds.
LICENSES = {"musl.txt": "libc/musl/COPYRIGHT", "llvm.txt": "libcxx/LICENSE.TXT"}


class BazelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="graphpress-wheel-"))
        self.bootstrap = runpy.run_path(str(ROOT / "third_party/bootstrap.py"))
        platform = sysconfig.get_platform().replace("-", "_")
        try:
            if self.metadata.name == "graphpress":
                files = self.tool_files()
            elif os.environ.get("GRAPHPRESS_CROSS_AARCH64"):
                files, platform = self.runtime_files("manylinux_aarch64"), "linux_aarch64"
            else:
                files = self.runtime_files(None)
        except BaseException:
            shutil.rmtree(self.scratch, ignore_errors=True)
            raise
        build_data["force_include"] |= {str(file): name for name, file in files.items()}
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def tool_files(self) -> dict[str, Path]:
        cpus = re.findall(r"\w+", os.environ.get("GRAPHPRESS_ANDROID", ",".join(ANDROID_CPUS)))
        if not set(cpus) <= set(ANDROID_CPUS):
            sys.exit(f"GRAPHPRESS_ANDROID lists {cpus}: use some of {', '.join(ANDROID_CPUS)}")
        files = self.build([*TOOLS, *OP_LIBRARIES], None)
        for config in (f"android_{cpu}" for cpu in cpus):
            files |= {f"{config}/{x}": file for x, file in self.build([BENCHMARK], config).items()}
        files |= _licenses() if cpus else {}
        return {f"graphpress/native/{name}": file for name, file in files.items()}

    def runtime_files(self, config: str | None) -> dict[str, Path]:
        native = self.build([LIBRARY], config) | (_licenses() if config else {})
        files = {f"graphpress_runtime/native/{name}": file for name, file in native.items()}
        for name, text in runpy.run_path(str(ROOT / "packages/runtime/sources.py"))["files"]():
            files[name] = self.scratch / name
            files[name].parent.mkdir(parents=True, exist_ok=True)
            files[name].write_text(text, "utf-8")
        return files

    def build(self, labels: list[str], config: str | None) -> dict[str, Path]:
        """Returns the built files, by their paths below tools/."""
        if Path(sys.prefix).resolve() == self.bootstrap["VENV"].resolve():
            build = ["build"]  # As with `./run wheel`: what the checkout has compiled is reused.
        else:  # Another TensorFlow gets an output tree of its own, and leaves the checkout's alone.
            startup = ["--batch", f"--output_base={self.scratch / 'output'}"]
            build = [*startup, "build", f"--repo_env=GRAPHPRESS_PYTHON={sys.executable}"]
        links = self.scratch / (config or "host")
        flags = [f"--symlink_prefix={links}/", *([f"--config={config}"] if config else [])]
        # zig's programs need nothing from the phone, so they are the ones to hand on.
        environment = {key: x for key, x in os.environ.items() if key != "ANDROID_NDK_HOME"}
        command = [self.bootstrap["bazel"](), *build, *flags, *labels]
        subprocess.run(command, cwd=ROOT, env=environment, check=True)
        names = (label.removeprefix("//tools").replace(":", "/").lstrip("/") for label in labels)
        return {name: links / "bin/tools" / name for name in names}


def _licenses() -> dict[str, Path]:
    folder = max(ROOT.glob(".deps/zig-*/ziglang/lib"))
    return {f"licenses/{name}": folder / path for name, path in LICENSES.items()}
