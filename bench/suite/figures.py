"""One figure from the reports of several runs."""

from statistics import median
from typing import Any

from broker import Failure
from lab import Report
from results import number


def mid(reports: list[Report], *path: str) -> float:
    """The median over runs of one field."""
    values: list[Any] = reports
    for key in path:
        values = [value[key] for value in values]
        if None in values:
            raise Failure(f"a run has no {key}: nothing was acknowledged while it measured")
    return median(float(value) for value in values)


def mid_if_any(reports: list[Report], *path: str) -> float | None:
    return mid(reports, *path) if reports else None


def cpu(reports: list[Report], unit: str = "record") -> str:
    return f"{mid(reports, 'broker', 'cores'):.2f} cores, {number(mid(reports, 'broker', 'cpu_us_each'))} µs/{unit}"
