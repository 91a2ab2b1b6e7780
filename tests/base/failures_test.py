"""What a signal, a full disk or an unwritable folder leaves behind: see docs/limits.md."""

import contextlib
import ctypes
import errno
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf

import graphpress
from graphpress import utility
from graphpress.base import native_files
from graphpress.base.errors import InputError
from graphpress.base.output_files import write_file, write_files, writing_folder
from graphpress.base.scratch import Scratch, scratch_folder
from support import DATA, ROOT, assert_refused, build, built_tool, save

NETWORK = build(lambda x, w: tf.nn.relu(w.conv(x, 64)))
CATCHABLE = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
BENCHMARK = ["--graph=net.pb", "--runtime=engine", "--max_num_runs=1"]
# A command without TensorFlow, which starts at once. `pause` tells the test that it is there.
COMMAND = """
import ctypes, os, signal, subprocess, time
from pathlib import Path
from graphpress.base import interruptions
from graphpress.base.children import tied
from graphpress.cli.command import reporting_errors
from graphpress.base.output_files import write_file, write_files, writing_folder
from graphpress.base.scratch import scratch_folder
def pause():
    print(flush=True)
    time.sleep(60)
def pieces():
    yield bytes(100_000)
    pause()
with reporting_errors():
"""


@pytest.fixture(autouse=True)
def earlier_outputs(in_scratch_folder, monkeypatch):
    save(NETWORK, "net.pb")
    Path("tmp").mkdir()
    Path("out").write_text("earlier")
    write_model(text="earlier")
    # Short of room, Python would cache a part of a module, and fail on it later.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("TMPDIR", os.path.abspath("tmp"))
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("tmp"))


@pytest.fixture(params=["local", "network"])
def file_system(request, monkeypatch):
    """NFS has no nameless files, and cannot exchange two folders."""
    if request.param == "network":
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)
        monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(renameat2=lambda *_: -1))


def everything():
    paths = (path for path in Path().rglob("*") if "__autograph" not in path.name)
    return {str(path): path.is_file() and path.read_bytes() for path in paths}


@contextlib.contextmanager
def changing_nothing():
    before = everything()
    yield
    assert everything() == before


