"""One line of the report, and the Markdown table of all of them."""

from dataclasses import asdict, dataclass
from operator import ge, le, lt
from typing import Any, Literal

COMPARISONS = {"at least": ge, "at most": le, "under": lt}


@dataclass(frozen=True)
class Target:
    comparison: Literal["at least", "at most", "under"]
    bound: float
    of: Literal["ratio", "figure"] = "ratio"


@dataclass(frozen=True)
class Row:
    name: str
    figure: float
    unit: str
    reference_name: str = ""
    reference: float | None = None
    """In the figure's unit; None when it could not be measured."""
    target: Target | None = None
    broker_cpu: str = ""

    @property
    def ratio(self) -> float | None:
        return self.figure / self.reference if self.reference else None

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        value = self.ratio if self.target.of == "ratio" else self.figure
        if value is None:
            return "not judged"
        return "met" if COMPARISONS[self.target.comparison](value, self.target.bound) else "**missed**"

    def cells(self) -> list[str]:
        reference = target = ""
        if self.reference_name:
            measured = "skipped" if self.reference is None else f"{number(self.reference)} {self.unit}"
            reference = f"{self.reference_name}: {measured}"
        if self.target:
            unit = "×" if self.target.of == "ratio" else f" {self.unit}"
            target = f"{self.target.comparison} {self.target.bound:g}{unit}"
        ratio = "" if self.ratio is None else f"{number(self.ratio)}×"
        return [
            self.name,
            f"{number(self.figure)} {self.unit}",
            reference,
            ratio,
            target,
            self.verdict,
            self.broker_cpu,
        ]

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "ratio": self.ratio, "verdict": self.verdict.strip("*")}


def number(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.3g}" if value >= 0.01 else f"{value:.3f}"


def markdown(rows: list[Row]) -> str:
    header = ["Measurement", "Figure", "Reference", "Ratio", "Target", "Result", "Broker CPU"]
    lines = [header, ["---"] * len(header), *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
