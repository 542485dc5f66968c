"""What scenarios find, and its form as JSON."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from operator import ge, le, lt
from statistics import median
from typing import Any, Literal, Self

COMPARISONS = {"at least": ge, "at most": le, "under": lt}
# Raised whenever saved results can no longer be read.
FORMAT = 1

CORELANE = "Corelane"
SHIPPED = "Kafka as it ships"
FLUSHING = "Kafka with flush.messages=1"


class Median(float):
    """A figure that remembers the runs behind it. Arithmetic gives a plain number, so use `map` to keep them."""

    runs: tuple[float, ...]

    def __new__(cls, runs: Iterable[float]) -> Self:
        values = tuple(map(float, runs))
        figure = super().__new__(cls, median(values))
        figure.runs = values
        return figure

    def map(self, convert: Callable[[float], float]) -> "Median":
        return Median(map(convert, self.runs))

    def times(self, factor: float) -> "Median":
        return self.map(lambda run: run * factor)


def runs_of(figure: float) -> tuple[float, ...]:
    """Empty for a number that was set, and not measured."""
    return figure.runs if isinstance(figure, Median) else ()


@dataclass(frozen=True)
class Target:
    comparison: Literal["at least", "at most", "under"]
    bound: float
    of: Literal["ratio", "figure"] = "ratio"


@dataclass(frozen=True)
class Cpu:
    broker: str = ""
    generator_cores: float | None = None


@dataclass(frozen=True)
class Row:
    name: str
    figure: float
    unit: str
    reference_name: str = ""
    reference: float | None = None
    """In the figure's unit; None when it could not be measured."""
    target: Target | None = None
    cpu: Cpu = field(default_factory=Cpu)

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
        return "met" if COMPARISONS[self.target.comparison](value, self.target.bound) else "missed"

    def as_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "figure_runs": runs_of(self.figure),
            "reference_runs": runs_of(self.reference or 0),
            "target": self.target and asdict(self.target),
            "cpu": asdict(self.cpu),
            "ratio": self.ratio,
            "verdict": self.verdict,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        figure, reference = (
            Median(saved[f"{key}_runs"]) if saved[f"{key}_runs"] else saved[key] for key in ("figure", "reference")
        )
        target = saved["target"] and Target(**saved["target"])
        return cls(
            saved["name"], figure, saved["unit"], saved["reference_name"], reference, target, Cpu(**saved["cpu"])
        )


@dataclass(frozen=True)
class Curves:
    """Latency by percentile."""

    title: str
    series: dict[str, dict[str, list[float]]]
    """For each line and percentile, the microseconds of each run."""


@dataclass
class Outcome:
    """All that one scenario found. It names its machine, since results can be merged."""

    description: str
    machine: str
    began: str
    quick: bool
    seconds: float = 0
    failure: str = ""
    rows: list[Row] = field(default_factory=list)
    curves: list[Curves] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)


Results = dict[str, Outcome]


def as_json(results: Results) -> dict[str, Any]:
    def plain(outcome: Outcome) -> dict[str, Any]:
        rows, curves = [row.as_json() for row in outcome.rows], [asdict(curves) for curves in outcome.curves]
        return {**vars(outcome), "rows": rows, "curves": curves}

    return {"format": FORMAT, "scenarios": {name: plain(outcome) for name, outcome in results.items()}}


def from_json(saved: Any) -> Results:
    """Raises ValueError for anything that `as_json` did not make."""

    def outcome(plain: dict[str, Any]) -> Outcome:
        rows, curves = [Row.from_json(row) for row in plain["rows"]], [Curves(**it) for it in plain["curves"]]
        return Outcome(**{**plain, "rows": rows, "curves": curves})

    if not isinstance(saved, dict) or saved.get("format") != FORMAT:
        raise ValueError("it holds no results of this version of the suite")
    try:
        return {name: outcome(plain) for name, plain in saved["scenarios"].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"a field is missing or wrong: {error}") from None