@contextlib.contextmanager
def full_disk(room=1000):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def as_a_user():
    """Root then obeys permissions. A run in the background hands down ignored signals."""
    drop_from_bounding_set, override_permissions = 24, 1
    ctypes.CDLL(None).prctl(drop_from_bounding_set, ctypes.c_ulong(override_permissions))
    for number in CATCHABLE:
        signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def started(*command, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "py")}
    environment.pop("PYTHONUNBUFFERED", None)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen(command, env=environment, preexec_fn=as_a_user, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def script(*lines):
    return sys.executable, "-c", COMMAND + "".join(f"    {line}\n" for line in lines)


def finish(process):
    output = process.communicate(timeout=100)
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def run(*command, **options):
    with started(*command, **options) as process:
        return finish(process)


def stop(process, number):
    process.send_signal(number)
    result = finish(process)
    assert result.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in result.stderr


def interrupt(number, *lines):
    with started(*script(*lines)) as process:
        assert process.stdout.readline()
        stop(process, number)


def wait_for(condition):
    for _ in range(10_000):
        if result := condition():
            return result
        time.sleep(0.01)
    pytest.fail("it never happened")


def running(word):
    """The processes of this test that have a word in their command line."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            words = (process / "cmdline").read_bytes()
            is_launcher = b"children.py" in words
            if (process / "cwd").samefile(".") and word.encode() in words and not is_launcher:
                found.append(int(process.name))
    return set(found) - {os.getpid()}


def write_model(path="model", text="new"):
    with writing_folder(Path(path)) as folder:
        (folder / "saved_model.pb").write_text(text)


@pytest.mark.parametrize("number", [*CATCHABLE, signal.SIGKILL])
def test_a_signal_while_writing_files_leaves_no_trace(number):
    with changing_nothing():
        interrupt(number, "write_files({Path('out'): [b'new'], Path('other'): pieces()})")


WRITING_A_FOLDER = (
    "with scratch_folder(), writing_folder(Path('model')) as folder:",
    "    (folder / 'saved_model.pb').write_text('half'), pause()",
)


@pytest.mark.parametrize("number", CATCHABLE)
def test_a_signal_while_writing_a_folder_leaves_no_trace(number):
    with changing_nothing():
        interrupt(number, *WRITING_A_FOLDER)


def test_what_sigkill_leaves_is_hidden_and_swept_when_old():
    before = everything()
    interrupt(signal.SIGKILL, *WRITING_A_FOLDER)
    left = list(Path().rglob(".graphpress-tmp-*"))
    assert len(left) == 2 and before.items() <= everything().items()
    with Scratch(Path()) as in_use, scratch_folder():
        assert all(folder.exists() for folder in left)
        for folder in (*left, in_use):
            os.utime(folder, (0, 0))
        write_file([b"earlier"], Path("out"))
        with scratch_folder():
            assert in_use.exists()
    assert everything() == before


def test_a_signal_between_two_files_waits_for_both():
    result = run(
        *script(
            "replace = os.replace",
            "os.replace = lambda *paths: (replace(*paths), signal.raise_signal(signal.SIGTERM))",
            "write_files({Path('out'): [b'new'], Path('other'): [b'new']})",
        )
    )
    assert result.returncode == 128 + signal.SIGTERM
    assert Path("out").read_text() == Path("other").read_text() == "new"
    assert not list(Path().glob(".*"))


def test_a_signal_ends_a_native_call_that_never_returns():
    interrupt(
        signal.SIGTERM,
        "interruptions._GRACE_SECONDS, lock = 0.1, ctypes.create_string_buffer(64)",
        "take = ctypes.CDLL(None).pthread_mutex_lock",
        "take(lock), print(flush=True), take(lock)",
    )


def test_nohup_is_obeyed():
    command = script("signal.raise_signal(signal.SIGHUP)", "write_file([b'new'], Path('out'))")
    assert run("nohup", *command).returncode == 0
    assert Path("out").read_text() == "new"


@pytest.mark.parametrize("number", [*CATCHABLE, signal.SIGKILL])
def test_a_child_ends_with_its_parent(number):
    with started(*script("subprocess.run(tied('/bin/sleep', '600'))")) as process:
        wait_for(lambda: running("/bin/sleep\x00600"))
        stop(process, number)
    wait_for(lambda: not running("sleep"))


@pytest.mark.parametrize(
    ("command", "child", "number"),
    [
        ("graph_to_dot --graph=net.pb --picture=a.svg", "sleep", signal.SIGKILL),
        ("benchmark_model --graph=net.pb --device", "sleep", signal.SIGKILL),
        ("benchmark_model --graph=saved --inference_delay=600", "frozen_", signal.SIGKILL),
        (
            "compile_graph --graph=net.pb --output_prefix=a --cpp_class=A",
            "tfcompile",
            signal.SIGHUP,
        ),
        (
            "compare_speed --graph=net.pb --output_node_names=output --peers= --rounds=9999",
            "spawn_main",
            signal.SIGTERM,
        ),
    ],
)
def test_no_tool_leaves_a_child(command, child, number, monkeypatch):
    graphpress.load(NETWORK, outputs="output").save("saved")
    for name in ("dot", "adb"):
        Path(name).write_text("#!/bin/sh\nexec sleep 600\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    before = everything()
    with started(native_files.find("graphpress"), *command.split()) as process:
        wait_for(lambda: running(child) or process.poll())
        stop(process, number)
    wait_for(lambda: not running(""))
    assert number == signal.SIGKILL or everything() == before


def test_a_full_disk_harms_no_output_of_the_api():
    model = graphpress.load(NETWORK, outputs="output")
    model.save("model")
    small = model.quantize(DATA)
    graph_def, loaded, func, frozen, *_ = utility.parse_saved_model("model")
    for write in (
        lambda: small.save("net.pb"),
        lambda: small.save("out", "text"),
        lambda: small.save("model"),
        lambda: small.save("new"),
        lambda: small.save_plan("out"),
        lambda: utility.write_graph(NETWORK, "out"),
        lambda: utility.reconstruct_saved_model(graph_def, func, frozen, loaded, "model"),
    ):
        with changing_nothing(), pytest.raises(InputError, match="free some room"), full_disk(100):
            write()


def test_a_file_named_like_a_full_disk_is_not_taken_for_one():
    with pytest.raises(FileNotFoundError), scratch_folder() as folder:
        (folder / os.strerror(errno.ENOSPC)).read_bytes()


def test_a_full_temporary_folder_is_named():
    model = graphpress.load(NETWORK, outputs="output")
    (module := tf.Module()).weights = tf.Variable(DATA)
    for work in (
        lambda: model.transform("remove_attribute(attribute_name=_class)"),
        lambda: graphpress.load(module),
    ):
        with changing_nothing(), pytest.raises(InputError, match="set TMPDIR"), full_disk():
            work()


def test_a_full_disk_spares_an_input_that_is_also_the_output():
    flags = ["--input=net.pb", "--output=net.pb", "--output_names=output", "--verify=false"]
    with changing_nothing(), full_disk():
        result = built_tool("optimize_for_inference", *flags)
    assert result.returncode == 255
    assert result.stderr.splitlines()[-1].startswith("error: cannot write net.pb: File too large")


def test_a_full_disk_spares_an_earlier_benchmark():
    with changing_nothing(), full_disk(100):
        result = built_tool("benchmark_model", *BENCHMARK, "--output_json=out")
    assert result.returncode == 255
    assert result.stderr.splitlines()[-1].startswith("error: cannot write out: File too large")


def test_a_full_standard_output_and_a_lack_of_memory_get_one_line():
    with open("/dev/full", "w") as full:
        assert_refused(run(*script("print('result')"), stdout=full), "standard output", "No space")
    assert_refused(run(*script("bytes(2**60)")), "not enough memory")


@pytest.mark.parametrize("path", ["model/new", "link", "loop", "absent/new", "out/new"])
def test_an_unwritable_place_is_refused(path):
    Path("link").symlink_to("model/new"), Path("loop").symlink_to("loop")
    Path("model").chmod(0o555)
    with changing_nothing():
        for command in (
            script(f"write_file([b'new'], Path({path!r}))"),
            script(f"with writing_folder(Path({path!r})): pass"),
            (native_files.find("benchmark_model"), *BENCHMARK, f"--output_json={path}"),
        ):
            assert_refused(run(*command), f"cannot write {path}")


def test_a_read_only_folder_is_not_replaced():
    Path("model").chmod(0o555)
    with changing_nothing():
        result = run(*script("with writing_folder(Path('model')): pass"))
    assert_refused(result, "cannot write model")


def test_a_log_behind_standard_output_is_not_replaced():
    for command in (
        script("write_file([b'new'], Path('/dev/fd/1'))"),
        (native_files.find("benchmark_model"), *BENCHMARK, "--output_json=/dev/fd/1"),
    ):
        with changing_nothing(), open("out", "a") as log:
            assert_refused(run(*command, stdout=log), "/dev/fd/1 is not a file")


def test_links_and_permissions_are_kept(file_system):
    Path("to_out").symlink_to("out"), Path("to_model").symlink_to("model")
    Path("out").chmod(0o640), Path("model").chmod(0o710)
    expected = everything() | dict.fromkeys(["out", "to_out", "model/saved_model.pb"], b"new")
    write_file([b"new"], Path("to_out"))
    write_model("to_model")
    assert everything() | {"model/.graphpress.json": 0} == expected | {"model/.graphpress.json": 0}
    assert built_tool("benchmark_model", *BENCHMARK, "--output_json=to_out").returncode == 0
    assert json.loads(Path("out").read_text())["graph"] == "net.pb"
    assert [os.stat(path).st_mode & 0o777 for path in ("out", "model")] == [0o640, 0o710]


def test_new_outputs_get_the_usual_permissions(file_system):
    write_file([b"new"], Path("file"))
    write_model("folder")
    for new, usual in (("file", "out"), ("folder", "model")):
        assert os.stat(new).st_mode == os.stat(usual).st_mode


def test_one_failed_file_keeps_the_others_from_being_written(file_system):
    with changing_nothing(), pytest.raises(InputError, match="cannot write large"), full_disk():
        write_files({Path("out"): [b"new"], Path("large"): [bytes(2000)]})


@pytest.mark.parametrize("file_system", ["network"], indirect=True)
def test_a_swap_that_fails_halfway_is_undone(file_system, monkeypatch):
    def rename(source, target):
        if source.name == "new":
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        os.rename(source, target)
        return target

    monkeypatch.setattr(Path, "rename", rename)
    with changing_nothing(), pytest.raises(InputError, match="cannot write model: Input/output"):
        write_model()
