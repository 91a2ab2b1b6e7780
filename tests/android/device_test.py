"""benchmark_model --device, with stand-ins for adb and Bazel, and the real binaries under qemu."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tensorflow.core.util.test_log_pb2 import BenchmarkEntries

from cross import cross_built
from support import FIXTURES, ROOT, assert_refused, load, save

SERIAL = "R58M12ABCDE"
AWKWARD = """a b'c"d $HOME;`echo x` \\ é*"""
NO_PERMISSIONS = "no permissions (user me is not in the plugdev group); see [http://example]"
USUAL = "--device", "--graph=a.pb"
SLOW = "--max_num_runs=300", "--inference_delay=0.2"
BOTH_SHELLS = pytest.mark.parametrize("old_shell", [False, True])


def binary(cpu):
    return cross_built(cpu, "//tools:benchmark_model")


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


class Bench:
    """A computer whose PATH has only stand-ins, so that no test can reach a real adb."""

    def __init__(self, folder):
        self.phone, self.path, self.bazel = folder / "phone", folder / "path", folder / "bazel"
        for new in (self.phone / "tmp", self.phone / "bin", self.path, self.bazel):
            new.mkdir(parents=True)
        for name in ("sh", "mkdir", "chmod", "rm", "qemu-aarch64", "qemu-arm", "qemu-x86_64"):
            (self.phone / "bin" / name).symlink_to(shutil.which(name))
        adb = [sys.executable, "-IS", str(Path(__file__).with_name("fake_adb.py")), str(self.phone)]
        write_script(self.path / "adb", f'exec {shlex.join(adb)} "$@"')
        write_script(
            self.path / "bazel",
            f"""root={shlex.quote(str(self.bazel))}
            echo "$PWD $*" >> "$root/calls"
            case $1 in
              cquery) for word; do case $word in --config=*) echo "${{word#*=}}";; esac; done;;
              info) echo "$root";;
            esac""",
        )
        self.settings = {
            "devices": {SERIAL: "device"},
            "old_shell": False,
            "push_errors": {},
            "before_program": "",
            "unplug_at": "",
        }
        self.environment = {"PATH": str(self.path), "PYTHONPATH": str(ROOT / "py")}
        self.set_abis(abilist="arm64-v8a,armeabi-v7a,armeabi")
        self.offer_build("arm64")

    def set_abis(self, **properties):
        lines = [f"[ro.product.cpu.{name}]: [{value}]" for name, value in properties.items()]
        listing = "\n".join([*lines, "[ro.product.model]: [Pixel 8]"])
        write_script(self.phone / "bin/getprop", f"echo '{listing}'")

    def offer_build(self, cpu):
        (self.bazel / f"android_{cpu}").unlink(missing_ok=True)
        (self.bazel / f"android_{cpu}").symlink_to(binary(cpu))

    def start(self, *flags, **environment):
        (self.phone / "settings.json").write_text(json.dumps(self.settings))
        command = [sys.executable, "-m", "graphpress.cli.dispatch", "benchmark_model"]
        return subprocess.Popen(
            [*command, "--max_num_runs=2", *flags],
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            # A test run in the background would hand down that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def run(self, *flags, **environment):
        process = self.start(*flags, **environment)
        # Not in text mode, which would hide a stray \r.
        stdout, stderr = (stream.decode() for stream in process.communicate(timeout=120))
        assert self.settings["unplug_at"] or not self.leftovers()
        return subprocess.CompletedProcess(flags, process.returncode, stdout, stderr)

    def succeed(self, *flags, **environment):
        result = self.run(*flags, **environment)
        assert result.returncode == 0, result.stderr
        return result

    def leftovers(self):
        return os.listdir(self.phone / "tmp")

    def adb_calls(self):
        return [json.loads(line) for line in lines_of(self.phone / "calls")]

    def bazel_calls(self):
        return [line.split() for line in lines_of(self.bazel / "calls")]

    def programs(self):
        """The emulator and the process id of each that the phone has started."""
        return [line.split() for line in lines_of(self.phone / "programs")]


@pytest.fixture
def bench(in_scratch_folder, tmp_path_factory):
    shutil.copyfile(FIXTURES / "format_1_regions.pb", "a.pb")
    shutil.copyfile(FIXTURES / "format_1_curves_and_moves.pb", "b.pb")
    return Bench(tmp_path_factory.mktemp("bench"))


def report():
    return json.loads(Path("out.json").read_text())


def assert_ends_in_error(result, *mentions):
    """For a failure after the report has begun."""
    assert result.returncode == 255, result.stderr
    assert result.stderr.count("error: ") == 1
    for mention in ("error: ", *mentions):
        assert mention in result.stderr.splitlines()[-1]


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process_id):
    try:
        return ") Z " in Path(f"/proc/{process_id}/stat").read_text()
    except OSError:
        return True


