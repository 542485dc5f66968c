"""Judges the results of other projects' test suites against the one list of those that do not pass."""

import collections
import os
import tomllib
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

EXCEPTIONS = Path(__file__).with_name("outside_suites.toml")
SLOW = [
    pytest.mark.skipif(bool(os.environ.get("QUICK")), reason="QUICK leaves out other projects' own suites"),
    pytest.mark.timeout(3600),
]


@dataclass
class Result:
    """`outcome` is passed, failed or skipped. `log` is where to read why."""

    name: str
    outcome: str
    log: Path | None = None
    is_second_try: bool = False


def exceptions(suite, run=None):
    """Maps a test's name to what is expected of it: failed, skipped (by itself) or left out (by us)."""
    entries = tomllib.loads(EXCEPTIONS.read_text())[suite]
    return {name: entry["outcome"] for entry in entries if run in entry.get("runs", [run]) for name in entry["tests"]}


def is_chosen(name):
    """`SUITE_TESTS=0081,TestPing` runs only the tests whose names contain one of these."""
    return any(part in name for part in os.environ.get("SUITE_TESTS", "").split(","))


def with_second_tries(results, expected, run_alone):
    """Many tests have deadlines that a busy machine misses. `run_alone` takes the name of one, and gives results."""
    latest = {result.name: result for result in results}
    for name, result in latest.items():
        if result.outcome == "failed" != expected.get(name) and not result.is_second_try:
            for again in run_alone(name):
                if again.name in latest and latest[again.name].outcome == "failed":
                    latest[again.name] = replace(again, is_second_try=True)
    return list(latest.values())


def judge(title, results, expected, capsys):
    """Prints the counts. A listed test that passes is a surprise too, so that the list stays true."""
    if not results:
        assert os.environ.get("SUITE_TESTS"), f"{title}: no test was found"
        pytest.skip("SUITE_TESTS names none of these tests")
    counts = collections.Counter(result.outcome for result in results)
    with capsys.disabled():
        print(f"\n{title}: " + ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
        for result in results:
            if result.is_second_try:
                print(f"  {result.name} {result.outcome} at a second try, alone")
    surprises = [
        f"{result.name} {result.outcome}: {result.log}"
        for result in results
        if result.outcome != expected.get(result.name, "passed")
    ]
    assert not surprises, "\n".join([f"not as {EXCEPTIONS.name} expects:", *surprises])
