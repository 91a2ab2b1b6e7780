"""Jobs of ./run that start together in one checkout."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SET_UP = "from third_party import bootstrap\nfor _ in range(200): bootstrap.set_up_checkout()"


def test_set_ups_at_once_succeed_and_leave_a_finished_checkout_alone():
    venv = ROOT / ".venv"
    files = [venv / "bin/bazel", venv / "bin/dot", *venv.glob("lib/*/*/graphpress.pth")]
    before = [file.lstat().st_mtime_ns for file in files]
    jobs = [subprocess.Popen([sys.executable, "-c", SET_UP], cwd=ROOT) for _ in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4
    assert [file.lstat().st_mtime_ns for file in files] == before
