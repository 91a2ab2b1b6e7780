"""The toolchains in third_party/android."""

import re
import subprocess
import zipfile

import pytest

from cross import ABIS, ROOT, bazel, built, cross_built, output_of

BENCHMARK = "//tools:benchmark_model"
PROBE = "//third_party/android/probe"
LIBRARY = PROBE + ":libprobe.so"

MACHINES = {"arm": "ARM", "arm64": "AArch64", "x86_64": "Advanced Micro Devices X86-64"}
OLD_CPUS = {"arm": "armeabi-v7a", "arm64": "arm64-v8a", "x86_64": "x86_64"}
NDK_TARGETS = {
    "arm": "armv7a-linux-androideabi21",
    "arm64": "aarch64-linux-android21",
    "x86_64": "x86_64-linux-android21",
}
EMULATORS = {"arm": "qemu-arm", "arm64": "qemu-aarch64", "x86_64": "qemu-x86_64"}
OLDEST_CPUS = {"arm": "cortex-a8", "arm64": "cortex-a53", "x86_64": "Nehalem"}


def old_spelling(abi):
    return (
        "--compilation_mode=opt",
        "--crosstool_top=//external:android/crosstool",
        f"--cpu={OLD_CPUS[abi]}",
        "--host_crosstool_top=@bazel_tools//tools/cpp:toolchain",
        "--cxxopt=-std=gnu++11",
    )


def assert_static_executable(path, abi):
    """Also tells x86-64's from the host's, which is dynamic."""
    command = ["readelf", "--wide", "--headers", path]
    headers = subprocess.check_output(command, text=True, env={"LC_ALL": "C"})
    assert re.search(r"Machine: +(.*)", headers)[1] == MACHINES[abi]
    assert not re.search(r"INTERP|DYNAMIC|\.symtab|\.debug_", headers)
    alignments = [int(value, 16) for value in re.findall(r"LOAD .* (\w+)\n", headers)]
    assert min(alignments) >= (4096 if abi == "arm" else 16384)


def emulate(abi, cpu, *command):
    return subprocess.check_output([EMULATORS[abi], "-cpu", cpu, *command], text=True)


@pytest.mark.parametrize("abi", ABIS)
def test_the_benchmark_is_static_stripped_and_small(abi):
    binary = cross_built(abi, BENCHMARK)
    assert_static_executable(binary, abi)
    assert binary.stat().st_size < 3_000_000


@pytest.mark.parametrize("abi", ABIS)
def test_threads_exceptions_and_c_work_on_the_oldest_cpu(abi):
    assert emulate(abi, OLDEST_CPUS[abi], cross_built(abi, PROBE)) == "caught unfused\n"


@pytest.mark.parametrize("abi", ABIS)
def test_a_target_may_use_newer_instructions(abi):
    assert emulate(abi, "max", cross_built(abi, PROBE), "3").split()[-1] == "18"


def test_each_platform_has_its_own_output_folder():
    files = {
        output_of(bazel("cquery", "--output=files", *flags, "//tools/graphdef")).split()[0]
        for flags in [[], ["--cpu=x86_64"], *([f"--config=android_{abi}"] for abi in ABIS)]
    }
    assert len(files) == 5


@pytest.mark.parametrize("abi", ABIS)
def test_the_old_spelling_builds_cxx17_for_android(abi):
    assert_static_executable(built(PROBE, *old_spelling(abi)), abi)


def test_the_old_spelling_gives_the_benchmark_without_tensorflow():
    labels = output_of(bazel("cquery", *old_spelling("arm"), f"deps({BENCHMARK})"))
    needed = set(re.findall(r"^@+(\w+)//", labels, re.MULTILINE))
    assert needed & {"android_arm", "android_arm64", "tensorflow"} == {"android_arm"}


@pytest.mark.parametrize("flags", [[], ["--cpu=k8"], ["--cpu=x86_64"]])
def test_a_host_build_fetches_no_android_toolchain(flags):
    """With this NDK, a fetch would fail."""
    output_of(bazel("build", "--nobuild", *flags, "//...", ndk="/no/ndk"))


