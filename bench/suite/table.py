"""Results as text: the cells of a row, the notes, and the Markdown table."""

from results import Results, Row, runs_of

HEADER = ["Measurement", "Figure", "Reference", "Ratio", "Target", "Result", "Broker CPU", "Generator CPU"]


def number(value: float) -> str:
    if value >= 100 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.3g}" if value >= 0.01 else f"{value:.3f}"


def with_spread(figure: float, unit: str) -> str:
    text, runs = f"{number(figure)} {unit}", runs_of(figure)
    if len(runs) > 1:
        return f"{text} ({number(min(runs))}–{number(max(runs))})"
    return f"{text} (one run)" if runs else text


def cells(row: Row) -> list[str]:
    reference = target = ""
    if row.reference_name:
        measured = "skipped" if row.reference is None else with_spread(row.reference, row.unit)
        reference = f"{row.reference_name}: {measured}"
    if row.target:
        unit = "×" if row.target.of == "ratio" else f" {row.unit}"
        target = f"{row.target.comparison} {round(row.target.bound, 3):g}{unit}"
    ratio = "" if row.ratio is None else f"{number(row.ratio)}×"
    generator = "" if row.cpu.generator_cores is None else f"{row.cpu.generator_cores:.2f} cores"
    return [
        row.name,
        with_spread(row.figure, row.unit),
        reference,
        ratio,
        target,
        row.verdict,
        row.cpu.broker,
        generator,
    ]


def conditions(results: Results) -> list[str]:
    """What holds for the results as a whole."""
    lines = []
    for machine in dict.fromkeys(outcome.machine for outcome in results.values()):
        names = [name for name, outcome in results.items() if outcome.machine == machine]
        lines.append(f"{machine}." if len(names) == len(results) else f"{', '.join(names)}: {machine}.")
    quick = [name for name, outcome in results.items() if outcome.quick]
    if len(quick) < len(results):
        lines.append("Each figure is the median of three runs, with the lowest and the highest in brackets.")
    if quick:
        lines.append(f"Quick runs, whose figures mean little: {', '.join(quick)}.")
    return lines


def markdown(results: Results) -> str:
    def line(texts: list[str]) -> str:
        return "| " + " | ".join("**missed**" if it == "missed" else it.replace("|", "\\|") for it in texts) + " |"

    rows = [cells(row) for outcome in results.values() for row in outcome.rows]
    notes = [
        *conditions(results),
        *dict.fromkeys(note for outcome in results.values() for note in outcome.notes),
        *(f"**{name} failed**: {it.failure.splitlines()[0]}" for name, it in results.items() if it.failure),
    ]
    return "\n".join([*map(line, [HEADER, ["---"] * len(HEADER), *rows]), "", *(f"- {it}" for it in notes)]) + "\n"
