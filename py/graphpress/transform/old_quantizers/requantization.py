"""The freeze_requantization_ranges transform."""

import re
from collections.abc import Collection
from pathlib import Path

from graphpress.base.errors import InputError
from graphpress.base.scratch import scratch_folder
from graphpress.graph.nodes import (
    constant_value,
)
from graphpress.rewrite.edit import Edit
from graphpress.rewrite.rounding import Rounding, Roundings
from graphpress.transform.native.process import run_native
from graphpress.transform.old_quantizers.range_checks import check_fixed_ranges

_LOGGED_RANGE = re.compile(r";([^;\s]+)__print__;__requant_min_max:.*")


def freeze_requantization_ranges(
    edit: Edit,
    min_max_log_file: str,
    min_percentile: float,
    max_percentile: float,
    spared: Collection[str] = (),
) -> Roundings:
    path = Path(min_max_log_file).expanduser()
    if not path.is_file():
        raise InputError(f"min_max_log_file={path} does not exist: give the log of a run")
    entries = list(_LOGGED_RANGE.finditer(path.read_text(errors="replace")))
    logged = {match[1] for match in entries}
    ranges = [node.name for node in edit.graph.nodes.values() if node.op == "RequantizationRange"]
    if logged.isdisjoint(ranges):
        raise InputError(
            f"{path} has no range of this graph: log a run after "
            'insert_logging(op=RequantizationRange, show_name=true, message="__requant_min_max:")'
        )
    if missing := [name for name in ranges if name not in logged]:
        edit.note("not frozen, not being in the log", *missing)
    if not (frozen := [name for name in ranges if name in logged and name not in spared]):
        return {}
    readers = edit.graph.readers()
    with scratch_folder() as folder:
        lines = (match[0] for match in entries if match[1] not in spared)
        (log := folder / "ranges").write_text("\n".join(lines))
        percentiles = {"min_percentile": min_percentile, "max_percentile": max_percentile}
        run_native(
            edit, "freeze_requantization_ranges", {"min_max_log_file": str(log), **percentiles}
        )
    roundings: Roundings = {}
    bounds: dict[str, tuple[float, float]] = {}
    for name in frozen:
        ends = (edit.graph[f"{name}/frozen_{end}"] for end in ("min", "max"))
        low, high = (float(constant_value(node)) for node in ends)
        roundings[name] = [Rounding(edge, bounds=(low, high)) for edge in (name, f"{name}:1")]
        bounds |= {node.name: (low, high) for node in readers[name] if node.op == "Requantize"}
    check_fixed_ranges(edit, bounds)
    return roundings