def test_zig_refuses_to_link_a_shared_library():
    result = bazel("build", "--config=android_arm64", LIBRARY)
    assert result.returncode
    assert "needs the NDK: set ANDROID_NDK_HOME" in result.stderr


# Each output holds the command that made it, after those that made its inputs.
STAND_IN_CLANG = """#!/bin/sh
for argument; do
  case $previous in
    -o) output=$argument ;;
    -MF) echo "output:" > "$argument" ;;
    *) case $argument in *.o | *.a) inputs="$inputs $argument" ;; esac ;;
  esac
  previous=$argument
done
{ cat /dev/null $inputs; echo "${0##*/} $*"; } > "$output"
"""
STAND_IN_AR = """#!/bin/sh
archive=$2
shift 2
cat "$@" > "$archive"
"""


@pytest.fixture(scope="module")
def ndk(tmp_path_factory):
    """Laid out as the NDK's Build System Maintainers Guide says."""
    home = tmp_path_factory.mktemp("an ndk's home", numbered=False)
    folder = home / "toolchains/llvm/prebuilt/linux-x86_64/bin"
    folder.mkdir(parents=True)
    programs = {"clang": STAND_IN_CLANG, "clang++": STAND_IN_CLANG, "llvm-ar": STAND_IN_AR}
    for name, script in programs.items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    return home


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """Startup options for an output tree of its own, so that zig's outputs stay."""
    startup = [f"--output_base={tmp_path_factory.mktemp('output')}"]
    yield startup
    subprocess.run(["bazel", *startup, "shutdown"], cwd=ROOT, check=True)


@pytest.fixture
def ndk_commands(ndk, elsewhere):
    def commands(abi, label):
        output = built(label, f"--config=android_{abi}", startup=elsewhere, ndk=ndk)
        return [line.split() for line in output.read_text().splitlines()]

    return commands


@pytest.mark.parametrize("abi", ABIS)
def test_the_ndk_builds_the_benchmark(abi, ndk_commands):
    *compiles, link = ndk_commands(abi, BENCHMARK)
    target = f"--target={NDK_TARGETS[abi]}"
    assert compiles
    for command in compiles:
        assert {"clang", target, "-fPIC", "-std=c++17", "-ffp-contract=off"} <= set(command)
    assert {"clang++", target, "-static-libstdc++", "-Wl,--gc-sections", "-s"} <= set(link)
    assert not {"-lpthread", "-lrt", "-static"} & set(link)
    assert ("-Wl,-z,max-page-size=16384" in link) == (abi != "arm")


def test_the_ndk_links_a_shared_library_with_its_name(ndk_commands):
    link = ndk_commands("arm64", LIBRARY)[-1]
    assert {"-shared", "-Wl,-soname,libprobe.so", "-static-libstdc++"} <= set(link)


def test_the_ndk_gives_an_aar_with_a_library_for_each_abi(ndk, elsewhere):
    with zipfile.ZipFile(built("//tools/java:aar", startup=elsewhere, ndk=ndk)) as aar:
        assert {"AndroidManifest.xml", "R.txt", "proguard.txt"} < set(aar.namelist())
        with zipfile.ZipFile(aar.open("classes.jar")) as classes:
            assert classes.read("graphpress/runtime/Model.class")[6:8] == b"\0\x34"  # Java 8.
        for abi in ABIS:
            commands = aar.read(f"jni/{OLD_CPUS[abi]}/libgraphpress_jni.so").decode()
            link = set(commands.splitlines()[-1].split())
            assert {f"--target={NDK_TARGETS[abi]}", "-Wl,-soname,libgraphpress_jni.so"} <= link
            assert "tools/java/jni.cc" in commands and "external/jdk" not in commands


def test_a_folder_that_is_no_ndk_is_refused(elsewhere, tmp_path):
    result = bazel("build", "--config=android_arm64", PROBE, startup=elsewhere, ndk=tmp_path)
    assert result.returncode
    assert f"ANDROID_NDK_HOME={tmp_path} is no Linux NDK" in result.stderr