@BOTH_SHELLS
def test_one_graph_gives_the_binarys_report(bench, old_shell):
    bench.settings |= {"old_shell": old_shell, "before_program": 'echo "WARNING: linker: $0"'}
    result = bench.succeed(*USUAL, "--output_json=out.json", GRAPHPRESS_KERNELS="reference")
    assert result.stdout == ""
    for line in "Graph: [a.pb]", "Kernel path: [reference]", "Num runs: [2]":
        assert line in result.stderr.split("\n")
    assert f"Device: [Pixel 8 ({SERIAL}), arm64-v8a]" in result.stderr
    assert "Int8Conv2D" in result.stderr
    assert "/data/local" not in result.stderr and "exit-status" not in result.stderr
    assert (report()["graph"], report()["no_stats"]["count"]) == ("a.pb", 2)
    assert report()["device"] == {"serial": SERIAL, "model": "Pixel 8", "abi": "arm64-v8a"}


def test_several_graphs_give_a_table_and_a_list(bench):
    Path("other").mkdir()
    Path("b.pb").rename("other/a.pb")
    shutil.copyfile("a.pb", "c,d.pb")
    names = ["a.pb", "other/a.pb", "c,d.pb"]
    flags = "--graph=a.pb,other/a.pb", "--graph=c,d.pb", "--output_json=out.json"
    result = bench.succeed("--device", *flags, "--benchmark_name=n", "--output_prefix=e_")
    assert [line for line in result.stderr.splitlines() if line.startswith("Graph: ")] == [
        f"Graph: [{name}]" for name in names
    ]
    layers = [[node["name"] for node in each["nodes"]] for each in report()]
    assert layers[0] == layers[2] != layers[1]
    heading, _, _, _, *rows = result.stdout.splitlines()
    assert heading == f"Pixel 8 ({SERIAL}), arm64-v8a"
    for row, name, each in zip(rows, names, report(), strict=True):
        times = each["no_stats"]
        assert [cell.strip() for cell in row.strip("|").split("|")] == [
            name,
            f"{os.path.getsize(name):,}",
            each["kernel_path"],
            f"{times['avg_us'] / 1000:.3f}",
            f"{times['p50_us'] / 1000:.3f}",
            f"{report()[0]['no_stats']['p50_us'] / times['p50_us']:.2f}x",
        ]
    assert {"e_n_1", "e_n_2", "e_n_3"} <= set(os.listdir())


def test_awkward_words_arrive_as_text(bench):
    Path("a.pb").rename(AWKWARD)
    flags = "--device", f"--graph={AWKWARD}"
    result = bench.succeed(*flags, f"--benchmark_name={AWKWARD}/x", "--output_prefix=my $e")
    assert f"Graph: [{AWKWARD}]" in result.stderr and "Output prefix: [my $e]" in result.stderr
    (entry,) = BenchmarkEntries.FromString(Path(f"my $e{AWKWARD}__x").read_bytes()).entry
    assert (entry.name, entry.iters) == (f"{AWKWARD}/x", 2)
    assert_refused(bench.run("--device", "--graph=b.pb", f"--output_layer={AWKWARD}"), AWKWARD)
    assert_refused(bench.run("--device", "--graph=b.pb", GRAPHPRESS_KERNELS=AWKWARD), AWKWARD)


