"""Sets the times of several graphs side by side."""

import os
from typing import Any

from tabulate import tabulate

_HEADERS = ("graph", "bytes", "kernel path", "mean ms", "median ms", "speed")
_ALIGNMENT = ("left", "right", "left", "right", "right", "right")


def side_by_side(reports: list[dict[str, Any]], sizes: list[int]) -> str:
    """`reports` are as in --output_json. Speed compares medians with the first graph's."""
    first_median = reports[0]["no_stats"]["p50_us"]
    rows = []
    for report, size in zip(reports, sizes, strict=True):
        mean, median = report["no_stats"]["avg_us"], report["no_stats"]["p50_us"]
        name = os.fsencode(report["graph"]).decode(errors="replace")
        times = f"{mean / 1000:.3f}", f"{median / 1000:.3f}"
        speed = f"{first_median / median:.2f}x" if median else ""
        rows.append([name, f"{size:,}", report["kernel_path"], *times, speed])
    return tabulate(rows, _HEADERS, "github", colalign=_ALIGNMENT, disable_numparse=True)
