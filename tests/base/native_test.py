"""How the native files fit the machine: the symbols that they import, and a CPU quota."""

import re
import subprocess
from pathlib import Path

import pytest

from graphpress.base import cpus, native_files

# What every TensorFlow wheel exports on purpose.
INTENDED = re.compile(r"(typeinfo for )?(TF_|tensorflow::|google::protobuf::).*")
SYSTEM_VERSIONS = ("GLIBC", "CXXABI", "GCC")


@pytest.mark.parametrize(
    "name",
    [
        "benchmark_model",
        "transform/transform",
        "ops/_quantized_ops.so",
        "ops/_quantized_kernels.so",
    ],
)
def test_nothing_binds_to_what_tensorflow_exports_by_accident(name):
    command = ["nm", "--dynamic", "--demangle", "--undefined-only", native_files.find(name)]
    listing = subprocess.check_output(command, text=True)
    imports = re.findall(r"^ +U ([^@\n]+)@*(.*)$", listing, re.MULTILINE)
    others = [symbol for symbol, version in imports if not version.startswith(SYSTEM_VERSIONS)]
    assert others
    assert [symbol for symbol in others if not INTENDED.fullmatch(symbol)] == []


VERSION_1, VERSION_2 = "cgroup cgroup rw,cpu,cpuacct", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("groups", "root", "kind", "files", "expected"),
    [
        ("0::/", "/", VERSION_2, {"cpu.max": "max 100000"}, []),
        ("0::/", "/", VERSION_2, {"cpu.max": "250000 100000"}, [3]),
        ("0::/a/b", "/", VERSION_2, {"a/cpu.max": "20 10", "a/b/cpu.max": "80 10"}, [8, 2]),
        ("2:cpu:/", "/", VERSION_1, {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "10"}, []),
        (
            "3:cpuset:/c\n2:cpu,cpuacct:/pod/a\n0::/",
            "/pod",
            VERSION_1,
            {"a/cpu.cfs_quota_us": "5000", "a/cpu.cfs_period_us": "100000"},
            [1],
        ),
    ],
)
def test_cpu_quotas(groups, root, kind, files, expected):
    mounts = f"20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:9 {root} {Path.cwd()} rw x:4 - {kind}"
    for name, text in (files | {"proc/cgroup": groups, "proc/mountinfo": mounts}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    assert list(cpus.cpu_quotas(Path("proc"))) == expected


def test_the_default_thread_count_is_within_the_quota_unless_the_user_set_one(monkeypatch):
    monkeypatch.setattr(cpus.os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(cpus, "cpu_quotas", lambda _: [8, 3])
    monkeypatch.delenv("TF_NUM_INTRAOP_THREADS", raising=False)
    assert cpus.default_thread_count() == 3
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "5")
    assert cpus.default_thread_count() == 5