def test_only_a_text_graph_needs_tensorflow(bench):
    Path("a.pbtxt").write_text(str(load("a.pb")))
    table = bench.succeed("--device", "--graph=a.pbtxt,a.pb").stdout
    assert table.count(f" {os.path.getsize('a.pb'):,} ") == 2
    imports = bench.succeed(*USUAL, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "graphpress.bench.device.adb" in imports and "tensorflow" not in imports


def test_without_the_flag_nothing_of_devices_is_loaded(bench):
    imports = bench.run("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "graphpress.base.native_files" in imports and "graphpress.bench.device" not in imports


@pytest.mark.parametrize(
    ("properties", "flags", "cpu", "emulator"),
    [
        ({"abilist": "arm64-v8a,armeabi-v7a", "abi": "x86"}, [], "arm64", "qemu-aarch64"),
        ({"abi": "armeabi-v7a"}, [], "arm", "qemu-arm"),
        ({"abilist": "x86_64,arm64-v8a"}, [], "x86_64", "qemu-x86_64"),
        ({"abilist": "arm64-v8a"}, ["--device_abi=armeabi-v7a"], "arm", "qemu-arm"),
    ],
)
def test_the_abis_binary_is_built_in_the_checkout_and_run(bench, properties, flags, cpu, emulator):
    bench.set_abis(**properties)
    bench.offer_build(cpu)
    bench.succeed(*USUAL, *flags)
    assert bench.programs()[0][0] == emulator
    folder, command, *arguments = bench.bazel_calls()[0]
    assert (Path(folder), command) == (ROOT.resolve(), "build")
    assert {f"--config=android_{cpu}", "--experimental_convenience_symlinks=ignore"} < {*arguments}


def test_bazel_run_finds_the_checkout_and_the_users_folder(bench, monkeypatch):
    users_folder = Path.cwd()
    shutil.copytree(ROOT / "py", "runfiles/py", copy_function=os.symlink)
    monkeypatch.chdir("runfiles")
    bench.succeed(
        *USUAL,
        "--output_json=out.json",
        PYTHONPATH=os.path.abspath("py"),
        BUILD_WORKING_DIRECTORY=str(users_folder),
    )
    assert Path(bench.bazel_calls()[0][0]) == ROOT.resolve()
    assert (users_folder / "out.json").exists()


def test_an_installed_package_runs_the_binary_that_it_holds(bench):
    shutil.copytree(ROOT / "py", "site-packages")
    bench.environment["PYTHONPATH"] = os.path.abspath("site-packages")
    assert_refused(bench.run(*USUAL), "GRAPHPRESS_ANDROID", "--device_binary")
    assert "armeabi-v7a]" in bench.succeed(*USUAL, f"--device_binary={binary('arm')}").stderr
    os.makedirs(folder := "site-packages/graphpress/native/android_arm64")
    shutil.copy(binary("arm64"), folder)
    assert "arm64-v8a]" in bench.succeed(*USUAL).stderr
    assert not bench.bazel_calls()


def test_a_failed_build_shows_bazels_errors(bench):
    write_script(bench.path / "bazel", "echo 'no compiler' >&2; exit 1")
    result = bench.run(*USUAL)
    assert result.stderr.startswith("no compiler\n")
    assert_ends_in_error(result, "--config=android_arm64", "failed")


def test_a_wrong_abi_or_binary_is_refused(bench):
    assert_refused(bench.run(*USUAL, "--device_abi=mips"), "mips", "arm64-v8a")
    assert_refused(bench.run(*USUAL, "--device_binary=absent"), "absent is not a file")
    assert_refused(bench.run(*USUAL, "--device_binary=b.pb"), "b.pb is not a program")
    given = f"--device_binary={binary('arm64')}"
    assert_refused(bench.run(*USUAL, given, "--device_abi=arm"), "--device_abi needs armeabi-v7a")
    bench.set_abis(abilist="x86,armeabi-v7a")
    assert_refused(bench.run(*USUAL, given), "is for arm64-v8a", "needs x86 or armeabi-v7a")
    assert_refused(bench.run(*USUAL), SERIAL, "ABI x86,", "--device_abi")


@pytest.mark.parametrize(("flag", "chosen"), [("--device", "one"), ("--device=two:55", "two:55")])
def test_the_flags_serial_overrides_the_environments(bench, flag, chosen):
    bench.settings["devices"] = {"zero": "offline", "one": "device", "two:55": "device"}
    bench.succeed(flag, "--graph=a.pb", ANDROID_SERIAL="one")
    assert {call[1] for call in bench.adb_calls() if call != ["devices"]} == {chosen}


@pytest.mark.parametrize(
    ("devices", "flag", "mentions"),
    [
        ({}, "--device", ["no device is connected", "USB debugging"]),
        ({}, "--device=one", ["device one (--device) is not connected"]),
        ({"one": "unauthorized"}, "--device", ["device one is unauthorized", "accept"]),
        ({"one": "offline"}, "--device", ["device one is offline"]),
        ({"one": NO_PERMISSIONS}, "--device", ["device one", "no permissions", "udev"]),
        ({"one": "recovery"}, "--device", ["device one is in recovery mode"]),
        ({"one": "device", "two": "offline"}, "--device", ["=SERIAL, from one, two (offline)"]),
        ({"one": "device"}, "--device=on", ["device on (--device)", "choose from one"]),
    ],
)
def test_an_unusable_device_is_explained(bench, devices, flag, mentions):
    bench.settings["devices"] = devices
    assert_refused(bench.run(flag, "--graph=a.pb"), *mentions)
    assert not bench.bazel_calls()


def test_a_broken_or_missing_adb_is_explained(bench):
    write_script(bench.path / "adb", "echo 'error: cannot connect to daemon' >&2; exit 1")
    assert_refused(bench.run(*USUAL), "cannot connect to daemon", "adb kill-server")
    (bench.path / "adb").unlink()
    assert_refused(bench.run(*USUAL), "adb, which is not on PATH")


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ([], "--graph is required"),
        (["--graph"], "--graph needs a value"),
        ([SERIAL, "--graph=a.pb"], f"'{SERIAL}' is not a flag"),
        (["--graph=a.pb,absent.pb"], "absent.pb does not exist"),
        (["--graph=a.pb,cut.pb"], "cut.pb is truncated"),
        (["--graph=a.pb", "--output_json=absent/out.json"], "cannot write absent/out.json"),
        (["--graph=a.pb", "--benchmark_name=n", "--output_prefix=absent/"], "write absent/n"),
    ],
)
def test_local_mistakes_are_refused_before_any_work(bench, flags, mention):
    Path("cut.pb").write_bytes(Path("a.pb").read_bytes()[:5000])
    assert_refused(bench.run("--device", *flags), mention)
    assert not bench.adb_calls() and not bench.bazel_calls()


