"""Chooses the device, or says why none can be used."""

import os

from graphpress.base.errors import InputError
from graphpress.bench.device.adb import READY, Device, device_states

_PROBLEMS = {
    "unauthorized": "is unauthorized: unlock it, and accept its prompt to allow USB debugging",
    "offline": "is offline: plug it in again, or run `adb reconnect offline`",
    "no permissions": "gives this user no permissions: add a udev rule for it, "
    "join the plugdev group, and plug it in again",
    "authorizing": "is still authorizing: wait a moment, and run this again",
    "connecting": "is still connecting: wait a moment, and run this again",
}


def choose_device(serial: str) -> Device:
    """Without a serial, it is that of ANDROID_SERIAL, or else the only one."""
    origin = "--device" if serial else "ANDROID_SERIAL"
    serial = serial or os.environ.get("ANDROID_SERIAL", "")
    states = {name: _without_advice(state) for name, state in device_states().items()}
    listing = ", ".join(
        name if state == READY else f"{name} ({state})" for name, state in states.items()
    )
    if not states:
        raise InputError(
            f"{f'device {serial} ({origin}) is not' if serial else 'no device is'} connected: "
            "plug in a phone, and turn on USB debugging in its developer options"
        )
    if serial and serial not in states:
        raise InputError(f"device {serial} ({origin}) is not connected: choose from {listing}")
    if not serial and len(states) > 1:
        raise InputError(f"several devices are connected: give --device=SERIAL, from {listing}")
    serial = serial or next(iter(states))
    if (state := states[serial]) != READY:
        problem = _PROBLEMS.get(state, f"is in {state} mode: start Android on it")
        raise InputError(f"device {serial} {problem}")
    return Device(serial)


def _without_advice(state: str) -> str:
    """adb follows this one state with a reason and an address."""
    return "no permissions" if state.startswith("no permissions") else state
