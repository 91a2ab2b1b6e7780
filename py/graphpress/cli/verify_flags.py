"""The flags that say how a transformed graph is checked."""

from typing import TYPE_CHECKING

from absl import flags

from graphpress.base.errors import InputError
from graphpress.cli.command import optional_path

if TYPE_CHECKING:
    from graphpress.transform.runner import Checking


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("verify", True, "Run both graphs, and refuse a result that is wrong.", values)
    flags.DEFINE_string(
        "verify_data", "", "A .npz or .npy of inputs for that; else seeded ones.", values
    )


def read(values: flags.FlagValues) -> "Checking":
    from graphpress.transform.runner import Checking

    data = optional_path(values, "verify_data")
    if data and not values.verify:
        raise InputError("--verify_data has no use with --verify=false: leave one out")
    if data and not data.exists():
        raise InputError(f"{data} does not exist: give --verify_data a .npz or .npy file")
    return Checking(values.verify, data)
