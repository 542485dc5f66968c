"""Bar charts and latency curves as SVG that needs no script, font or style sheet from elsewhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from itertools import cycle
from statistics import median

from results import CORELANE, FLUSHING, SHIPPED, Curves, Row, runs_of
from table import number

WIDTH = 720
MARGIN = 20
FONT = 'font-family="Helvetica, Arial, sans-serif" font-size="13"'
INK, FAINT, GRID = "#1f2328", "#59636e", "#dde1e6"
# From Okabe and Ito's palette, which stays distinct for colour-blind readers.
COLOURS = {CORELANE: "#0072b2", SHIPPED: "#e69f00", FLUSHING: "#d55e00"}
OTHER_COLOURS = ("#8c959f", "#009e73", "#cc79a7", "#56b4e9")
PERCENTILES = {"p50": "50%", "p90": "90%", "p99": "99%", "p999": "99.9%", "p9999": "99.99%", "max": "max"}
# Generous for a sans-serif of 13 px, as the reader's font is not known.
CHARACTER_WIDTH = 7.4
PICKS: tuple[Callable[[list[float]], float], ...] = (min, median, max)


@dataclass(frozen=True)
class Bars:
    title: str
    unit: str
    figures: dict[str, float]


def bars_of(rows: list[Row]) -> list[Bars]:
    """One chart for each figure that has references, latencies aside."""
    charts: dict[tuple[str, str], Bars] = {}
    for row in rows:
        if row.reference is not None and row.unit != "µs":
            chart = charts.setdefault((row.name, row.unit), Bars(row.name, row.unit, {CORELANE: row.figure}))
            chart.figures[row.reference_name] = row.reference
    return list(charts.values())


def text(x: float, y: float, words: str, anchor: str = "start", fill: str = INK, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{fill}" {style}>{escape(words)}</text>'


def path(points: list[tuple[float, float]], style: str) -> str:
    return f'<path d="M{"L".join(f"{x:.1f} {y:.1f}" for x, y in points)}" {style}/>'


def picture(title: str, captions: list[str], height: float, parts: list[str]) -> str:
    """It has its own background, so that it can be read on a dark page too."""
    size = f'width="{WIDTH}" height="{height:.0f}" viewBox="0 0 {WIDTH} {height:.0f}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {FONT}>',
            f"<title>{escape(title)}</title>",
            f'<rect x="0.5" y="0.5" width="{WIDTH - 1}" height="{height - 1:.0f}" rx="6" fill="#fff" stroke="{GRID}"/>',
            text(MARGIN, 30, title, style='font-size="15" font-weight="bold"'),
            *(text(MARGIN, 50 + 17 * n, it, fill=FAINT, style='font-size="12"') for n, it in enumerate(captions)),
            *parts,
            "</svg>\n",
        ]
    )


def colours(names: list[str]) -> list[str]:
    others = cycle(OTHER_COLOURS)
    return [COLOURS.get(name) or next(others) for name in names]


def bar_chart(bars: Bars, captions: list[str]) -> str:
    """A whisker spans the lowest and the highest run."""
    labels = [f"{number(figure)} {bars.unit}" for figure in bars.figures.values()]
    left = MARGIN + 10 + CHARACTER_WIDTH * max(map(len, bars.figures))
    room = WIDTH - MARGIN - left - 8 - CHARACTER_WIDTH * max(map(len, labels))
    scale = room / (max(max(runs_of(figure) or [figure]) for figure in bars.figures.values()) or 1)
    y, parts = 62.0 + 17 * len(captions), []
    for (name, figure), label, colour in zip(bars.figures.items(), labels, colours(list(bars.figures)), strict=True):
        runs = runs_of(figure) or (figure,)
        low, high = left + min(runs) * scale, left + max(runs) * scale
        parts += [
            text(left - 10, y + 4.5, name, "end"),
            f'<rect x="{left:.1f}" y="{y - 12}" width="{max(figure * scale, 1):.1f}" height="24" fill="{colour}"/>',
            text(high + 8, y + 4.5, label),
        ]
        if len(runs) > 1:
            whisker = [(low, y - 4), (low, y + 4), (low, y), (high, y), (high, y - 4), (high, y + 4)]
            parts.append(path(whisker, f'fill="none" stroke="{INK}"'))
        y += 32
    return picture(bars.title, captions, y, parts)


def duration(microseconds: float) -> str:
    size, unit = (1e6, "s") if microseconds >= 1e6 else (1e3, "ms") if microseconds >= 1e3 else (1, "µs")
    return f"{microseconds / size:g} {unit}"


def latency_chart(curves: Curves) -> str:
    """Time is on a logarithmic scale. A band spans the lowest and the highest run."""
    left, right, top, bottom = 76, WIDTH - 40, 56, 276
    values = [max(run, 1) for line in curves.series.values() for runs in line.values() for run in runs]
    lowest = math.floor(math.log10(min(values)))
    highest = max(math.ceil(math.log10(max(values))), lowest + 1)
    columns = {key: left + (right - left) * n / (len(PERCENTILES) - 1) for n, key in enumerate(PERCENTILES)}

    def height(microseconds: float) -> float:
        return bottom - (bottom - top) * (math.log10(max(microseconds, 1)) - lowest) / (highest - lowest)

    parts = []
    steps = (1, 2, 5) if highest - lowest <= 3 else (1,)
    for tick in [*(step * 10**power for power in range(lowest, highest) for step in steps), 10**highest]:
        y = height(tick)
        parts += [
            path([(left, y), (right, y)], f'stroke="{GRID}"'),
            text(left - 8, y + 4, duration(tick), "end", FAINT),
        ]
    for key, x in columns.items():
        parts.append(text(x, bottom + 20, PERCENTILES[key], "middle", FAINT))
    y = bottom + 46
    for (name, line), colour in zip(curves.series.items(), colours(list(curves.series)), strict=True):
        low, middle, high = ([(columns[k], height(pick(runs))) for k, runs in line.items()] for pick in PICKS)
        stroke = f'fill="none" stroke="{colour}" stroke-width="2.5"'
        parts += [
            path(low + high[::-1], f'fill="{colour}" opacity="0.15"'),
            path(middle, stroke),
            *(f'<circle cx="{x:.1f}" cy="{at:.1f}" r="3" fill="{colour}"/>' for x, at in middle),
            path([(left, y - 4), (left + 24, y - 4)], stroke),
            text(left + 32, y, name),
        ]
        y += 19
    return picture(curves.title, [], y, parts)
