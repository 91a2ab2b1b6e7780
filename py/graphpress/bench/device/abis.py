"""The ABIs that benchmark_model is built for, and which of them to run."""

from dataclasses import dataclass
from pathlib import Path

from graphpress.base.errors import InputError


@dataclass(frozen=True)
class Abi:
    name: str  # Android's.
    config: str  # Bazel's.
    elf_machine: int


_ABIS = (
    Abi("arm64-v8a", "android_arm64", 183),
    Abi("armeabi-v7a", "android_arm", 40),
    Abi("x86_64", "android_x86_64", 62),
)
_NAMES = ", ".join(abi.name for abi in _ABIS)


def named_abi(name: str) -> Abi:
    for abi in _ABIS:
        if name in (abi.name, abi.config.removeprefix("android_")):
            return abi
    raise InputError(f"--device_abi={name} is not supported: use one of {_NAMES}")


def binary_abi(path: Path) -> Abi:
    if not path.is_file():
        raise InputError(f"--device_binary={path} is not a file: give benchmark_model's path")
    with path.open("rb") as file:
        header = file.read(20)
    for abi in _ABIS:
        if header[:4] == b"\x7fELF" and header[18:] == abi.elf_machine.to_bytes(2, "little"):
            return abi
    raise InputError(
        f"--device_binary={path} is not a program for any of {_NAMES}: "
        "give a benchmark_model that was built for Android"
    )


def listed_abis(properties: dict[str, str]) -> list[str]:
    """The device's own comes first. Before Android 5 there is no list."""
    names = properties.get("ro.product.cpu.abilist") or properties.get("ro.product.cpu.abi")
    return (names or "unknown").split(",")


def native_abi(serial: str, listed: list[str]) -> Abi:
    # Only the first: an x86 device lists ARM after it, and would time a translation.
    for abi in _ABIS:
        if abi.name == listed[0]:
            return abi
    raise InputError(
        f"device {serial} has the ABI {listed[0]}, which is not supported: "
        f"use a device with one of {_NAMES}, or force one with --device_abi"
    )
