"""The files that a run of the suite leaves: JSON, the table, an HTML report and the headline plot."""

import json
from dataclasses import replace
from html import escape
from pathlib import Path

from plots import bar_chart, bars_of, latency_chart
from results import SHIPPED, Outcome, Results, Row, as_json
from table import HEADER, cells, conditions, markdown, number

RESULTS = "results.json"
HEADLINE_SCENARIO = "small-batches"
STYLE = """
body { font: 15px/1.45 Helvetica, Arial, sans-serif; color: #1f2328; background: #fff; max-width: 1460px;
  margin: 2em auto; padding: 0 1em }
h2 { margin: 1.8em 0 0; border-top: 1px solid #dde1e6; padding-top: .8em }
a { color: #0072b2 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; margin: .6em 0; width: 100% }
th, td { text-align: left; padding: .35em .7em; border-bottom: 1px solid #dde1e6 }
th { background: #f3f5f7; white-space: nowrap }
.met { color: #116329 }
.missed, .failure { color: #b3261e; font-weight: bold }
.failure { white-space: pre-wrap }
svg { max-width: 100%; height: auto; vertical-align: top; margin: 6px 6px 0 0 }
"""


def headline(results: Results) -> str | None:
    """None unless small batches were measured on Kafka too."""
    outcome = results.get(HEADLINE_SCENARIO)
    bars = next(iter(bars_of(outcome.rows)), None) if outcome else None
    if outcome is None or bars is None or SHIPPED not in bars.figures:
        return None
    ratio = next(row.ratio for row in outcome.rows if row.reference_name == SHIPPED) or 0
    method = "A quick run: its figures mean little." if outcome.quick else "Median and range of three runs."
    captions = [
        "100 producers, 1,000 partitions, each request one 100-byte record for each of 20 partitions, acks=all.",
        f"One broker on one core. Kafka as it ships does not sync. {method}",
    ]
    title = f"Small batches: {number(ratio)} times Kafka's rate, with every write synced"
    return bar_chart(replace(bars, title=title), captions)


def html_table(rows: list[Row]) -> str:
    """Without the columns that are empty."""
    lines = [cells(row) for row in rows]
    used = [column for column in range(len(HEADER)) if any(line[column] for line in lines)]

    def cell(text: str) -> str:
        return f'<td class="{text}">{text}</td>' if text in ("met", "missed") else f"<td>{escape(text)}</td>"

    head = "".join(f"<th>{HEADER[column]}</th>" for column in used)
    body = "\n".join(f"<tr>{''.join(cell(line[column]) for column in used)}</tr>" for line in lines)
    return f'<div class="scroll"><table><tr>{head}</tr>\n{body}</table></div>' if rows else ""


def html_list(items: list[str]) -> str:
    return f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""


def section(name: str, outcome: Outcome) -> list[str]:
    return [
        f'<h2 id="{escape(name)}">{escape(name)}</h2>',
        f"<p>{escape(outcome.description)} Began {escape(outcome.began)}, and took {outcome.seconds:.0f} s.</p>",
        f'<p class="failure">Failed: {escape(outcome.failure)}</p>' if outcome.failure else "",
        html_table(outcome.rows),
        html_list(outcome.notes),
        *(bar_chart(bars, []) for bars in bars_of(outcome.rows)),
        *map(latency_chart, outcome.curves),
    ]


def html(results: Results) -> str:
    rows = [row for outcome in results.values() for row in outcome.rows]
    met, missed = ([row for row in rows if row.verdict == verdict] for verdict in ("met", "missed"))
    failed = [name for name, outcome in results.items() if outcome.failure]
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>Corelane benchmark</title><style>{STYLE}</style><h1>Corelane benchmark</h1>",
            html_list([*conditions(results), "Whiskers and bands span the lowest and the highest run."]),
            headline(results) or "",
            "<p>" + " · ".join(f'<a href="#{escape(name)}">{escape(name)}</a>' for name in results) + "</p>",
            f'<p class="failure">Failed: {escape(", ".join(failed))}</p>' if failed else "",
            f"<p>Targets met: {len(met)}. Missed: {len(missed)}.</p>",
            html_table(missed),
            *(part for name, outcome in results.items() for part in section(name, outcome)),
            "</html>\n",
        ]
    )


def write(results: Results, directory: Path) -> None:
    # First, since the rest can be made from it. Renamed, so that a full disk leaves the last one whole.
    draft = directory / f"{RESULTS}.new"
    draft.write_text(json.dumps(as_json(results), indent=1) + "\n")
    draft.replace(directory / RESULTS)
    files = {
        "table.md": markdown(results),
        "report.html": html(results),
        "headline.svg": headline(results),
    }
    for name, contents in files.items():
        if contents is None:
            # One from earlier results must not pass for these.
            (directory / name).unlink(missing_ok=True)
        else:
            (directory / name).write_text(contents, encoding="utf-8")
