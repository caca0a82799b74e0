# SPDX-License-Identifier: Apache-2.0
"""Where a rank's time on the GPU goes, from a trace of PyTorch's profiler."""

import re
import statistics
from typing import Any

_ON_GPU = "kernel", "gpu_memcpy", "gpu_memset"
_SUM = re.compile(r"cordee_\w+_sum|cross_device_reduce")


def divide(trace: dict[str, Any]) -> dict[str, float]:
    """A kernel that starts early is charged only from the end of the one before it."""
    events = sorted(
        (event for event in trace["traceEvents"] if event.get("cat") in _ON_GPU),
        key=lambda event: event["ts"] + event["dur"],
    )
    sums, other, idle, now = [], 0.0, 0.0, min(event["ts"] for event in events)
    for event in events:
        began, ended = max(event["ts"], now), event["ts"] + event["dur"]
        idle, now = idle + began - now, ended
        if _SUM.search(event["name"]):
            sums.append(ended - began)
        else:
            other += ended - began
    figures = {
        "sums": len(sums),
        "median sum, us": statistics.median(sums),
        "in sums, ms": sum(sums) / 1000,
        "in other work, ms": other / 1000,
        "idle, ms": idle / 1000,
    }
    return {name: round(figure, 1) for name, figure in figures.items()}