@BOTH_SHELLS
def test_the_binarys_error_is_the_only_line(bench, old_shell):
    bench.settings["old_shell"] = old_shell
    assert_refused(bench.run(*USUAL, "--num_thread=1"), "error: --num_thread is not a flag")


def test_a_later_graphs_error_names_it_and_leaves_no_results(bench):
    graph = load("a.pb")
    next(node for node in graph.node if node.name == "output").name = "result"
    save(graph, "b.pb")
    result = bench.run(*USUAL, "--graph=b.pb", "--output_layer=output", "--output_json=out.json")
    assert "Graph: [a.pb]" in result.stderr
    assert_ends_in_error(result, "b.pb", "output")
    assert not Path("out.json").exists()


@pytest.mark.parametrize(
    ("errors", "mention"),
    [
        ({"program": "No space left on device"}, "no room for benchmark_model"),
        ({"graph": "write failed: No space left on device"}, "no room for a.pb (9,686 bytes)"),
        ({"graph": "Read-only file system"}, "Read-only file system"),
    ],
)
def test_a_failed_push_is_explained(bench, errors, mention):
    bench.settings["push_errors"] = errors
    assert_refused(bench.run(*USUAL), SERIAL, mention)


def test_a_disk_too_full_for_the_folder(bench):
    (bench.phone / "bin/mkdir").unlink()
    write_script(bench.phone / "bin/mkdir", "echo 'mkdir: No space left on device' >&2; exit 1")
    assert_refused(bench.run(*USUAL), SERIAL, "no room")


def test_a_disk_too_full_for_the_results_leaves_the_old_file(bench):
    bench.settings["before_program"] = "trap '' XFSZ; ulimit -f 0"
    Path("out.json").write_text("old")
    result = bench.run(*USUAL, "--output_json=out.json")
    assert_ends_in_error(result, SERIAL, "no room for the results")
    assert Path("out.json").read_text() == "old"


def test_one_unwritable_result_keeps_the_others_from_being_written(bench):
    Path("e_n_meta-init").mkdir()
    before = set(os.listdir())
    result = bench.run(*USUAL, "--benchmark_name=n", "--output_prefix=e_", "--output_json=out.json")
    assert_ends_in_error(result, "e_n_meta-init is not a file")
    assert set(os.listdir()) == before


@BOTH_SHELLS
@pytest.mark.parametrize(
    ("script", "mentions"),
    [
        ("kill -SEGV $$", ["SIGSEGV", "a.pb"]),
        ("kill -KILL $$", ["SIGKILL", "memory"]),
        ('echo "sh: $0: not executable: 64-bit ELF file" >&2; exit 1', ["(not executable: 64"]),
    ],
)
def test_a_program_that_dies_is_explained(bench, old_shell, script, mentions):
    bench.settings |= {"old_shell": old_shell, "before_program": f"ulimit -c 0; {script}"}
    assert_refused(bench.run(*USUAL), SERIAL, *mentions)


@BOTH_SHELLS
def test_an_unplugged_device_is_reported_and_cleans_itself(bench, old_shell):
    bench.settings |= {"old_shell": old_shell, "unplug_at": "Warm-up"}
    assert_ends_in_error(bench.run(*USUAL, *SLOW), f"device {SERIAL} was disconnected")
    wait_for(lambda: not bench.leftovers() and has_ended(bench.programs()[0][1]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_stops_the_program_and_removes_its_private_folder(bench, number):
    with bench.start(*USUAL, *SLOW) as process:
        assert any(line.startswith(b"count=") for line in process.stderr)
        (folder,) = (bench.phone / "tmp").iterdir()
        mode = folder.stat().st_mode
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert (process.returncode, mode & 0o777, bench.leftovers()) == (128 + number, 0o700, [])
    wait_for(lambda: has_ended(bench.programs()[0][1]))
